"""One job: a process that runs one history after another, and shrinks those that fail."""

import ctypes
import sys
import time
from collections import Counter

from . import sandbox
from .fault import SLOW_CALL
from .run import run
from .shrink import shrink

# Shrinking runs many histories that stall. Its result is confirmed with the full patience.
SHRINKING_PATIENCE = 0.4
REPLAYS = 3


def load_stand_in(programs):
    """The slow heap is Android's, on a stand-in. A library that is loaded is found by its name."""
    if (programs / "libnativewindow.so").exists():
        ctypes.CDLL(str(programs / "libnativewindow.so"))


def work(connection, programs):
    def ask(*call):
        connection.send(call)
        return connection.recv()

    sandbox.leave_root()
    sandbox.die_with_parent()
    while task := ask("next_history"):
        seed, history = task
        tally = Counter()
        fault = run(history, programs, tally=tally)
        ask("count", tally)
        if fault and fault.kind.startswith(SLOW_CALL) and not _again(history, programs, fault):
            print(f"seed {seed}: not counted, since it did not recur: {fault}", file=sys.stderr)
            fault = None
        if fault is None:
            ask("history_passed")
            continue
        history, remark = fault.history, "Not shrunk."
        if seconds := ask("seconds_to_shrink", seed, fault.kind):
            history, fault, remark = _shorten(history, programs, fault, seconds)
        ask("report", seed, str(fault), history, remark)


def _again(history, programs, fault):
    for _ in range(REPLAYS):
        if (found := run(history, programs)) and found.kind == fault.kind:
            return found
    return None


def _shorten(history, programs, fault, seconds):
    failing = [history]

    def fails(candidate):
        for _ in range(tries):
            found = run(candidate, programs, SHRINKING_PATIENCE)
            if found and found.kind == fault.kind:
                failing.append(found.history)
                return found.history
        return None

    end = time.monotonic() + seconds
    # A race needs several tries, or shrinking would keep steps that have nothing to do with it.
    tries = 1
    if not (fails(history) and fails(history)):
        tries = REPLAYS
    shrink(failing[-1], fails, lambda: time.monotonic() < end)
    # The shortest may fail only now and then, or only for want of patience.
    for short in failing[-1], failing[len(failing) * 3 // 4], failing[len(failing) // 2]:
        if confirmed := _again(short, programs, fault):
            race = " It depends on timing, so replay it with --count." if tries > 1 else ""
            return short, confirmed, f"Shrunk from {len(history)} steps.{race}"
    return history, fault, "Not shrunk: it depends on timing, so replay it with --count."
