"""Services, groups and patterns. Arguments choose among the parts in `PARTS`."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench import report
from bench.calls import in_python, workers
from bench.harness import Samples, collect, parse_samples, percentiles, private_daemon, two_cores

RUNS = 8
METHOD = f"""
A call is a whole round trip with a 64-byte reply, measured as the hand-offs are, over {RUNS} runs;
the hand-off beside it goes one way. Mallocs and system calls are counted with one thread on both
sides. Python's calls write a byte of 3.1 MB and read it back, in {in_python.ROUNDS} interleaved
batches of {in_python.BATCH}.

Workers sleep for each 1080p frame. They are fed as fast as they go, or with {workers.IN_FLIGHT}
calls in flight, for {workers.SECONDS} s; the row is the median of {workers.ROUNDS} rounds. For
patterns, two processes each read the other's 64 streams, of which one carries the round trips.
"""


def whole_trips(samples: Samples, *names: str) -> Samples:
    return {**samples, **{name: [2 * half for half in samples[name]] for name in names}}


def switches(samples: Samples, what: str, ours: str, peer: str) -> report.Row:
    mine, theirs = (statistics.mean(samples[f"switches: {name}"]) for name in (ours, peer))
    return report.Row(
        f"{what}, context switches on one side", f"{mine:.2f}", f"{peer}: {theirs:.2f}"
    )


def calls(daemon: Path) -> list[report.Row]:
    polled = ["64 B buffer", "64 MiB buffer", "64 B frame", "64 MiB frame"]
    asleep = ["asleep, buffer", "asleep, frame"]
    samples = collect("bench_calls", "calls", daemon, *two_cores(), runs=RUNS)
    samples["two futex wakes"] = samples["futex"]
    samples = whole_trips(samples, *polled, *asleep, "call with payload", "two futex wakes")
    compared = [
        *((f"call, polling, {name}", name, "hand-off", 3) for name in polled),
        ("call, polling, 8 bytes each way", "call with payload", "hand-off with payload", None),
        ("call, asleep, 1080p buffer", "asleep, buffer", "two futex wakes", 1.3),
        ("call, asleep, 1080p frame", "asleep, frame", "two futex wakes", 1.3),
    ]
    rows = [row for each in compared for row in percentiles(samples, *each)]
    return [*rows, switches(samples, "call, asleep", "asleep, frame", "futex")]


def marked_system_calls(log: Path) -> int:
    """Those that lie between a write(-1) of "begin" and one of "end"."""
    stretches = log.read_text().split('write(-1, "begin"')[1:]
    if not stretches:
        raise SystemExit("strace saw no marks")
    return sum(stretch.partition('write(-1, "end"')[0].count("\n") - 1 for stretch in stretches)


def costs(daemon: Path) -> list[report.Row]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "strace")
        command = ["strace", "-o", log, report.BIN / "bench_calls", "costs", daemon]
        counts = parse_samples(
            subprocess.check_output(list(map(str, command)), text=True, timeout=300)
        )
        system_calls = marked_system_calls(log)
    made = f"{int(counts['calls'][0]):,} polled calls"
    return [
        report.bounded(f"mallocs in {made}", int(sum(counts["mallocs"])), at_most=0),
        report.bounded(f"system calls in {made}", system_calls, at_most=0),
    ]


def patterns(daemon: Path) -> list[report.Row]:
    samples = collect("bench_calls", "patterns", daemon, *two_cores(), runs=RUNS)
    what = "pattern of 64 streams, one busy"
    return [
        *percentiles(samples, f"{what}, polling", "pattern", "plain", 1.5),
        *percentiles(samples, f"{what}, asleep", "pattern, asleep", "plain, asleep"),
        switches(samples, f"{what}, asleep", "pattern, asleep", "plain, asleep"),
    ]


PARTS: dict[str, Callable[[Path], list[report.Row]]] = {
    "calls": calls,
    "costs": costs,
    "python": in_python.rows,
    "workers": workers.rows,
    "patterns": patterns,
}


def main() -> None:
    rows = []
    for part in sys.argv[1:] or PARTS:
        with private_daemon() as daemon:
            rows += PARTS[part](daemon)
    report.publish("calls", rows, title="Services, groups and patterns", method=METHOD)


if __name__ == "__main__":
    main()
