"""What benchmarks share: private daemons, and samples from the C++ programs."""

import contextlib
import ctypes
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from bench.report import BIN, Row, compare, percentile

#: Microseconds, by the name of what was measured.
Samples = dict[str, list[float]]
#: Microseconds of CPU for an item: by route, then for each round, then by process.
CpuTimes = dict[str, list[dict[str, float]]]


@contextlib.contextmanager
def private_daemon(config: str = "") -> Iterator[Path]:
    """Yields the runtime directory of a daemon that serves. `config` is TOML text."""
    with tempfile.TemporaryDirectory(prefix="tensorheap-") as name:
        folder = Path(name)
        (folder / "config.toml").write_text(config)
        command = [str(BIN / "tensorheapd"), "--dir", name, "--config", f"{name}/config.toml"]
        with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log) as parent:
            try:
                while not (folder / "tensorheapd.pid").exists():
                    if parent.poll() is not None:
                        raise RuntimeError((folder / "log").read_text())
                    time.sleep(0.005)
                yield folder
            finally:
                parent.terminate()


def serving_pid(folder: Path) -> int:
    return int((folder / "tensorheapd.pid").read_text())


def parse_samples(text: str) -> Samples:
    """Pools lines of `name<TAB>nanoseconds...` by name."""
    samples: Samples = {}
    for line in text.splitlines():
        name, _, values = line.partition("\t")
        samples.setdefault(name, []).extend(float(value) / 1000 for value in values.split())
    return samples


def collect(program: str, *arguments: object, runs: int = 1) -> Samples:
    """Runs a program that prints samples, and pools those of all runs."""
    command = [str(BIN / program), *map(str, arguments)]
    return parse_samples(
        "".join(subprocess.check_output(command, text=True, timeout=300) for _ in range(runs))
    )


def percentiles(
    samples: Samples, what: str, ours: str, peer: str, at_most: float | None = None
) -> list[Row]:
    """A row for p50, which the target is for, and one for p99."""
    return [
        compare(
            f"{what}, p{percent}",
            percentile(samples[ours], percent),
            peer,
            percentile(samples[peer], percent),
            unit="us",
            at_most=at_most if percent == 50 else None,
        )
        for percent in (50, 99)
    ]


def two_cores() -> tuple[int, int]:
    """Two CPUs that this process may use: of different cores, if it has such."""
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        raise SystemExit("this benchmark needs two CPUs")

    def core(cpu: int) -> str:
        return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()

    return first, next((cpu for cpu in others if core(cpu) != core(first)), others[0])


def proc_field(path: str | Path, name: str) -> int:
    """A number from a file like /proc/PID/status. Sizes there are in KiB."""
    lines = Path(path).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def daemon_processes(folder: Path) -> tuple[int, int]:
    """The serving process and its parent, which keeps the fd store."""
    pid = serving_pid(folder)
    return pid, proc_field(f"/proc/{pid}/status", "PPid")


def daemon_threads(folder: Path) -> list[Path]:
    return [
        task for pid in daemon_processes(folder) for task in Path(f"/proc/{pid}/task").iterdir()
    ]


def pin_daemon(folder: Path, cpu: int) -> None:
    for task in daemon_threads(folder):
        os.sched_setaffinity(int(task.name), {cpu})


def cpu_seconds(pid: int) -> float:
    """Of all its threads, past and present. /proc has that only in hundredths of a second."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def cpu_in_turns(
    routes: Sequence[str],
    run_batch: Callable[[str], object],
    processes: Mapping[str, Sequence[int]],
    *,
    rounds: int,
    items: int,
) -> CpuTimes:
    """Runs a batch of `items` for each route in turn, after one round that is not counted."""

    def used() -> dict[str, float]:
        return {name: sum(map(cpu_seconds, pids)) for name, pids in processes.items()}

    times: CpuTimes = {route: [] for route in routes}
    for _ in range(1 + rounds):
        for route in routes:
            before = used()
            run_batch(route)
            time.sleep(0.02)  # Releases that are still under way belong to this route.
            spent = {name: (now - before[name]) * 1e6 / items for name, now in used().items()}
            times[route].append(spent)
    return {route: spent[1:] for route, spent in times.items()}


def compare_cpu(
    times: CpuTimes, what: str, ours: str, peer: str, at_most: float | None = None
) -> Row:
    """The round whose ratio is the median."""
    totals = [[sum(spent.values()) for spent in times[route]] for route in (ours, peer)]
    mine, theirs = median_round(*totals)
    return compare(what, mine, peer, theirs, unit="us", at_most=at_most)


def median_round(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float]:
    """The pair whose ratio is the median."""
    return statistics.median_low((a / b, a, b) for a, b in zip(ours, theirs, strict=True))[1:]


def print_cpu(times: CpuTimes) -> None:
    for route, rounds in times.items():
        total = statistics.median(sum(spent.values()) for spent in rounds)
        parts = (f"{name} {statistics.median(r[name] for r in rounds):.0f}" for name in rounds[0])
        print(f"{route}: {total:.0f} us ({', '.join(parts)})")
