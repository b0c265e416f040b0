"""Calls of a service, as coroutines. Any number of tasks share one reader of the caller's fd."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from tensorheap._asyncio import countdown, watching
from tensorheap._errors import Error, HoldLimit
from tensorheap._native import Buffer, Caller, Frame, PendingCall

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

#: How long other tasks get to release a reply, before the caller's limit on those is an error.
_HOLD_PATIENCE_SECONDS = 5.0


class _Reader:
    """Wakes those of one loop's tasks whose calls have ended, and the next that wants a place."""

    def __init__(self, caller: Caller) -> None:
        import asyncio

        self._caller = caller
        #: The call that each waits for, or None for a place.
        self._sleepers: dict[asyncio.Event, PendingCall | None] = {}
        #: Tasks that want a place take turns, so that a reply wakes one of them and not all.
        self._queue = asyncio.Lock()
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
            ready = list(self._sleepers)
        else:
            # Replies first, since those that are not taken count against the places.
            ready = [event for event, call in self._sleepers.items() if call and call._ended()]
            ready += [event for event, call in self._sleepers.items() if call is None]
        for event in ready:
            event.set()

    async def until(self, attempt: Callable[[], T | None], call: PendingCall | None) -> T:
        import asyncio

        ready = asyncio.Event()
        self._sleepers[ready] = call
        try:
            while (outcome := attempt()) is None:
                await ready.wait()
                ready.clear()
            return outcome
        finally:
            del self._sleepers[ready]

    async def in_turn(self, try_submit: Callable[[], PendingCall | None]) -> PendingCall:
        import asyncio

        async with self._queue:
            while True:
                try:
                    pending = await self.until(try_submit, None)
                except HoldLimit:
                    # Replies count from their arrival, which may be before their tasks have run.
                    if self._at_hold_limit_since is None:
                        self._at_hold_limit_since = time.monotonic()
                    waited = time.monotonic() - self._at_hold_limit_since
                    if waited > _HOLD_PATIENCE_SECONDS:
                        raise
                    await asyncio.sleep(min(waited / 16, 0.02) if waited > 0.001 else 0)
                else:
                    self._at_hold_limit_since = None
                    return pending


_readers: "dict[tuple[Caller, asyncio.AbstractEventLoop], _Reader]" = {}


@contextlib.contextmanager
def _reading(caller: Caller) -> Iterator[_Reader]:
    import asyncio

    key = caller, asyncio.get_running_loop()
    if key not in _readers:
        _readers[key] = _Reader(caller)
    reader = _readers[key]
    reader.users += 1
    try:
        yield reader
    finally:
        reader.users -= 1
        if reader.users == 0:
            _readers.pop(key).watch.close()


# When the time is up, the last try raises the library's own Timeout, which names the cause.


async def submit(
    caller: Caller, argument: Frame | Buffer, options: dict[str, Any], timeout: float | None
) -> PendingCall:
    import asyncio

    await asyncio.sleep(0)
    with _reading(caller) as reader, contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            return await reader.in_turn(lambda: caller.try_submit(argument, **options))
    return caller.submit(argument, timeout=0, **options)


async def result(pending: PendingCall, timeout: float | None) -> Frame:
    import asyncio

    await asyncio.sleep(0)
    if (reply := pending.try_result()) is not None:
        return reply
    with _reading(pending._caller) as reader, contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            return await reader.until(pending.try_result, pending)
    return pending.result(timeout=0)


async def call(
    caller: Caller, argument: Frame | Buffer, options: dict[str, Any], timeout: float | None
) -> Frame:
    time_left = countdown(timeout)
    with _reading(caller), await submit(caller, argument, options, timeout) as pending:
        return await result(pending, time_left())
