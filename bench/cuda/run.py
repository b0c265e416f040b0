"""A tensor between two PyTorch processes on an NVIDIA GPU. `./dev gpu-test` runs it."""

import time
from multiprocessing.connection import Connection
from pathlib import Path

import torch
import torch.multiprocessing
from bench import report
from bench.harness import Samples, private_daemon

import tensorheap as th

ONLY_WHEN_NAMED = True

SHAPE = (3, 1080, 1920)
ROUNDS = 500
OURS, SHARING, HOST = ROUTES = ("tensorheap", "torch.multiprocessing", "through the host")
METHOD = f"""
From the moment that a kernel has filled a {SHAPE} float32 tensor, until the other process has read
its last element. The routes take turns for {ROUNDS} rounds. Through the host, it is copied into
shared memory that was made once, and up again.
"""


def read(folder: Path, pipe: Connection, staging: torch.Tensor) -> None:
    subscriber = th.connect(dir=folder).subscribe("tensors", policy="lossless")
    target = torch.empty(SHAPE, device="cuda")
    for _ in range(ROUNDS):
        for route in ROUTES:
            pipe.send("ready")
            if route == OURS:
                with subscriber.receive() as frame:
                    value = torch.from_dlpack(frame)[-1, -1, -1].item()
            elif route == SHARING:
                value = pipe.recv()[-1, -1, -1].item()
            else:
                pipe.recv()
                value = target.copy_(staging)[-1, -1, -1].item()
            pipe.send((time.monotonic_ns(), value))


def write(folder: Path, pipe: Connection, staging: torch.Tensor) -> Samples:
    publisher = th.connect(dir=folder).publish(
        "tensors", th.Tensor(SHAPE, "float32"), heap="cuda:0"
    )
    samples: Samples = {route: [] for route in ROUTES}
    for value in range(ROUNDS):
        for route in ROUTES:
            pipe.recv()
            frame = publisher.acquire() if route == OURS else None
            tensor = torch.from_dlpack(frame) if frame else torch.empty(SHAPE, device="cuda")
            tensor.fill_(value)
            torch.cuda.synchronize()
            start = time.monotonic_ns()
            if frame:
                frame.send()
            elif route == SHARING:
                pipe.send(tensor)
            else:
                staging.copy_(tensor)
                pipe.send("copied")
            end, seen = pipe.recv()
            if seen != value:
                raise RuntimeError(f"{route} delivered {seen} for {value}")
            samples[route].append((end - start) / 1000)
    return samples


def main() -> None:
    context = torch.multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    staging = torch.empty(SHAPE).share_memory_()
    with private_daemon() as folder:
        reader = context.Process(target=read, args=(folder, theirs, staging), daemon=True)
        reader.start()
        theirs.close()
        samples = write(folder, ours, staging)
        reader.join()
    medians = {route: report.percentile(times, 50) for route, times in samples.items()}
    rows = [
        report.compare(
            "a 1080p tensor, p50", medians[OURS], peer, medians[peer], unit="us", at_most=most
        )
        for peer, most in ((SHARING, 0.5), (HOST, 0.1))
    ]
    report.publish("cuda", rows, title="CUDA", method=METHOD)


if __name__ == "__main__":
    main()
