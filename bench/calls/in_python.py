"""A call and its reply between two Python processes, beside iceoryx2's request and response."""

import ctypes
import importlib.metadata
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import iceoryx2
import numpy
from bench import report
from bench.harness import Samples, two_cores

import tensorheap as th

SIZE = 1920 * 1080 * 3 // 2
REPLY_SIZE = 64
ROUNDS = 30
BATCH = 300
WARM_UP_ROUNDS = 2
BYTE = numpy.dtype(numpy.uint8)
#: How iceoryx2's payloads are reached, and the target against each.
WAYS = {"ctypes structures": 0.5, "payload()": 0.5, "raw address": None}

#: Sends a request whose first byte is given, and returns the first byte of the reply.
Call = Callable[[int], int]
#: Answers one request with its first byte.
Answer = Callable[[], None]


class Picture(ctypes.Structure):
    _fields_ = (("first", ctypes.c_uint8), ("rest", ctypes.c_uint8 * (SIZE - 1)))


class Boxes(ctypes.Structure):
    _fields_ = (("first", ctypes.c_uint8), ("rest", ctypes.c_uint8 * (REPLY_SIZE - 1)))


def our_call(client: th.Client) -> Call:
    caller = client.caller("echo", wait="spin")
    picture = client.allocate(th.Tensor(SIZE))

    def call(value: int) -> int:
        with picture.write() as array:
            array[0] = value
        with caller.call(picture) as reply, reply.read() as array:
            return int(array[0])

    return call


def our_answer(client: th.Client) -> Answer:
    service = client.serve("echo", reply=th.Tensor(REPLY_SIZE), wait="spin")
    boxes = numpy.zeros(REPLY_SIZE, BYTE)

    def answer() -> None:
        request = service.receive()
        with request.read() as array:
            boxes[0] = array[0]
        request.reply(boxes)

    return answer


def iceoryx2_services(folder: str) -> list[Any]:
    """One of structures, and one of slices."""
    iceoryx2.set_log_level(iceoryx2.LogLevel.Error)
    config = iceoryx2.config.default()
    config.global_cfg.root_path = iceoryx2.Path.new(folder)
    config.global_cfg.prefix = iceoryx2.FileName.new(os.path.basename(folder))
    node = iceoryx2.NodeBuilder.new().config(config).create(iceoryx2.ServiceType.Ipc)
    slices = iceoryx2.Slice[ctypes.c_uint8]
    # Its polling costs more with every place for a peer, so it is given no more than it needs.
    return [
        node.service_builder(iceoryx2.ServiceName.new(name))
        .request_response(*types)
        .max_clients(1)
        .max_servers(1)
        .open_or_create()
        for name, types in [("structures", (Picture, Boxes)), ("slices", (slices, slices))]
    ]


def iceoryx2_calls(folder: str) -> list[Call]:
    structures, slices = iceoryx2_services(folder)
    typed = structures.client_builder().create()
    sliced = slices.client_builder().initial_max_slice_len(SIZE).create()
    picture_at: Callable[[int], Any] = (ctypes.c_uint8 * SIZE).from_address
    boxes_at: Callable[[int], Any] = (ctypes.c_uint8 * REPLY_SIZE).from_address

    def by_structure(value: int) -> int:
        request = typed.loan_uninit()
        request.payload().contents.first = value
        pending = request.assume_init().send()
        while (response := pending.receive()) is None:
            pass
        return int(response.payload().contents.first)

    def by_payload(value: int) -> int:
        request = sliced.loan_slice_uninit(SIZE)
        numpy.frombuffer(request.payload().as_memory_view(), BYTE)[0] = value
        pending = request.assume_init().send()
        while (response := pending.receive()) is None:
            pass
        return int(numpy.frombuffer(response.payload().as_memory_view(), BYTE)[0])

    def by_address(value: int) -> int:
        request = sliced.loan_slice_uninit(SIZE)
        numpy.frombuffer(picture_at(request.payload_ptr), BYTE)[0] = value
        pending = request.assume_init().send()
        while (response := pending.receive()) is None:
            pass
        return int(numpy.frombuffer(boxes_at(response.payload_ptr), BYTE)[0])

    return [by_structure, by_payload, by_address]


