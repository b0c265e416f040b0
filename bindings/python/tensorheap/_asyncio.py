"""The waits of publishers, subscribers and services, as coroutines. They start no thread."""

# asyncio is imported where it is used: whoever awaits has it already, and others should not wait
# for it to load.

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar

from tensorheap._errors import Closed, EndOfStream, Timeout
from tensorheap._native import Caller, Frame, OutgoingFrame, Publisher, Service, Subscriber

T = TypeVar("T")
Receiver: TypeAlias = Subscriber | Service
Endpoint: TypeAlias = Publisher | Receiver | Caller

_LONGEST_FINISH_PAUSE = 0.02

#: What makes waiting tasks look again, and the endpoint that they wait on.
waiting: dict[Callable[[], object], Endpoint] = {}


def wake(endpoint: Endpoint) -> None:
    """The extension calls this, on any thread, after a change that the fd does not show."""
    for look_again, watched in waiting.copy().items():
        if watched is endpoint:
            # A loop may have been closed with its tasks unfinished.
            with contextlib.suppress(RuntimeError):
                look_again()


@contextlib.contextmanager
def watching(endpoint: Endpoint, on_ready: Callable[[], object]) -> Iterator[None]:
    """Has the running loop call `on_ready` whenever `endpoint` may have something new."""
    import asyncio

    loop = asyncio.get_running_loop()

    def look_again() -> None:
        loop.call_soon_threadsafe(on_ready)

    # A loop has one reader for each descriptor, and several tasks may wait on one endpoint.
    fd = os.dup(endpoint.fileno())
    waiting[look_again] = endpoint
    try:
        loop.add_reader(fd, on_ready)
        yield
    finally:
        loop.remove_reader(fd)
        os.close(fd)
        del waiting[look_again]


def countdown(timeout: float | None) -> Callable[[], float | None]:
    """A function that gives what is left of `timeout`."""
    start = time.monotonic()
    return lambda: None if timeout is None else max(timeout - (time.monotonic() - start), 0)


class Sleeper:
    """One task's wait, with its time limit, which runs for as long as a `with` block.

    The limit wakes the task and does not cancel it, so it cannot swallow a real cancellation.
    """

    def __init__(self, timeout: float | None) -> None:
        import asyncio

        self._woken = asyncio.Event()
        self._time_is_up = False
        loop = asyncio.get_running_loop()
        self._timer = None if timeout is None else loop.call_later(timeout, self._expire)

    def __enter__(self) -> "Sleeper":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _expire(self) -> None:
        self._time_is_up = True
        self.wake()

    def wake(self) -> None:
        self._woken.set()

    async def sleep(self) -> bool:
        """Until wake(). False once the time is up."""
        await self._woken.wait()
        self._woken.clear()
        return not self._time_is_up

    async def until(self, attempt: Callable[[], T | None]) -> T | None:
        """The first result of attempt(), or None once the time is up."""
        while (result := attempt()) is None and await self.sleep():
            pass
        return result


async def _until(
    endpoint: Endpoint, attempt: Callable[[], T | None], timeout: float | None
) -> T | None:
    """The first result of attempt(), or None once the time is up. Cancelling it loses nothing."""
    import asyncio

    # A stream that always has a frame ready must not starve other tasks.
    await asyncio.sleep(0)
    if (result := attempt()) is not None:
        return result
    with Sleeper(timeout) as sleeper, watching(endpoint, sleeper.wake):
        return await sleeper.until(attempt)


# When the time is up, the last try raises the library's own Timeout, which names the cause.


async def acquire(publisher: Publisher, timeout: float | None) -> OutgoingFrame:
    return await _until(publisher, publisher.try_acquire, timeout) or publisher.acquire(timeout=0)


async def send(
    publisher: Publisher, array: Any, options: dict[str, Any], timeout: float | None
) -> int:
    with await acquire(publisher, timeout) as frame:
        frame.fill(array)
        return frame.send(**options)


async def finish(publisher: Publisher, timeout: float | None) -> None:
    import asyncio

    # A publisher's fd tells of free frames, and not of a group that is done, so this one polls.
    time_left, pause = countdown(timeout), 0.0
    while True:
        await asyncio.sleep(pause)
        try:
            return publisher.finish(timeout=0)
        except Timeout:
            if (left := time_left()) == 0:
                raise
        pause = min(2 * pause + 0.001, _LONGEST_FINISH_PAUSE, left or _LONGEST_FINISH_PAUSE)


async def receive(receiver: Receiver, timeout: float | None) -> Frame:
    def attempt() -> Frame | None:
        # As the blocking call does, it raises HoldLimit rather than wait for what it cannot take.
        return receiver.receive(timeout=0) if receiver.at_hold_limit else receiver.try_receive()

    return await _until(receiver, attempt, timeout) or receiver.receive(timeout=0)


async def receive_batch(
    receiver: Receiver, most: int, linger: float | None, timeout: float | None
) -> list[Frame]:
    time_left = countdown(timeout)
    batch = [await receive(receiver, timeout)]

    def gather() -> list[Frame] | None:
        """The batch, once no more can join it."""
        while len(batch) < most:
            if (frame := receiver._try_receive_more()) is None:
                return batch if receiver._batch_is_over() else None
            batch.append(frame)
        return batch

    limit = min((each for each in (linger, time_left()) if each is not None), default=None)
    try:
        if not batch[0].redelivered and gather() is None and limit != 0:
            await _until(receiver, gather, limit)
    except Closed:
        pass  # No later receive could give these frames, and a group counts them as done.
    except BaseException:
        receiver._put_back(batch)
        raise
    return batch


async def next_frame(receiver: Receiver) -> Frame:
    try:
        return await receive(receiver, None)
    except EndOfStream:
        raise StopAsyncIteration from None
