"""Hand-off between two C++ processes, beside iceoryx and the bare floors.

`python -m bench.handoff.run PART...` prints some rows and records none, for tuning. A part is
round_trips, paced, fan_out or fences.
"""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench import report
from bench.harness import collect, percentiles, private_daemon, two_cores

RUNS = 12
FEWER_RUNS = 4
ROUDI_CONFIG = """\
[general]
version = 1
[[segment]]
[[segment.mempool]]
size = 128
count = 1000
"""
METHOD = f"""
A hand-off is acquire, send, receive and release of 64 bytes, between two processes pinned to
different cores: half a round trip, less the cost of reading the clock. Routes take turns in batches
of 250 round trips (50 asleep), 20 times, and {RUNS} such runs are pooled. The peer is iceoryx
2.0.3's untyped API, which does not stamp the time as ours does. The floors are one shared word, by
spinning or by futex. The streams that compare sizes have a depth and hold of 1.

At 30 frames/s, 100 frames go one way; CPU is that of sender, receiver and daemon. One send is
acquire, write and send, to subscribers in one polling process. A fence is a new eventfd for each
frame, and its floor passes one by `SCM_RIGHTS`.
"""


@contextlib.contextmanager
def roudi() -> Iterator[None]:
    """iceoryx's daemon. A machine can have only one, so this fails if another is running."""
    with tempfile.TemporaryDirectory() as folder:
        config, log = Path(folder, "roudi.toml"), Path(folder, "log")
        config.write_text(ROUDI_CONFIG)
        command = ["iox-roudi", "--config-file", str(config)]
        with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
            try:
                while "ready for clients" not in log.read_text():
                    if process.poll() is not None:
                        raise SystemExit(f"iox-roudi did not start:\n{log.read_text()}")
                    time.sleep(0.01)
                yield
            finally:
                process.terminate()


def round_trips(folder: Path) -> list[report.Row]:
    samples = collect("bench_handoff", folder, *two_cores(), runs=RUNS)
    switches = statistics.mean(samples["switches: asleep"])
    headline = "polling, 8 bytes written and read"
    untouched = "polling, frame untouched"
    return [
        *percentiles(samples, headline, "payload", "iceoryx with payload", 0.22),
        *percentiles(samples, untouched, "polling", "iceoryx", 0.25),
        *percentiles(samples, untouched, "polling", "cache line", 3),
        *percentiles(samples, "polling, lossless", "lossless", "iceoryx"),
        *percentiles(samples, "polling, 64 MiB", "64 MiB", "64 B", 1.1),
        *percentiles(samples, "receiver asleep", "asleep", "futex", 1.1),
        *percentiles(samples, "receiver asleep", "asleep", "iceoryx wait set", 1),
        report.Row(
            "receiver asleep, context switches a frame",
            f"{switches:.2f}",
            f"futex: {statistics.mean(samples['switches: futex']):.2f}",
            target="1",
            met=round(switches, 1) == 1,
        ),
    ]


def paced(folder: Path) -> list[report.Row]:
    samples = collect("bench_handoff", folder, *two_cores(), "paced")

    def cpu(route: str) -> float:
        return sum(statistics.median(samples[f"{end}: {route}"]) for end in ("sender", "receiver"))

    what = "default wait at 30 frames/s"
    return [
        row
        for peer in ("iceoryx wait set", "futex")
        for row in (
            *percentiles(samples, what, "paced", peer),
            report.compare(f"{what}, CPU a frame", cpu("paced"), peer, cpu(peer), unit="us"),
        )
    ]


def fan_out(folder: Path) -> list[report.Row]:
    samples = collect("bench_handoff", folder, *two_cores(), "fan-out", runs=FEWER_RUNS)
    rows = []
    for count, at_most in ((1, None), (8, 0.5), (64, 0.5)):
        what = f"one send to {count} subscriber{'s' * (count > 1)}"
        for suffix, target in (("", at_most), (", all read", None)):
            ours = f"to {count}{suffix}"
            pair = {"ours": samples[ours], "iceoryx": samples[f"iceoryx {ours}"]}
            both = percentiles(pair, what + suffix, "ours", "iceoryx", target)
            rows += both[:1] if suffix else both
    return rows


def fences(folder: Path) -> list[report.Row]:
    samples = collect("bench_handoff", folder, *two_cores(), "fences", runs=FEWER_RUNS)
    return percentiles(samples, "polling, with a fence", "fenced", "fence by hand")


def main() -> None:
    parts = {part.__name__: part for part in (round_trips, paced, fan_out, fences)}
    with roudi(), private_daemon() as folder:
        rows = [row for name in sys.argv[1:] or parts for row in parts[name](folder)]
    if sys.argv[1:]:
        report.show(rows)
    else:
        report.publish("handoff", rows, title="Hand-off in C++", method=METHOD)


if __name__ == "__main__":
    main()