def iceoryx2_answers(folder: str) -> list[Answer]:
    structures, slices = iceoryx2_services(folder)
    typed = structures.server_builder().create()
    sliced = slices.server_builder().initial_max_slice_len(REPLY_SIZE).create()
    picture_at: Callable[[int], Any] = (ctypes.c_uint8 * SIZE).from_address
    boxes_at: Callable[[int], Any] = (ctypes.c_uint8 * REPLY_SIZE).from_address
    boxes = Boxes()

    def by_structure() -> None:
        while (request := typed.receive()) is None:
            pass
        boxes.first = request.payload().contents.first
        request.send_copy(boxes)

    def by_payload() -> None:
        while (request := sliced.receive()) is None:
            pass
        value = numpy.frombuffer(request.payload().as_memory_view(), BYTE)[0]
        response = request.loan_slice_uninit(REPLY_SIZE)
        numpy.frombuffer(response.payload().as_memory_view(), BYTE)[0] = value
        response.assume_init().send()

    def by_address() -> None:
        while (request := sliced.receive()) is None:
            pass
        value = numpy.frombuffer(picture_at(request.payload_ptr), BYTE)[0]
        response = request.loan_slice_uninit(REPLY_SIZE)
        numpy.frombuffer(boxes_at(response.payload_ptr), BYTE)[0] = value
        response.assume_init().send()

    return [by_structure, by_payload, by_address]


def work(core: int, daemon: str, folder: str, wait_for_peer: Callable[[float], object]) -> None:
    os.sched_setaffinity(0, {core})
    with th.connect(dir=daemon) as client:
        answers = [our_answer(client), *iceoryx2_answers(folder)]
        wait_for_peer(60)
        for _ in range(WARM_UP_ROUNDS + ROUNDS):
            for answer in answers:
                for _ in range(BATCH):
                    answer()
        wait_for_peer(60)


def measure(daemon: str, folder: str) -> Samples:
    own_core, other_core = two_cores()
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(2)
    with th.connect(dir=daemon) as client:
        calls = [our_call(client), *iceoryx2_calls(folder)]
        arguments = (other_core, daemon, folder, barrier.wait)
        worker = context.Process(target=work, args=arguments, daemon=True)
        worker.start()
        os.sched_setaffinity(0, {own_core})
        barrier.wait(60)
        samples: Samples = {name: [] for name in ("ours", *WAYS)}
        for _ in range(WARM_UP_ROUNDS + ROUNDS):
            for call, times in zip(calls, samples.values(), strict=True):
                for count in range(BATCH):
                    start = time.perf_counter_ns()
                    echoed = call(count % 256)
                    times.append((time.perf_counter_ns() - start) / 1000)
                    assert echoed == count % 256
        barrier.wait(60)
        worker.join()
    return {name: times[WARM_UP_ROUNDS * BATCH :] for name, times in samples.items()}


def rows(daemon: Path) -> list[report.Row]:
    cores = os.sched_getaffinity(0)
    with tempfile.TemporaryDirectory(prefix="iox2_bench_") as folder:
        try:
            samples = measure(str(daemon), folder)
        finally:
            for leftover in Path("/dev/shm").glob(f"{os.path.basename(folder)}*"):
                leftover.unlink()
    os.sched_setaffinity(0, cores)
    peer = f"iceoryx2 {importlib.metadata.version('iceoryx2')}"
    return [
        report.compare(
            f"call, Python, polling, p{percent}",
            report.percentile(samples["ours"], percent),
            f"{peer}, {way}",
            report.percentile(samples[way], percent),
            unit="us",
            at_most=target if percent == 50 else None,
        )
        for percent in (50, 99)
        for way, target in WAYS.items()
        if percent == 50 or target
    ]
