"""What /proc says of a process."""

import contextlib
import os
from pathlib import Path


def state(task):
    """The letter for a process, or for "PID/task/TID": S asleep, T stopped, Z dead."""
    return Path(f"/proc/{task}/stat").read_text().rpartition(") ")[2][0]


def thread_states(pid):
    states = set()
    for thread in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            states.add(state(f"{pid}/task/{thread}"))
    return states


def open_files(pid):
    """What each descriptor is open on, by its number."""
    targets = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets[int(link.name)] = os.readlink(link)
    return targets
