"""What new memory costs all processes together.

`python -m bench.allocation.fresh [CASE...]` prints the CPU time of each process, for tuning.
"""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from bench import report
from bench.harness import (
    CpuTimes,
    compare_cpu,
    cpu_in_turns,
    daemon_processes,
    print_cpu,
    private_daemon,
)

ROUNDS = 9
#: bench_fresh's routes, by what the table calls them.
SHARED = {"tensorheap": "shared", "bare memfd": "memfd", "`small_pages`": "small_pages"}
ALLOCATED = {"tensorheap": "allocated", "bare broker": "broker"}


class Case(NamedTuple):
    what: str
    #: Ours, the peer that the target is for, and any others.
    routes: dict[str, str]
    size: int
    batch: int
    at_most: float | None
    pause_us: int = 0


CASES = {
    "1080p": Case("fresh 1080p buffer, read elsewhere", SHARED, 1920 * 1080 * 3 // 2, 20, 0.5),
    "64MiB": Case("fresh 64 MiB buffer, read elsewhere", SHARED, 64 << 20, 2, 0.17),
    "4KiB": Case("first allocation and release, 4 KiB", ALLOCATED, 4096, 300, 2),
    "lone": Case("lone allocation and release, 4 KiB", ALLOCATED, 4096, 50, None, pause_us=1000),
}


def measure(folder: Path, case: Case) -> tuple[CpuTimes, dict[str, float]]:
    """CPU times, and each route's median microseconds from start to end."""
    elapsed: dict[str, list[float]] = {name: [] for name in case.routes}
    command = [report.BIN / "bench_fresh", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as it:

        def run_batch(name: str) -> None:
            assert it.stdin and it.stdout
            print(
                case.routes[name], case.size, case.batch, case.pause_us, file=it.stdin, flush=True
            )
            elapsed[name].append(int(it.stdout.readline()) / 1000)

        assert it.stdout
        reader, broker = map(int, it.stdout.readline().split())
        pids = {"creator": [it.pid], "reader": [reader], "daemon": daemon_processes(folder)}
        pids["broker"] = [broker]
        times = cpu_in_turns(list(case.routes), run_batch, pids, rounds=ROUNDS, items=case.batch)
    return times, {name: report.percentile(each, 50) for name, each in elapsed.items()}


def rows(folder: Path) -> list[report.Row]:
    made = []
    for case in CASES.values():
        times, elapsed = measure(folder, case)
        ours, peer, *others = case.routes
        made += [
            compare_cpu(times, f"{case.what}, CPU", ours, peer, case.at_most),
            report.compare(f"{case.what}, time", elapsed[ours], peer, elapsed[peer], unit="us"),
            *(compare_cpu(times, f"{case.what}, CPU", ours, other) for other in others),
        ]
    return made


if __name__ == "__main__":
    with private_daemon() as directory:
        for key in sys.argv[1:] or CASES:
            cpu, time = measure(directory, CASES[key])
            print(f"{CASES[key].what}: from start to end {time} us. CPU:")
            print_cpu(cpu)
