"""Buffers between processes, by pickle: a token that holds the buffer until it is opened.

multiprocessing.Queue.put() does not pickle. A feeder thread does, some time later, so a buffer that
is released straight after put() must keep its hold until that thread has caught up.
"""

import os
import threading
import time
import weakref

from tensorheap import _native

KEEP_SECONDS = 600.0
_POLL_SECONDS = 0.001
_CLOSE_PATIENCE_SECONDS = 1.0


class _Process:
    """What a child must not inherit."""

    def __init__(self) -> None:
        self.clients: dict[str, _native.Client] = {}
        self.lock = threading.RLock()
        self.parked: list[weakref.ref[_native.Buffer]] = []


_process = _Process()
os.register_at_fork(after_in_child=lambda: _Process.__init__(_process))


def reopen(directory: str, token: str) -> _native.Buffer:
    """Unpickles a buffer, through one client that the process keeps for the purpose."""
    if directory not in _process.clients:
        _process.clients.setdefault(directory, _native.connect(dir=directory))
    return _process.clients[directory].open(token)


def _a_queue_is_sending() -> bool:
    for thread in threading.enumerate():
        if thread.name == "QueueFeederThread":
            # An idle feeder waits on the condition that is its second argument. If a later Python
            # changes that, it always seems busy, and buffers go when their objects do.
            arguments = getattr(thread, "_args", ())
            if not any(getattr(condition, "_waiters", None) for condition in arguments[1:2]):
                return True
    return False


def drop_later(buffer: _native.Buffer) -> bool:
    """Takes over the end of a release if the buffer may still be waiting in a queue."""
    if not _a_queue_is_sending():
        return False
    with _process.lock:
        _process.parked.append(weakref.ref(buffer))
        if len(_process.parked) == 1:
            threading.Thread(target=_drop_parked, name="tensorheap", daemon=True).start()
    return True


def _drop_parked() -> None:
    while True:
        time.sleep(_POLL_SECONDS)
        with _process.lock:
            if _a_queue_is_sending():
                _process.parked = [parked for parked in _process.parked if parked() is not None]
            else:
                while _process.parked:
                    if (buffer := _process.parked.pop()()) is not None:
                        buffer._drop()
            if not _process.parked:
                return


def let_queues_send() -> None:
    """Before a client lets go of everything. A queue whose pipe is full is not waited out."""
    deadline = time.monotonic() + _CLOSE_PATIENCE_SECONDS
    while _a_queue_is_sending() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
