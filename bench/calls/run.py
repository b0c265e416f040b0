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
**Calls in C++.** A call is a whole round trip: `call` with a buffer or a received frame, and in the
worker `receive`, `acquire_reply`, `release` and `send` of a 64-byte reply. Calls alternate between
two arguments. The hand-off beside it goes one way, so two of them are the least that a call could
cost. The routes take turns in two pinned processes as in `./dev bench handoff`, and {RUNS} runs are
pooled. "Asleep" is `Wait::sleep` on both sides, beside a round trip of the bare futex floor. A side
whose answer comes before it has fallen asleep saves a wake-up, which the context switches show.
Mallocs and system calls are counted over all the polled routes, with `submit` and `result`, while
one thread under `strace` plays both sides. A side that has spun in vain for 30 us yields its core.

**Calls in Python.** Two pinned processes poll. The caller writes one byte of a 3.1 MB request, the
worker copies it into a 64-byte reply, and the caller reads that. There are {in_python.ROUNDS}
interleaved batches of {in_python.BATCH} calls. tensorheap uses its `with` scopes and
`reply(array)`. iceoryx2, with room for one client and one server, is measured with ctypes
structures, and with slices that NumPy views through `payload()`. "Raw address" skips that method,
with cached ctypes array types.

**Workers** are Python processes that sleep for each 1080p frame, with the default depth and hold.
A publisher sends as fast as the group allows, or an asyncio caller keeps {workers.IN_FLIGHT} calls
in flight, for {workers.SECONDS} s. The time runs until the last frame is done, so what waits for
the slow worker counts. A fast and a slow worker are measured alone in the same way. The row is the
median of {workers.ROUNDS} rounds.

**Patterns.** Each of two processes publishes 64 streams, and reads the other's by a pattern.
Every stream carries one frame, and then one in each direction carries the round trips.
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
