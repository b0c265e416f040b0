"""A 1080p frame through a multiprocessing.Queue, three ways.

`python -m bench.sharing.queues [ROUTE...]` prints the CPU time of each process, for tuning.
"""

import multiprocessing
import os
import sys
from collections.abc import Sequence
from multiprocessing import shared_memory
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol

import numpy
from bench.harness import CpuTimes, cpu_in_turns, daemon_processes, print_cpu, private_daemon
from numpy.typing import NDArray

import tensorheap as th

SIZE = 1920 * 1080 * 3 // 2
DEPTH = 4
ROUNDS = 9
BATCH = 60


def check(frame: NDArray[Any], value: int) -> None:
    """Reads all of it."""
    assert frame.view(numpy.uint64).max() == value * 0x0101010101010101


class Route(Protocol):
    def send(self, queue: Any, value: int) -> None: ...
    def receive(self, queue: Any, value: int) -> None: ...


class Buffers:
    def __init__(self) -> None:
        self.client = th.connect()
        self.layout = th.Tensor(SIZE)

    def send(self, queue: Any, value: int) -> None:
        with self.client.allocate(self.layout) as buffer:
            with buffer.write() as frame:
                frame.fill(value)
            queue.put(buffer)

    def receive(self, queue: Any, value: int) -> None:
        with queue.get() as buffer, buffer.read() as frame:
            check(frame, value)


class Ring:
    """With a slot for each end and each place in the queue, no slot need be handed back."""

    def __init__(self) -> None:
        slots = DEPTH + 2
        self.memory = shared_memory.SharedMemory(create=True, size=slots * SIZE)
        self.memory.unlink()
        self.frames = list(numpy.ndarray((slots, SIZE), numpy.uint8, self.memory.buf))
        self.slot = 0

    def send(self, queue: Any, value: int) -> None:
        self.slot = (self.slot + 1) % len(self.frames)
        self.frames[self.slot].fill(value)
        queue.put(self.slot)

    def receive(self, queue: Any, value: int) -> None:
        check(self.frames[queue.get()], value)


class TorchTensors:
    """Each is made in shared memory, as default_collate does it, so pickling copies nothing."""

    def __init__(self) -> None:
        import torch.multiprocessing

        torch.set_num_threads(1)
        self.torch = torch

    def send(self, queue: Any, value: int) -> None:
        storage = self.torch.UntypedStorage._new_shared(SIZE)
        tensor = self.torch.empty(0, dtype=self.torch.uint8).set_(storage)
        tensor.numpy().fill(value)
        queue.put(tensor)

    def receive(self, queue: Any, value: int) -> None:
        check(queue.get().numpy(), value)


ROUTES: dict[str, type[Route]] = {
    "tensorheap": Buffers,
    "shared_memory ring": Ring,
    "torch.multiprocessing": TorchTensors,
}


def consume(routes: dict[str, Route], queue: Any, control: Connection) -> None:
    while name := control.recv():
        for value in range(BATCH):
            routes[name].receive(queue, value)
        control.send("done")


def measure(folder: Path, names: Sequence[str] = tuple(ROUTES)) -> CpuTimes:
    os.environ["TENSORHEAP_DIR"] = str(folder)
    context = multiprocessing.get_context("fork")
    routes = {name: ROUTES[name]() for name in names}
    queue = context.Queue(DEPTH)
    control, theirs = context.Pipe()
    consumer = context.Process(target=consume, args=(routes, queue, theirs), daemon=True)
    consumer.start()
    theirs.close()
    assert consumer.pid

    def run_batch(name: str) -> None:
        control.send(name)
        for value in range(BATCH):
            routes[name].send(queue, value)
        control.recv()

    pids = {"sender": [os.getpid()], "reader": [consumer.pid], "daemon": daemon_processes(folder)}
    times = cpu_in_turns(names, run_batch, pids, rounds=ROUNDS, items=BATCH)
    control.send("")
    consumer.join()
    return times


if __name__ == "__main__":
    with private_daemon() as directory:
        chosen = [name for name in ROUTES if name.startswith(tuple(sys.argv[1:]) or "")]
        print_cpu(measure(directory, chosen))
