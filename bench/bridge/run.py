"""`tensorheap bridge`, beside a bare Zenoh program that copies from and into NumPy arrays."""

import contextlib
import ctypes
import json
import multiprocessing
import queue
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from multiprocessing.synchronize import Event
from pathlib import Path

import numpy
import zenoh
from bench import report
from bench.harness import median_round, private_daemon

import tensorheap as th

FRAME = th.Image("NV12", 1920, 1080)
SIZE = FRAME.nbytes
SECONDS, ROUNDS = 1.5, 9
SPAWN = multiprocessing.get_context("spawn")
METHOD = f"""
Frames of 3.1 MB that arrive over TCP on loopback, in {ROUNDS} turns of {SECONDS} s. Ours go from a
publisher through two bridges to a subscriber of another daemon, and are offered at 2,000 a second.
The peer is two Python processes that copy from and into NumPy arrays, with `malloc` set to keep
freed memory. Zenoh's shared memory is off.
"""


def free_endpoint() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp/127.0.0.1:{probe.getsockname()[1]}"


def session(side: str, endpoint: str) -> zenoh.Session:
    # Left alone, glibc returns each frame's memory to the kernel, which halves the peer's rate.
    trim_threshold, mmap_threshold = -1, -3
    for option in trim_threshold, mmap_threshold:
        ctypes.CDLL(None).mallopt(option, 30 << 20)
    config = zenoh.Config()
    for key, value in {
        "scouting/multicast/enabled": False,
        "scouting/gossip/enabled": False,
        "transport/shared_memory/enabled": False,
        "listen/endpoints": [],
        f"{side}/endpoints": [endpoint],
    }.items():
        config.insert_json5(key, json.dumps(value))
    return zenoh.open(config)


def send_bare(endpoint: str, sending: Event) -> None:
    array = numpy.ones(SIZE, "uint8")
    with session("connect", endpoint) as opened:
        sender = opened.declare_publisher("s", congestion_control=zenoh.CongestionControl.BLOCK)
        while sending.wait():
            sender.put(array.tobytes())


def publish(folder: Path, sending: Event) -> None:
    with th.connect(dir=folder) as client, client.publish("s", FRAME, wait="sleep") as publisher:
        while sending.wait():
            publisher.acquire().send()
            time.sleep(0.00045)


@contextlib.contextmanager
def sender(work: Callable[..., None], argument: object) -> Iterator[Event]:
    sending = SPAWN.Event()
    process = SPAWN.Process(target=work, args=(argument, sending))
    process.start()
    try:
        yield sending
    finally:
        process.kill()


def rate(sending: Event, receive: Callable[[], bool]) -> float:
    """`receive` takes one frame, or gives False if none comes for a while."""
    sending.set()
    warm = 0
    while warm < 50:
        warm += receive()
    count, start = 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < SECONDS:
        count += receive()
    sending.clear()
    while receive():
        pass
    return count / seconds


def main() -> None:
    with contextlib.ExitStack() as stack:
        here, there = (stack.enter_context(private_daemon()) for _ in range(2))
        endpoint = free_endpoint()
        for folder, side, way in (here, "--listen", "--export"), (there, "--connect", "--import"):
            command = [str(report.BIN / "tensorheap"), "bridge", "--dir", str(folder)]
            bridge = stack.enter_context(subprocess.Popen([*command, side, endpoint, way, "s"]))
            stack.callback(bridge.terminate)
        subscriber = stack.enter_context(th.connect(dir=there)).subscribe("s", wait="sleep")

        def receive_ours() -> bool:
            with contextlib.suppress(th.Timeout), subscriber.receive(timeout=0.3):
                return True
            return False

        endpoint = free_endpoint()
        arrived: queue.SimpleQueue[bool] = queue.SimpleQueue()
        array = numpy.ones(SIZE, "uint8")

        def copy_in(sample: zenoh.Sample) -> None:
            array[:] = numpy.frombuffer(sample.payload.to_bytes(), "uint8")
            arrived.put(True)

        def receive_bare() -> bool:
            with contextlib.suppress(queue.Empty):
                return arrived.get(timeout=0.3)
            return False

        opened = stack.enter_context(session("listen", endpoint))
        handler = zenoh.handlers.Callback(copy_in, indirect=False)
        stack.enter_context(opened.declare_subscriber("s", handler))
        routes = [
            (stack.enter_context(sender(publish, here)), receive_ours),
            (stack.enter_context(sender(send_bare, endpoint)), receive_bare),
        ]
        rounds = [[rate(*route) for route in routes] for _ in range(ROUNDS)]
    ours, theirs = median_round(*zip(*rounds, strict=True))
    row = report.keeps_up("1080p", ours, "bare Zenoh", theirs, unit="frames/s", at_least=0.8)
    report.publish("bridge", [row], title="Bridge", method=METHOD)


if __name__ == "__main__":
    main()
