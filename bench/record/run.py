"""`tensorheap record`, beside a plain write of the same frames and beside MCAP's own writer."""

import contextlib
import itertools
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy
from bench import report
from bench.harness import median_round, private_daemon
from mcap.writer import CompressionType, Writer

import tensorheap as th

FRAME = th.Image("NV12", 1920, 1080)
SIZE = FRAME.nbytes
FRAMES, DEPTH, ROUNDS = 100, 16, 15
METHOD = f"""
{ROUNDS} turns of {FRAMES} frames of 3.1 MB, with no `fsync`; each file is emptied after its turn.
`record --lossless` is timed until the last frame is in the file. The peers write NumPy arrays.
"""
#: Writes a turn's frames.
Route = Iterator[Callable[[], None]]
ARRAYS = itertools.cycle([numpy.ones(SIZE, "uint8") for _ in range(DEPTH + 3)])


@contextlib.contextmanager
def record(path: Path) -> Route:
    with private_daemon() as folder, th.connect(dir=folder) as client:
        publisher = client.publish("s", FRAME, wait="sleep")
        command = [str(report.BIN / "tensorheap"), "record", "s", "--dir", str(folder)]
        command += ["--lossless", f"--depth={DEPTH}", f"--output={path}"]
        turns = itertools.count(1)

        def send() -> None:
            for _ in range(FRAMES):
                publisher.acquire().send()
            # The recorder writes on at its own offset, however the file was cut.
            end = next(turns) * FRAMES * SIZE
            while path.stat().st_size < end:
                time.sleep(0.0005)

        with subprocess.Popen(command), publisher:
            publisher.wait_for_subscribers(timeout=60)
            yield send
            publisher.finish()


@contextlib.contextmanager
def plain(path: Path) -> Route:
    def write() -> None:
        for array in itertools.islice(ARRAYS, FRAMES):
            file.write(array.data)

    with path.open("wb", buffering=0) as file:
        yield write


@contextlib.contextmanager
def mcap(path: Path) -> Route:
    def write() -> None:
        for array in itertools.islice(ARRAYS, FRAMES):
            writer.add_message(channel, 0, array.tobytes(), 0)

    with path.open("wb") as file:
        writer = Writer(file, compression=CompressionType.NONE)
        writer.start()
        channel = writer.register_channel("s", "bytes", 0)
        yield write


def main() -> None:
    routes = {"ours": record, "plain write": plain, "mcap's Writer": mcap}
    rates: dict[str, list[float]] = {name: [] for name in routes}
    with contextlib.ExitStack() as stack:
        # On the checkout's disk, since /tmp may be memory.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=report.BIN.parent)))
        turns = {name: stack.enter_context(start(scratch / name)) for name, start in routes.items()}
        for _ in range(1 + ROUNDS):
            for name, turn in turns.items():
                start = time.perf_counter()
                turn()
                rates[name].append(FRAMES * SIZE / 1e6 / (time.perf_counter() - start))
                time.sleep(0.02)
                os.truncate(scratch / name, 0)
    rows = []
    for peer, target in ("plain write", 0.8), ("mcap's Writer", None):
        ours, theirs = median_round(rates["ours"][1:], rates[peer][1:])
        rows.append(report.keeps_up("1080p", ours, peer, theirs, unit="MB/s", at_least=target))
    report.publish("record", rows, title="Recording", method=METHOD)


if __name__ == "__main__":
    main()
