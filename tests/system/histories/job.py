"""One job: a process that runs one history after another, and shrinks those that fail."""

import ctypes
import sys
import time

from . import sandbox
from .fault import SLOW_CALL
from .generate import generate
from .run import run
from .shrink import shrink

# Shrinking runs many histories that stall. Its result is confirmed with the full patience.
SHRINKING_PATIENCE = 0.8
REPLAYS = 3


def load_stand_in(programs):
    """The slow heap is Android's, on a stand-in. A library that is loaded is found by its name."""
    if (programs / "libnativewindow.so").exists():
        ctypes.CDLL(str(programs / "libnativewindow.so"))


def work(connection, programs, replay):
    def ask(*call):
        connection.send(call)
        return connection.recv()

    sandbox.leave_root()
    sandbox.die_with_parent()
    while (seed := ask("next_seed")) is not None:
        history = generate(seed) if replay is None else replay
        fault = run(history, programs)
        if fault and fault.kind.startswith(SLOW_CALL) and not _again(history, programs, fault):
            print(f"seed {seed}: not counted, since it did not recur: {fault}", file=sys.stderr)
            fault = None
        if fault is None:
            ask("history_passed")
            continue
        history, remark = history[: fault.steps_run], "Not shrunk."
        if seconds := ask("seconds_to_shrink", seed, fault.kind):
            history, fault, remark = _shorten(history, programs, fault, seconds)
        ask("report", seed, str(fault), history, remark)


def _again(history, programs, fault):
    for _ in range(REPLAYS):
        if (found := run(history, programs)) and found.kind == fault.kind:
            return found
    return None


def _shorten(history, programs, fault, seconds):
    def fails(candidate):
        found = run(candidate, programs, SHRINKING_PATIENCE)
        return found.steps_run if found and found.kind == fault.kind else None

    end = time.monotonic() + seconds
    short = shrink(history, fails, lambda: time.monotonic() < end)
    if confirmed := _again(short, programs, fault):
        return short, confirmed, f"Shrunk from {len(history)} steps."
    return history, fault, "Not shrunk: it depends on timing, so replay it with --count."
