"""Buffers between processes, by pickle: a token that holds the buffer until it is opened.

multiprocessing.Queue.put() does not pickle. A feeder thread does, some time later, so a buffer that
is released straight after put() must keep its hold until that thread has caught up. Python does not
say when that is, but two things prove it: the queue is empty, or nothing refers to the buffer.
"""

import contextlib
import gc
import inspect
import os
import queue
import resource
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

from tensorheap import _native
from tensorheap._errors import Error

KEEP_SECONDS = 600.0
_CARRIERS = ("multiprocessing.connection", "multiprocessing.queues")
_SWEEP_SECONDS = 0.01
_CLOSE_POLL_SECONDS = 0.001
_CLOSE_PATIENCE_SECONDS = 1.0

#: A released buffer, and the feeders that may still have it.
_Parked: TypeAlias = tuple["weakref.ref[_native.Buffer]", list[threading.Thread]]


class _Process:
    """What a child must not inherit."""

    def __init__(self) -> None:
        self.clients: dict[str, _native.Client] = {}
        #: For each feeder, a weak reference to its queue.
        self.queues = weakref.WeakKeyDictionary[threading.Thread, Callable[[], Any]]()
        self.parked: queue.SimpleQueue[_Parked] = queue.SimpleQueue()
        #: Taken for good by whoever starts the sweeper.
        self.has_sweeper = threading.Lock()


_process = _Process()
os.register_at_fork(after_in_child=lambda: _Process.__init__(_process))


def reopen(directory: str, token: str) -> "_native.Buffer | _Unopened":
    """Unpickles a buffer."""
    if not _called_by_a_pool():
        return _open(directory, token)
    # A pool's threads end at the first exception, and whoever waits for them then waits for ever.
    with contextlib.suppress(Error, OSError):
        if _has_descriptors_to_spare():
            return _open(directory, token)
    return _Unopened(directory, token)


def _open(directory: str, token: str) -> _native.Buffer:
    """Through one client that the process keeps for the purpose."""
    if directory not in _process.clients:
        _process.clients.setdefault(directory, _native.connect(dir=directory))
    return _process.clients[directory].open(token)


def _called_by_a_pool() -> bool:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in (__name__, *_CARRIERS):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__") == "multiprocessing.pool"


def _has_descriptors_to_spare() -> bool:
    os.close(lowest_free := os.open("/", os.O_PATH))
    return lowest_free < resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4


class _Unopened:
    """Stands for a Buffer, which it opens on first use. Until then, its token keeps that."""

    def __init__(self, directory: str, token: str) -> None:
        vars(self).update(where=(directory, token), buffer=None)

    def _opened(self) -> Any:
        if vars(self)["buffer"] is None:
            vars(self)["buffer"] = _open(*vars(self)["where"])
        return vars(self)["buffer"]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._opened(), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._opened(), name, value)

    def __enter__(self) -> Any:
        return self._opened()

    def __exit__(self, *exception: object) -> None:
        self._opened().release()

    def __reduce_ex__(self, protocol: object) -> Any:
        opened = vars(self)["buffer"]
        return (reopen, vars(self)["where"]) if opened is None else opened.__reduce__()

    def __array__(self, *given: Any, **named: Any) -> Any:
        return self._opened().__array__(*given, **named)

    def __dlpack__(self, **options: Any) -> Any:
        return self._opened().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._opened().__dlpack_device__()

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
        return _native.Buffer


def _find_queues(feeders: list[threading.Thread]) -> None:
    """Searches the whole heap, so it is done once for a feeder. Its queue may be gone already."""
    found: dict[int, Callable[[], Any]] = {}
    if module := sys.modules.get("multiprocessing.queues"):
        kinds = [module.Queue]
        for kind in kinds:
            kinds += kind.__subclasses__()
        for owner in gc.get_referrers(*kinds):
            if type(owner) in kinds:
                found |= {id(part): weakref.ref(owner) for part in vars(owner).copy().values()}
    for feeder in feeders:
        _process.queues[feeder] = found.get(id(feeder), lambda: None)


def _may_be_sending(feeder: threading.Thread) -> bool:
    # An item counts from before the feeder sees it until it has been received.
    owner = _process.queues[feeder]()
    return (owner is None or owner.qsize() > 0) and feeder.is_alive()


def _busy_feeders() -> list[threading.Thread]:
    feeders = [thread for thread in threading.enumerate() if thread.name == "QueueFeederThread"]
    if new := [feeder for feeder in feeders if feeder not in _process.queues]:
        _find_queues(new)
    return list(filter(_may_be_sending, feeders))


def drop_later(buffer: _native.Buffer) -> bool:
    """Takes over the end of a release if the buffer may still be waiting in a queue."""
    if not (feeders := _busy_feeders()):
        return False
    _process.parked.put((weakref.ref(buffer), feeders))
    if _process.has_sweeper.acquire(blocking=False):
        # No thread starts while the interpreter exits, and then the hold ends with the process.
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=_sweep, name="tensorheap", daemon=True).start()
    return True


def _still_parked(parked: _Parked) -> bool:
    """Ends the buffer's hold once each of its feeders has been seen with nothing to send."""
    reference, feeders = parked
    feeders[:] = filter(_may_be_sending, feeders)
    if (buffer := reference()) is not None and not feeders:
        buffer._drop()
    return buffer is not None and bool(feeders)


def _sweep() -> None:
    parked: list[_Parked] = []
    while True:
        if not parked:
            parked.append(_process.parked.get())
        time.sleep(_SWEEP_SECONDS)
        while not _process.parked.empty():
            parked.append(_process.parked.get())
        parked = list(filter(_still_parked, parked))


def let_queues_send() -> None:
    """Before a client lets go of everything. A queue that nobody reads is not waited out."""
    deadline = time.monotonic() + _CLOSE_PATIENCE_SECONDS
    feeders = _busy_feeders()
    while feeders and _native.count_buffer_objects() > 0 and time.monotonic() < deadline:
        time.sleep(_CLOSE_POLL_SECONDS)
        feeders = list(filter(_may_be_sending, feeders))
