"""One run of a benchmark, in whichever checkout is first on the path. Prints each route's p50."""

import json
import os
import sys
import tempfile
from pathlib import Path

from bench.handoff.run import roudi
from bench.harness import Samples, collect, pin_daemon, private_daemon, two_cores
from bench.report import percentile


def handoff(folder: Path) -> Samples:
    with roudi():
        return collect("bench_handoff", folder, *two_cores())


def python(folder: Path) -> Samples:
    from bench.python.run import measure

    os.environ["TENSORHEAP_DIR"] = str(folder)
    with tempfile.TemporaryDirectory(prefix="iox2_bench_") as scratch:
        ours = measure(list(two_cores()), scratch)[0]
    for leftover in Path("/dev/shm").glob(f"{Path(scratch).name}*"):
        leftover.unlink()
    return {"python": ours}


def steady(folder: Path) -> Samples:
    return collect("bench_allocation", "steady", folder)


def first(folder: Path) -> Samples:
    return collect("bench_allocation", "first", folder)


def pinned(folder: Path) -> Samples:
    client, daemon = two_cores()
    pin_daemon(folder, daemon)
    return collect("bench_allocation", "first", folder, client, daemon)


def main() -> None:
    benchmarks = {each.__name__: each for each in (handoff, python, steady, first, pinned)}
    with private_daemon() as folder:
        samples = benchmarks[sys.argv[1]](folder)
    print(json.dumps({name: percentile(values, 50) for name, values in samples.items()}))


if __name__ == "__main__":
    main()
