"""A worker of a service that another machine has."""

import contextlib
import queue
import threading

import zenoh

import tensorheap as th
from tensorheap._extras import layouts
from tensorheap._extras.clock import RemoteClock
from tensorheap._extras.frames import Decoded, shifted, split, with_layout
from tensorheap._extras.network import (
    LOOK_SECONDS,
    MAX_FRAME_BYTES,
    Offer,
    Task,
    checked_layout,
    inline,
)

#: Zenoh needs one. The caller has its own, and a lost link ends a call much sooner.
_CALL_SECONDS = 3600


class ServiceImport(Task):
    def __init__(
        self,
        client: th.Client,
        session: zenoh.Session,
        key: str,
        name: str,
        offer: Offer,
        clock: RemoteClock,
    ) -> None:
        super().__init__()
        self._session, self._key, self._clock, self.offer = session, key, clock, offer
        self._service = client.serve(name, offer.layout, hold=offer.room, wait="sleep")
        #: It ends once its calls have, to be started afresh for an offer that has changed.
        self.draining = False
        self._last_one_out = threading.Barrier(offer.room, self._service.close)
        self.start(self._run, offer.room)

    def _run(self) -> None:
        while not self.stopping.is_set() and not self.draining:
            try:
                request = self._service.receive(timeout=2 * LOOK_SECONDS)
            except (th.Timeout, th.Closed):
                continue
            except th.Error as error:
                self.complain(f"cannot import {self._service.name!r}", error)
                self.stopping.wait(LOOK_SECONDS)
                continue
            with contextlib.suppress(th.Closed), request:
                try:
                    self._answer(request)
                except (th.Error, zenoh.ZError) as error:
                    request.fail(str(error))
        # What is still queued then goes to other workers.
        self._last_one_out.wait()

    def _answer(self, request: th.Request) -> None:
        if request.size > MAX_FRAME_BYTES:
            raise th.TooLarge(f"a bridge carries at most {MAX_FRAME_BYTES} bytes a request")
        shift = self._clock.shift
        there = shifted(request.timestamp, -shift)
        answer = self._ask(with_layout(request, request.layout, timestamp=there))
        if answer is None:
            # Or it would fail every call at once, and so be the worker that is always free.
            self.stopping.set()
            raise th.RequestFailed("the link to the machine that had the request was lost")
        if answer.ok is None:
            raise th.RequestFailed(
                bytes(answer.err.payload if answer.err else b"")[:1000].decode(errors="replace")
            )
        header, contents = split(answer.ok.payload.to_bytes())
        if layouts.packed(checked_layout(header.get("layout"))) != layouts.packed(
            self._service.reply_layout
        ):
            raise th.LayoutMismatch("the other machine's workers have changed their reply's layout")
        reply = Decoded.of(header, contents)
        with request.acquire_reply() as frame:
            reply.fill(frame)
            options = reply.options(shift, frame.size)
            del options["origin"]
            frame.send(**options)

    def _ask(self, data: bytes) -> zenoh.Reply | None:
        answers: queue.SimpleQueue[zenoh.Reply | None] = queue.SimpleQueue()
        self._session.get(
            self._key,
            inline(answers.put, lambda: answers.put(None)),
            payload=data,
            timeout=_CALL_SECONDS,
            consolidation=zenoh.ConsolidationMode.NONE,
            congestion_control=zenoh.CongestionControl.BLOCK,
        )
        while not self.stopping.is_set():
            with contextlib.suppress(queue.Empty):
                return answers.get(timeout=LOOK_SECONDS)
        return None
