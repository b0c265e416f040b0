"""Time that is fair on a busy machine: it leaves out what was spent waiting for a core."""

import contextlib
import os
import time
from pathlib import Path

SAMPLE_EVERY = 0.1
MACHINE = (0, 0)


def machine_stalls():
    """Seconds that the hypervisor has taken, or that tasks have waited for memory."""
    with open("/proc/stat") as stat:
        seconds = int(stat.readline().split()[8]) / os.sysconf("SC_CLK_TCK")
    with contextlib.suppress(OSError), open("/proc/pressure/memory") as pressure:
        seconds += int(pressure.readline().rpartition("=")[2]) / 1e6
    return seconds


def run_delays(pids):
    """Seconds that each (pid, thread) has been runnable and not running."""
    delays = {MACHINE: machine_stalls()}
    for pid in pids:
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                with contextlib.suppress(OSError):
                    fields = Path(f"/proc/{pid}/task/{thread}/schedstat").read_bytes().split()
                    delays[pid, thread] = int(fields[1]) / 1e9
    return delays


class FairClock:
    def __init__(self, pids):
        self._pids = pids
        self._samples = [(time.monotonic(), run_delays(pids()))]
        self._seconds = 0.0

    def _sample(self):
        then, before = self._samples[-1]
        now, after = time.monotonic(), {**before, **run_delays(self._pids())}
        self._samples.append((now, after))
        lost = max(delay - before.get(thread, 0) for thread, delay in after.items())
        # A long gap means that this process was held up, and so perhaps were the others.
        passed = min(now - then, 2 * SAMPLE_EVERY)
        # It never stands still, or a process that spins could hang the test.
        self._seconds += max(passed - lost, passed / 10)

    def now(self):
        """Advances at the pace of the thread that is worst off."""
        if time.monotonic() - self._samples[-1][0] >= SAMPLE_EVERY:
            self._sample()
        return self._seconds

    def lost_since(self, start, pids):
        """At least the time that these processes have lost. Any thread may have held the GIL."""
        self._sample()
        before = next(
            (delays for at, delays in reversed(self._samples) if at <= start), self._samples[0][1]
        )
        return sum(
            delay - before.get(thread, 0)
            for thread, delay in self._samples[-1][1].items()
            if thread == MACHINE or thread[0] in pids
        )
