"""Hand-off between two Python processes, beside iceoryx2's Python binding."""

import ctypes
import importlib.metadata
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import iceoryx2
import numpy
from bench import report

import tensorheap as th

SIZE = 1920 * 1080 * 3 // 2
ROUNDS = 40
BATCH = 500
WARM_UP_ROUNDS = 2


class Port(NamedTuple):
    """Sends a frame whose first byte is given, and returns the first byte of the next to come."""

    send: Callable[[int], None]
    receive: Callable[[], int]


def tensorheap_port(outgoing: str, incoming: str) -> Port:
    client = th.connect()
    subscriber = client.subscribe(incoming, wait="spin")
    publisher = client.publish(outgoing, th.Tensor(SIZE))

    def send(value: int) -> None:
        frame = publisher.acquire()
        with frame.write() as array:
            array[0] = value
        frame.send()

    def receive() -> int:
        with subscriber.receive() as frame, frame.read() as array:
            return int(array[0])

    return Port(send, receive)


def iceoryx2_ports(outgoing: str, incoming: str, folder: str) -> list[Port]:
    """With views by way of payload(), and straight from a sample's address."""
    iceoryx2.set_log_level(iceoryx2.LogLevel.Error)
    config = iceoryx2.config.default()
    config.global_cfg.root_path = iceoryx2.Path.new(folder)
    config.global_cfg.prefix = iceoryx2.FileName.new(os.path.basename(folder))
    node = iceoryx2.NodeBuilder.new().config(config).create(iceoryx2.ServiceType.Ipc)
    sending, receiving = (
        node.service_builder(iceoryx2.ServiceName.new(name))
        .publish_subscribe(iceoryx2.Slice[ctypes.c_uint8])
        .open_or_create()
        for name in (outgoing, incoming)
    )
    publisher = sending.publisher_builder().initial_max_slice_len(SIZE).create()
    subscriber = receiving.subscriber_builder().create()
    at: Callable[[int], Any] = (ctypes.c_uint8 * SIZE).from_address
    byte = numpy.dtype(numpy.uint8)

    def send(value: int) -> None:
        sample = publisher.loan_slice_uninit(SIZE)
        numpy.frombuffer(sample.payload().as_memory_view(), byte)[0] = value
        sample.assume_init().send()

    def receive() -> int:
        while (sample := subscriber.receive()) is None:
            pass
        return int(numpy.frombuffer(sample.payload().as_memory_view(), byte)[0])

    def send_by_address(value: int) -> None:
        sample = publisher.loan_slice_uninit(SIZE)
        numpy.frombuffer(at(sample.payload_ptr), byte)[0] = value
        sample.assume_init().send()

    def receive_by_address() -> int:
        while (sample := subscriber.receive()) is None:
            pass
        return int(numpy.frombuffer(at(sample.payload_ptr), byte)[0])

    return [Port(send, receive), Port(send_by_address, receive_by_address)]


def open_ports(core: int, outgoing: str, incoming: str, folder: str) -> list[Port]:
    os.sched_setaffinity(0, {core})
    return [tensorheap_port(outgoing, incoming), *iceoryx2_ports(outgoing, incoming, folder)]


def echo(core: int, folder: str, wait_for_peer: Callable[[float], object]) -> None:
    ports = open_ports(core, "pong", "ping", folder)
    wait_for_peer(60)
    for _ in range(WARM_UP_ROUNDS + ROUNDS):
        for send, receive in ports:
            for _ in range(BATCH):
                send(receive())
    wait_for_peer(60)


def measure(cores: list[int], folder: str) -> list[list[float]]:
    """Half round trips in microseconds, for each port."""
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(2)
    ports = open_ports(cores[0], "ping", "pong", folder)
    peer = context.Process(target=echo, args=(cores[1], folder, barrier.wait), daemon=True)
    peer.start()
    barrier.wait(60)
    samples: list[list[float]] = [[] for _ in ports]
    for _ in range(WARM_UP_ROUNDS + ROUNDS):
        for (send, receive), times in zip(ports, samples, strict=True):
            for count in range(BATCH):
                start = time.perf_counter_ns()
                send(count % 256)
                echoed = receive()
                times.append((time.perf_counter_ns() - start) / 2000)
                assert echoed == count % 256
    barrier.wait(60)
    peer.join()
    return [times[WARM_UP_ROUNDS * BATCH :] for times in samples]


def main() -> None:
    if sys.argv[1:] != ["--with-daemon"]:
        cli = str(report.BIN / "tensorheap")
        os.execv(cli, [cli, "run", "--", sys.executable, "-m", "bench.python.run", "--with-daemon"])
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("two processes that poll need two cores")
    with tempfile.TemporaryDirectory(prefix="iox2_bench_") as folder:
        ours, by_payload, by_address = measure(cores, folder)
    for leftover in Path("/dev/shm").glob(f"{os.path.basename(folder)}*"):
        leftover.unlink()
    os.sched_setaffinity(0, cores)
    peer = f"iceoryx2 {importlib.metadata.version('iceoryx2')}"
    rows = [
        report.compare(
            f"hand-off, Python, polling, p{percent}",
            report.percentile(ours, percent),
            f"{peer}, {how}",
            report.percentile(theirs, percent),
            unit="us",
            at_most=target,
        )
        for percent, how, theirs, target in [
            (50, "payload()", by_payload, 0.5),
            (50, "raw address", by_address, 0.6),
            (99, "payload()", by_payload, None),
            (99, "raw address", by_address, None),
        ]
    ]
    method = f"""
Half a round trip between two pinned, polling processes, which write and read one byte of a
3.1 MB frame through NumPy, in {ROUNDS} interleaved batches of {BATCH}. iceoryx2 is measured
with `numpy.frombuffer` on `payload()`, and on the raw address, which skips its Python layer.
"""
    report.publish("python", rows, title="Hand-off in Python", method=method)


if __name__ == "__main__":
    main()
