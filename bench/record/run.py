"""`tensorheap record`, beside a plain write of the same frames and beside MCAP's own writer."""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy
from bench import report
from bench.harness import median_round, private_daemon
from mcap.writer import CompressionType, Writer
from numpy.typing import NDArray

import tensorheap as th

SIZE = 1920 * 1080 * 3 // 2
FRAMES, DEPTH, ROUNDS = 200, 16, 9
METHOD = f"""
{FRAMES} frames of 3.1 MB go to a new file, with no `fsync`, {ROUNDS} times for each route. `record
--lossless` is timed until it has released the last frame. The peers write as many distinct arrays.
"""


def record(folder: Path, path: Path) -> float:
    command = [report.BIN / "tensorheap", "record", "--dir", folder, "--lossless", "-o", path, "s"]
    with (
        th.connect(dir=folder) as client,
        client.publish("s", SIZE, wait="sleep") as publisher,
        subprocess.Popen([*command, f"--depth={DEPTH}"], stderr=subprocess.DEVNULL) as recorder,
    ):
        publisher.wait_for_subscribers()

        def send(count: int) -> float:
            total, start = (path.stat().st_size // SIZE + count) * SIZE, time.perf_counter()
            for _ in range(count):
                publisher.acquire().send()
            while path.stat().st_size < total:
                time.sleep(0.0005)
            return time.perf_counter() - start

        while not path.exists():
            time.sleep(0.01)
        send(2 * DEPTH)  # The recorder maps each buffer once.
        seconds = send(FRAMES)
        publisher.finish()
    if recorder.returncode != 0:
        raise SystemExit("`tensorheap record` failed")
    return seconds


def plain(arrays: list[NDArray[numpy.uint8]], path: Path) -> float:
    with path.open("wb", buffering=0) as file:
        start = time.perf_counter()
        for index in range(FRAMES):
            file.write(arrays[index % len(arrays)].data)
        return time.perf_counter() - start


def mcap(arrays: list[NDArray[numpy.uint8]], path: Path) -> float:
    with path.open("wb") as file:
        writer = Writer(file, compression=CompressionType.NONE)
        writer.start()
        channel = writer.register_channel("s", "bytes", 0)
        start = time.perf_counter()
        for index in range(FRAMES):
            writer.add_message(channel, index, arrays[index % len(arrays)].tobytes(), index)
        return time.perf_counter() - start


def main() -> None:
    arrays = [numpy.ones(SIZE, "uint8") for _ in range(DEPTH + 3)]
    rates: dict[str, list[float]] = {}
    with private_daemon() as folder, tempfile.TemporaryDirectory(dir=report.BIN.parent) as scratch:
        path = Path(scratch, "frames")
        for _ in range(ROUNDS):
            for route, run in {
                "ours": lambda: record(folder, path),
                "plain write": lambda: plain(arrays, path),
                "mcap's Writer": lambda: mcap(arrays, path),
            }.items():
                rates.setdefault(route, []).append(FRAMES * SIZE / 1e6 / run())
                path.unlink()
    rows = []
    for peer, target in ("plain write", 0.8), ("mcap's Writer", None):
        ours, theirs = median_round(rates["ours"], rates[peer])
        rows.append(report.keeps_up("1080p", ours, peer, theirs, unit="MB/s", at_least=target))
    report.publish("record", rows, title="Recording", method=METHOD)


if __name__ == "__main__":
    main()
