"""Calls of a service, as coroutines. Any number of tasks share one reader of the caller's fd."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from tensorheap._asyncio import Sleeper, countdown, watching
from tensorheap._errors import Error, HoldLimit
from tensorheap._native import Buffer, Caller, Frame, PendingCall

if TYPE_CHECKING:
    import asyncio

_TrySubmit: TypeAlias = Callable[[], PendingCall | None]

#: How long other tasks get to release a reply, before the caller's limit on those is an error.
_HOLD_PATIENCE_SECONDS = 5.0


class _Reader:
    """Wakes those of one loop's tasks whose calls have ended, and the next that wants a place."""

    def __init__(self, caller: Caller, loop: "asyncio.AbstractEventLoop") -> None:
        self._caller = caller
        self._loop = loop
        self._calls: dict[Sleeper, PendingCall] = {}
        #: Tasks that want a place take turns, so that a reply wakes one of them and not all.
        self._queue: deque[Sleeper] = deque()
        self._at_hold_limit_since: float | None = None
        self.users = 0
        self.watch = contextlib.ExitStack()
        self.watch.enter_context(watching(caller, self._on_ready))

    def _on_ready(self) -> None:
        if self.users == 0:
            return
        try:
            self._caller._poll()
        except Error:
            # Each meets the error in its own next try.
            for sleeper in self._calls:
                sleeper.wake()
        self._wake_tasks()
        self.tell_other_loops()

    def _wake_tasks(self) -> None:
        # Replies first, since those that are not taken count against the places.
        for sleeper, call in self._calls.items():
            if call._ended():
                sleeper.wake()
        if self._queue:
            self._queue[0].wake()

    def tell_other_loops(self) -> None:
        """All loops watch one fd, and what this one has taken in no longer shows on it."""
        for other in list(_readers.values()):
            if other._caller is self._caller and other is not self:
                # A loop may have been closed with its tasks unfinished.
                with contextlib.suppress(RuntimeError):
                    other._loop.call_soon_threadsafe(other._wake_tasks)

    async def result(self, call: PendingCall, sleeper: Sleeper) -> Frame | None:
        self._calls[sleeper] = call
        try:
            return await sleeper.until(call.try_result)
        finally:
            del self._calls[sleeper]

    async def in_turn(self, try_submit: _TrySubmit, sleeper: Sleeper) -> PendingCall | None:
        self._queue.append(sleeper)
        try:
            return await sleeper.until(lambda: self._take_turn(try_submit, sleeper))
        finally:
            had_the_turn = self._queue[0] is sleeper
            self._queue.remove(sleeper)
            if had_the_turn and self._queue:
                self._queue[0].wake()

    def _take_turn(self, try_submit: _TrySubmit, sleeper: Sleeper) -> PendingCall | None:
        import asyncio

        if self._queue[0] is not sleeper:
            return None
        try:
            pending = try_submit()
        except HoldLimit:
            # Replies count from their arrival, which may be before their tasks have run.
            if self._at_hold_limit_since is None:
                self._at_hold_limit_since = time.monotonic()
            waited = time.monotonic() - self._at_hold_limit_since
            if waited > _HOLD_PATIENCE_SECONDS:
                raise
            # Releasing a reply does not show on the fd.
            pause = min(waited / 16, 0.02) if waited > 0.001 else 0
            asyncio.get_running_loop().call_later(pause, sleeper.wake)
            return None
        if pending is not None:
            self._at_hold_limit_since = None
        return pending


_readers: "dict[tuple[Caller, asyncio.AbstractEventLoop], _Reader]" = {}


@contextlib.contextmanager
def _reading(caller: Caller) -> Iterator[_Reader]:
    import asyncio

    key = caller, asyncio.get_running_loop()
    if key not in _readers:
        _readers[key] = _Reader(*key)
    reader = _readers[key]
    reader.users += 1
    try:
        yield reader
    finally:
        reader.users -= 1
        reader.tell_other_loops()
        if reader.users == 0:
            _readers.pop(key).watch.close()


# When the time is up, the last try raises the library's own Timeout, which names the cause.


async def submit(
    caller: Caller, argument: Frame | Buffer, options: dict[str, Any], timeout: float | None
) -> PendingCall:
    import asyncio

    await asyncio.sleep(0)
    with _reading(caller) as reader, Sleeper(timeout) as sleeper:
        pending = await reader.in_turn(lambda: caller.try_submit(argument, **options), sleeper)
    return pending or caller.submit(argument, timeout=0, **options)


async def result(pending: PendingCall, timeout: float | None) -> Frame:
    import asyncio

    await asyncio.sleep(0)
    if (reply := pending.try_result()) is not None:
        return reply
    with _reading(pending._caller) as reader, Sleeper(timeout) as sleeper:
        reply = await reader.result(pending, sleeper)
    return reply or pending.result(timeout=0)


async def call(
    caller: Caller, argument: Frame | Buffer, options: dict[str, Any], timeout: float | None
) -> Frame:
    time_left = countdown(timeout)
    with _reading(caller), await submit(caller, argument, options, timeout) as pending:
        return await result(pending, time_left())
