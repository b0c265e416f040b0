"""A publisher of a stream that another machine has."""

import contextlib
import threading
import time
from collections import deque
from typing import Any

import zenoh

import tensorheap as th
from tensorheap._extras import layouts
from tensorheap._extras.clock import RemoteClock
from tensorheap._extras.frames import Decoded, Malformed, checking, split, whole
from tensorheap._extras.network import LOOK_SECONDS, Offer, Task, checked_layout, inline
from tensorheap._extras.support import warn

#: How much may wait for a lossless subscriber. Beyond that, the oldest frames are dropped.
_QUEUE_BYTES, _QUEUE_FRAMES = 64 << 20, 256
_RETRY_SECONDS = 0.5
#: For this long after a stream's end, an offer of it may be out of date.
_END_SECONDS = 1.5
_MAX_RETAINED = 8


class Progress:
    """Where a stream's subscribers have got to. It outlasts the bridge at the other end."""

    def __init__(self, resumes: bool) -> None:
        #: They may have had frames from an earlier bridge on this machine.
        self._resumes = resumes
        self._last: int | None = None

    def forget(self) -> None:
        self._resumes, self._last = False, None

    def advance(self, position: int, previous: int | None) -> int:
        """Returns how many frames were missed."""
        last = previous if self._last is None and self._resumes else self._last
        self._last = position
        if last is None:
            return 0
        # Far behind, it is a new publisher's. Just behind, it is a retained frame.
        return position if position < last - _MAX_RETAINED else max(position - last - 1, 0)


class StreamImport(Task):
    def __init__(
        self,
        client: th.Client,
        session: zenoh.Session,
        key: str,
        name: str,
        offer: Offer,
        clock: RemoteClock,
        progress: Progress,
    ) -> None:
        super().__init__()
        self._client, self._session, self._key, self._name = client, session, key, name
        self._clock, self._progress = clock, progress
        self.offer = offer
        self.is_offered = True
        self._arrived: deque[zenoh.ZBytes] = deque()
        self._arrival = threading.Condition()
        self._receiver: zenoh.Subscriber[Any] | None = None
        self._publisher: th.Publisher | None = None
        self._layout = offer.layout
        self._described: object = None
        self._ended_at: float | None = None
        #: The frames that the publisher retains, which the other side sends to each new subscriber.
        self._retained: deque[tuple[th.Origin, int]] = deque(maxlen=_MAX_RETAINED)
        self.start(self._run)

    def _accept(self, sample: zenoh.Sample) -> None:
        payload = sample.payload
        room = max(2, min(_QUEUE_BYTES // max(len(payload), 1), _QUEUE_FRAMES))
        with self._arrival:
            self._arrived.append(payload)
            while len(self._arrived) > room:
                self._arrived.popleft()
            self.heard = time.monotonic()
            self._arrival.notify()

    def _run(self) -> None:
        with contextlib.suppress(zenoh.ZError):
            while not self.stopping.is_set() or self._arrived:
                try:
                    if not self._arrived:
                        self._follow_offer()
                    self._follow_subscribers()
                    with self._arrival:
                        came = self._arrival.wait_for(lambda: self._arrived, LOOK_SECONDS)
                        payload = self._arrived.popleft() if came else None
                    if payload is not None:
                        self._deliver(payload.to_bytes())
                except Malformed as error:
                    warn(f"{self._name!r}: {error}")
                except th.Error as error:
                    self.complain(f"cannot import {self._name!r}", error)
                    self.stopping.wait(_RETRY_SECONDS)
            if self._receiver is not None:
                self._receiver.undeclare()
        if self._publisher is not None:
            self._publisher.close()

    def _publish(self, layout: th.Layout) -> th.Publisher:
        if self._publisher is not None:
            self._publisher.close()
        self._publisher, self._ended_at, self._described = None, None, None
        self._retained.clear()
        self._publisher = self._client.publish(
            self._name,
            layout,
            hold=1,
            shared=self.offer.shared,
            retain=self.offer.retain,
            wait="sleep",
        )
        self._layout = layout
        return self._publisher

    def _follow_offer(self) -> None:
        """While frames come, they say what the layout is."""
        if self.stopping.is_set() or not self.is_offered:
            return
        if self._ended_at is not None:
            if not self.offer.finished and time.monotonic() - self._ended_at > _END_SECONDS:
                self._publish(self.offer.layout)
        elif self._publisher is None or (
            self._receiver is None and self._differs(self.offer.layout)
        ):
            self._publish(self.offer.layout)

    def _differs(self, layout: th.Layout) -> bool:
        return layouts.packed(layout) != layouts.packed(self._layout)

    def _follow_subscribers(self) -> None:
        if self._publisher is None or self._ended_at is not None:
            return
        if self._publisher.subscribers == 0:
            self._progress.forget()
            if self._receiver is not None:
                self._receiver.undeclare()
                self._receiver = None
        elif self._receiver is None:
            self._receiver = self._session.declare_subscriber(self._key, inline(self._accept))

    def _deliver(self, data: bytes) -> None:
        header, contents = split(data)
        if "end" in header:
            if self._publisher is not None and self._ended_at is None:
                self._publisher.finish()
                self._ended_at = time.monotonic()
            self._progress.forget()
            return
        frame = Decoded.of(header, contents)
        with checking("a frame's header"):
            position, described = whole(header["position"]), header["layout"]
            previous = None if header["previous"] is None else whole(header["previous"])
        publisher = self._publisher
        if publisher is None or self._ended_at is not None or described != self._described:
            layout = checked_layout(described)
            if publisher is None or self._ended_at is not None or self._differs(layout):
                publisher = self._publish(layout)
            self._described = described
        if self.offer.retain:
            if (frame.origin, frame.timestamp) in self._retained:
                return
            self._retained.append((frame.origin, frame.timestamp))
        while True:
            with contextlib.suppress(th.Timeout):
                outgoing = publisher.acquire(timeout=LOOK_SECONDS)
                break
            if self.stopping.is_set():
                self._arrived.clear()
                return
        with outgoing:
            frame.fill(outgoing)
            if missed := self._progress.advance(position, previous):
                publisher.count_skipped(min(missed, 2**32), as_dropped=True)
            outgoing.send(**frame.options(self._clock.shift, outgoing.size))
