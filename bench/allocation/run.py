"""Allocation, and what the client library costs the program that links it."""

import dataclasses
import subprocess
from pathlib import Path

from bench import report
from bench.allocation import fresh
from bench.harness import collect, percentiles, pin_daemon, private_daemon, proc_field, two_cores

STARTS = 200
METHOD = f"""
A fresh buffer is allocated with the cache off, written on each page, shared, read on each page by
another process, and released; the bare memfd goes by `SCM_RIGHTS`. 1080p is NV12. CPU counts every
process. A row is the median by ratio of {fresh.ROUNDS} interleaved rounds. A lone allocation
follows a pause of 1 ms.

Steady state allocates from the cache, touches each page and frees, 1,000 times. A first allocation
runs to its first byte, 4,000 times, beside a process that only answers with a new memfd. Pinned
puts client and daemon on different cores. The library's rows come from {STARTS} starts of a
program, and added RSS is over a C++ program that does not link it.
"""


@dataclasses.dataclass(frozen=True)
class Footprint:
    milliseconds: float
    rss: int
    threads: int
    libraries: set[str]


def footprint(program: str, folder: Path) -> Footprint:
    command = [report.BIN / program, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        nanoseconds = int(process.stdout.readline())
        proc = Path(f"/proc/{process.pid}")
        mapped = (proc / "maps").read_text().split()
        return Footprint(
            nanoseconds / 1e6,
            proc_field(proc / "smaps_rollup", "Rss") * 1024,
            proc_field(proc / "status", "Threads"),
            {Path(word).name for word in mapped if ".so" in word},
        )


def library_rows(folder: Path) -> list[report.Row]:
    runs = [
        (footprint("bench_footprint", folder), footprint("bench_footprint_baseline", folder))
        for _ in range(STARTS)
    ]
    added = report.percentile((ours.rss - bare.rss for ours, bare in runs), 50)
    times = [ours.milliseconds for ours, _ in runs]
    threads = max(ours.threads - bare.threads for ours, bare in runs)
    ours, bare = runs[0]
    libraries = sorted(name.partition(".so")[0] for name in ours.libraries - bare.libraries)
    heavy = any(
        name == "libprotobuf" or name.startswith(("libabsl", "libgrpc")) for name in libraries
    )
    what = "connect and first buffer"
    return [
        report.bounded("library: threads started", threads, at_most=0),
        report.Row(
            "library: what it loads", ", ".join(libraries), target="no C++ protobuf", met=not heavy
        ),
        report.bounded("library: added RSS", added / 1e6, unit="MB", at_most=3),
        report.bounded(f"{what}, p50", report.percentile(times, 50), unit="ms", at_most=5),
        report.Row(f"{what}, p99", report.number(report.percentile(times, 99), "ms")),
    ]


def main() -> None:
    ours, theirs = two_cores()
    with private_daemon() as folder:
        new_memory = fresh.rows(folder)
        steady = collect("bench_allocation", "steady", folder)
        unpinned = collect("bench_allocation", "first", folder)
        library = library_rows(folder)
        pin_daemon(folder, theirs)
        pinned = collect("bench_allocation", "first", folder, ours, theirs)
    rows = [
        *new_memory,
        *percentiles(steady, "1080p frame, steady state", "cache", "memfd kept mapped"),
        *percentiles(steady, "1080p frame, steady state", "cache", "fresh memfd", 0.01),
        *percentiles(unpinned, "first allocation, 4 KiB", "rpc", "bare broker", 2),
        *percentiles(pinned, "first allocation, 4 KiB, pinned", "rpc", "bare broker", 2),
        *library,
    ]
    report.publish("allocation", rows, method=METHOD)


if __name__ == "__main__":
    main()
