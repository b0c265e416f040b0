"""Hand-off between two C++ processes, beside iceoryx and the bare floors."""

import contextlib
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench import report
from bench.harness import collect, percentiles, private_daemon, two_cores

RUNS = 12
ROUDI_CONFIG = """\
[general]
version = 1
[[segment]]
[[segment.mempool]]
size = 128
count = 1000
"""
METHOD = f"""
A hand-off is acquire, send, receive and release between two processes pinned to different cores,
taken as half a round trip, less the cost of reading the clock. Frames are 64 bytes, with the
default policy, depth and hold, unless the row says otherwise; each is stamped with the time, which
iceoryx does not do. All routes take turns in the same two processes, in batches of 250 round trips
(50 when asleep), 20 times over. The samples of {RUNS} such runs, each with new rings, are pooled.

The peer is iceoryx 2.0.3 through its untyped API. The floors are one word of shared memory that the
two sides count up in turn, by spinning or by `FUTEX_WAKE` and `FUTEX_WAIT`. "Asleep" is
`Wait::sleep`, which never spins. The two streams that compare sizes have a depth and hold of 1.

Most of a polled hand-off is work on the core, of which reading the clock is the largest part. So
its ratio to the cache line depends on how near the two cores are. A virtual machine's host moves
them, and that floor then ranges from 35 to 240 ns.

Asleep, a frame costs the futex wake, that same work, and about 0.1 us for the timer behind its
timeout. The floor also sleeps less often, since its answer can come before it does. So the ratio
is within 1.1 only on a host whose wake-ups are slow, at 10 us or more.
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


def main() -> None:
    with roudi(), private_daemon() as folder:
        samples = collect("bench_handoff", folder, *two_cores(), runs=RUNS)
    switches = statistics.mean(samples["switches: asleep"])
    rows = [
        *percentiles(samples, "polling", "polling", "iceoryx", 0.25),
        *percentiles(samples, "polling", "polling", "cache line", 3),
        *percentiles(samples, "polling, lossless", "lossless", "iceoryx"),
        *percentiles(
            samples, "polling, 8 bytes written and read", "payload", "iceoryx with payload"
        ),
        *percentiles(samples, "receiver asleep", "asleep", "futex", 1.1),
        *percentiles(samples, "receiver asleep", "asleep", "iceoryx wait set", 1),
        report.Row(
            "receiver asleep, context switches a frame",
            f"{switches:.2f}",
            f"futex: {statistics.mean(samples['switches: futex']):.2f}",
            target="1",
            met=round(switches, 1) == 1,
        ),
        *percentiles(samples, "polling, 64 MiB", "64 MiB", "64 B", 1.1),
    ]
    report.publish("handoff", rows, title="Hand-off in C++", method=METHOD)


if __name__ == "__main__":
    main()
