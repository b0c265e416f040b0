"""Allocation, and what the client library costs the program that links it."""

import dataclasses
import subprocess
from pathlib import Path

from bench import report
from bench.allocation import fresh
from bench.harness import collect, percentiles, pin_daemon, private_daemon, proc_field, two_cores

STARTS = 200
METHOD = f"""
A "fresh buffer" is allocated with the reuse cache off, written to on each page, shared, opened by
another process, read on each page and released by both. The bare memfd is passed by `SCM_RIGHTS`.
A 1080p buffer is NV12, 3.1 MB: one [huge page](heaps.md#huge-pages), and a third in plain pages.
"CPU" counts every process, the daemon's two included. The routes take turns in batches, and the
row is the one of {fresh.ROUNDS} rounds whose ratio is the median. A "lone" allocation follows a
pause of 1 ms, whose own cost is in both CPU figures.

"Steady state" allocates an NV12 1920x1080 frame, writes one byte to each page and frees it, so the
client's reuse cache serves it. A memfd that is kept mapped is the floor for that, and a fresh one
is what a program without any cache pays. They take turns in batches of 10, 1,000 samples each.

"First allocation" runs from the request to the first byte written, with the cache off. The bare
broker is a process that answers a size with a new memfd over `SCM_RIGHTS`, and keeps no record.
They take turns in batches of 20, 4,000 samples each. "Pinned" puts the client on one core, and the
daemon and the broker on another.

The request goes on `fd.sock`, past gRPC, and the client spins for up to 150 us before it sleeps.
Beyond the broker's work, the daemon seals the memfd, checks quotas and saves the change before it
replies, and the client checks and commits the memory. Within a batch the daemon polls for the next
request, for up to 100 us, while the broker sleeps and must be woken. A lone allocation wakes the
daemon too, and is slower than this. Streams and the reuse cache do not pay this cost.

The library's rows come from {STARTS} starts of a program that links `libtensorheap.so`, connects
and writes to one 4 KiB buffer. Added RSS is the median, over a C++ program that does not.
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
