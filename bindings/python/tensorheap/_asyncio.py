"""The waits of publishers and subscribers, as coroutines. They start no thread."""

import os
from collections.abc import Callable
from typing import TypeVar

from tensorheap._errors import EndOfStream
from tensorheap._native import Frame, OutgoingFrame, Publisher, Subscriber

T = TypeVar("T")


async def _until(
    endpoint: Publisher | Subscriber, attempt: Callable[[], T | None], timeout: float | None
) -> T | None:
    """The first result of attempt(), or None once the time is up. Cancelling it loses nothing."""
    # Whoever awaits this has it already, and others should not wait for it to load.
    import asyncio

    # A stream that always has a frame ready must not starve other tasks.
    await asyncio.sleep(0)
    if (result := attempt()) is not None:
        return result
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    # A loop has one reader for each descriptor, and several tasks may wait on one endpoint.
    fd = os.dup(endpoint.fileno())
    try:
        loop.add_reader(fd, ready.set)
        async with asyncio.timeout(timeout):
            while (result := attempt()) is None:
                await ready.wait()
                ready.clear()
        return result
    except TimeoutError:
        return None
    finally:
        loop.remove_reader(fd)
        os.close(fd)


# When the time is up, the last try raises the library's own Timeout, which names the cause.


async def acquire(publisher: Publisher, timeout: float | None) -> OutgoingFrame:
    return await _until(publisher, publisher.try_acquire, timeout) or publisher.acquire(timeout=0)


async def receive(subscriber: Subscriber, timeout: float | None) -> Frame:
    def attempt() -> Frame | None:
        # As the blocking call does, it raises HoldLimit rather than wait for what it cannot take.
        return (
            subscriber.receive(timeout=0) if subscriber.at_hold_limit else subscriber.try_receive()
        )

    frame = await _until(subscriber, attempt, timeout)
    return frame or subscriber.receive(timeout=0)


async def next_frame(subscriber: Subscriber) -> Frame:
    try:
        return await receive(subscriber, None)
    except EndOfStream:
        raise StopAsyncIteration from None
