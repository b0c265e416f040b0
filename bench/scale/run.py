"""The daemon under many buffers and clients: restart, allocation, memory and idleness."""

import contextlib
import os
import resource
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import report
from bench.harness import (
    collect,
    daemon_processes,
    daemon_threads,
    percentiles,
    private_daemon,
    proc_field,
    serving_pid,
)

RESTARTS = 20
IDLE_SECONDS = 15
FDS_NEEDED = 14_000
METHOD = f"""
The daemon runs under its own parent process, without systemd. Buffers are small named tensors,
spread evenly over the clients.

"Back in service" runs from `kill -9` of the serving process to the reply to a client's `share`,
which needs the saved state; {RESTARTS} kills. "Allocation" is a first allocation of 4 KiB, mapped
and written to, by one program that turns from an empty daemon to a loaded one every 20 samples.

Memory is what 10,000 buffers add to the anonymous memory of both of the daemon's processes, plus
the saved state's memfd, at its largest between two snapshots. The kernel's own memory for each
memfd is not in it. Wake-ups are the context switches of all threads of both processes, over
{IDLE_SECONDS} s with 10,000 buffers and 500 idle clients.
"""


@contextlib.contextmanager
def clients(folder: Path, count: int) -> Iterator[Callable[[int], None]]:
    """Connects so many. Yields a function that has each allocate and hold so many more buffers."""
    command = [str(report.BIN / "bench_scale"), "hold", str(folder), str(count)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as holder:

        def allocate(each: int) -> None:
            assert holder.stdin and holder.stdout
            holder.stdin.write(f"{each}\n")
            if not holder.stdout.readline():
                raise SystemExit("the clients could not allocate")

        allocate(0)
        yield allocate


def anonymous_memory(folder: Path) -> int:
    pids = daemon_processes(folder)
    return sum(proc_field(f"/proc/{pid}/smaps_rollup", "Anonymous") * 1024 for pid in pids)


def saved_state(folder: Path) -> int:
    for link in Path(f"/proc/{serving_pid(folder)}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "th-state" in os.readlink(link):
                return link.stat().st_size
    return 0


def context_switches(folder: Path) -> int:
    kinds = ("voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
    return sum(
        proc_field(task / "status", kind) for task in daemon_threads(folder) for kind in kinds
    )


def restart_rows(folder: Path, what: str, at_most: float | None) -> list[report.Row]:
    times = [
        us / 1000 for us in collect("bench_scale", "restart", folder, runs=RESTARTS)["restart"]
    ]
    median, worst = report.percentile(times, 50), max(times)
    what = f"back in service, {what}"
    if at_most is None:
        return [report.Row(f"{what}, p50", report.number(median, "ms"))]
    return [
        report.bounded(f"{what}, p50", median, unit="ms", at_most=at_most),
        report.bounded(f"{what}, worst", worst, unit="ms", at_most=at_most),
    ]


def loaded_rows(empty: Path, loaded: Path) -> list[report.Row]:
    with clients(loaded, 500) as allocate:
        # With one buffer each, what a client costs is already spent.
        allocate(1)
        memory, state = anonymous_memory(loaded), saved_state(loaded)
        largest_state = 0
        for _ in range(20):
            allocate(1)
            largest_state = max(largest_state, saved_state(loaded))
        per_buffer = (anonymous_memory(loaded) - memory + largest_state - state) / 10_000

        time.sleep(2)
        switches = context_switches(loaded)
        time.sleep(IDLE_SECONDS)
        switches = context_switches(loaded) - switches

        samples = collect("bench_scale", "compare", empty, loaded)
        crowd = "10,000 buffers and 500 clients"
        return [
            *restart_rows(loaded, crowd, None),
            *percentiles(samples, f"allocation with {crowd}", "loaded", "empty daemon", 1.5),
            report.bounded("daemon memory per buffer", round(per_buffer), unit="B", at_most=1024),
            report.Row(f"wake-ups in {IDLE_SECONDS} s, idle", report.number(switches)),
        ]


def main() -> None:
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < FDS_NEEDED:
        raise SystemExit(f"this benchmark needs a hard limit of {FDS_NEEDED} open files")
    with private_daemon() as folder, clients(folder, 50) as allocate:
        allocate(20)
        rows = restart_rows(folder, "1,000 buffers and 50 clients", 250)
    with private_daemon() as empty, private_daemon() as loaded:
        rows += loaded_rows(empty, loaded)
    report.publish("scale", rows, title="Restart and scale", method=METHOD)


if __name__ == "__main__":
    main()
