"""A caller whose threads make as many calls as they are told to, and check each reply."""

import asyncio
import contextlib
import itertools
import math
import time
from collections import deque
from dataclasses import dataclass

import tensorheap as th

from . import contents
from .endpoint import Endpoint, join_options


@dataclass
class Call:
    name: str
    timeout: float | None
    argument: object
    options: dict
    # That the reply must have, if the caller can know it.
    origin: tuple | None = None
    pending: object = None


class Caller(Endpoint):
    verb = "call"

    def __init__(self, worker, name, service, way="block", threads=1, align=None, **options):
        """`align` is that of the buffers that it lends. Other options: in_flight and wait."""
        super().__init__(worker, name, way, threads)
        self._needs = join_options(align)
        self._in_flight = options.get("in_flight", 4)
        self._orders = deque()
        self._numbers = itertools.count()
        # The last one is used first, so that calls one by one keep to one buffer.
        self._buffers = []
        with self.joining():
            self.handle = worker.client.caller(service, **options)

    def order(self, count, options):
        with self.changed:
            self._orders.extend([options] * count)
            self.changed.notify_all()
        self.start_threads()

    def loop(self, way):
        loop = getattr(way, "loop", None)
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.closed or self._orders)
                if self.closed:
                    return
                orders = [self._orders.popleft()]
                # Threads that each kept some places and waited for more could wait for ever.
                most = min(orders[0].get("submit", 1), self._in_flight // self.thread_count)
                while self._orders and len(orders) < most:
                    orders.append(self._orders.popleft())
            calls = [call for order in orders if (call := self._prepare(**order))]
            if loop:
                loop.run_until_complete(self._await_all(calls, "submit" in orders[0]))
            elif "submit" in orders[0] or way.uses_try:
                self._submit_all(calls, way)
            elif calls:
                self._conclude(calls[0], self._call)
            time.sleep(orders[0].get("pace_ms", 0) / 1000)

    def call_with(self, frame, label, fate="reply", timeout_ms=None):
        """In the thread of the subscriber that has the frame."""
        if not self.closed:
            call = self._begin(
                frame, label._replace(lineage=contents.lineage_of(frame)), fate, timeout_ms
            )
            call.origin = frame.origin
            self._conclude(call, self._call)
            if frame.closed:
                self.report.fault("a call takes its frame from the caller", call.name)

    def _prepare(self, fate="reply", timeout_ms=None, fence=None, made_up=0, **_):
        key = f"{self.name}/b{next(self._numbers)}"
        try:
            buffer = self._take_buffer()
        except th.Error as error:
            self.report("call_not_made", self.name, error.code, str(error))
            return None
        contents.fill(buffer, key)
        call = self._begin(buffer, contents.Label(self.name, key, fence), fate, timeout_ms)
        if fence:
            call.options["fence"] = self.worker.fences.named(fence)
        if made_up:
            call.origin = call.options["origin"] = contents.made_up_origin(key)
        return call

    def _take_buffer(self):
        with contextlib.suppress(IndexError):
            return self._buffers.pop()
        return self.worker.client.allocate(contents.LAYOUT, **self._needs)

    def _begin(self, argument, label, fate, timeout_ms):
        name = f"{self.name}/{next(self._numbers)}"
        metadata = label._replace(call=name, fate=fate).encode()
        lends_frame = isinstance(argument, th.Frame)
        self.report(
            "calling", self.name, name, fate, bool(timeout_ms), lends_frame, time.monotonic()
        )
        return Call(name, timeout_ms and timeout_ms / 1000, argument, {"metadata": metadata})

    def _timed(self, call, method, *arguments, **options):
        what = f"{self.name}.{method.__name__}"
        return self.report.timed(
            what, call.timeout, method, *arguments, timeout=call.timeout, **options
        )

    def _call(self, call):
        return self._timed(call, self.handle.call, call.argument, **call.options)

    def _submit_all(self, calls, way):
        for call in calls:
            try:
                call.pending = self._timed(call, self.handle.submit, call.argument, **call.options)
            except th.Error as error:
                self._ended(call, error.code, str(error))
        # The last first, so that replies wait to be asked for.
        for call in reversed(calls):
            if call.pending is not None:
                self._conclude(call, lambda call: self._result(call, way))

    def _result(self, call, way):
        if not way.uses_try:
            return self._timed(call, call.pending.result)
        end = time.monotonic() + (call.timeout or math.inf)
        while time.monotonic() < end and not self.closed:
            if not way.uses_fd:
                if reply := self.report.timed(
                    f"{self.name}.try_result", 0, call.pending.try_result
                ):
                    return reply
                time.sleep(0.001)
            elif call.pending.done():
                way.count_spurious(False)
                return self.report.timed(f"{self.name}.result", 0, call.pending.result)
            elif way.wait():
                self.report.timed(f"{self.name}.poll", 0, self.handle.poll)
                way.found_nothing()
        if way.uses_fd:
            way.count_spurious(False)
        return call.pending.result(timeout=0)

    async def _await_all(self, calls, submits):
        async def conclude(call):
            options = {"timeout": call.timeout, **call.options}
            try:
                if submits:
                    with await self.handle.submit_async(call.argument, **options) as pending:
                        reply = await (
                            pending.result_async(timeout=call.timeout) if call.timeout else pending
                        )
                else:
                    reply = await self.handle.call_async(call.argument, **options)
            except th.Error as error:
                self._ended(call, error.code, str(error))
            else:
                self._conclude(call, lambda _: reply)

        await asyncio.gather(*map(conclude, calls))

    def _conclude(self, call, wait):
        try:
            with wait(call) as reply:
                server = self._check(call, reply)
        except th.Error as error:
            self._ended(call, error.code, str(error))
        else:
            self._ended(call, "reply", server)

    def _check(self, call, reply):
        label = contents.Label.decode(reply.metadata)
        what = f"{call.name} got {label}"
        if label.key != f"re:{call.name}":
            self.report.fault("a call gets another's reply", what)
        if not contents.is_intact(reply, label.key, label.layout):
            self.report.fault("a reply is torn", what)
        origins = reply.origin, call.origin or reply.origin
        if any(contents.digest(origin) != label.lineage for origin in origins):
            self.report.fault("a reply lacks its request's origin", f"{what} with {origins}")
        return label.publisher

    def _ended(self, call, outcome, detail):
        # Dropping it gives the call up.
        call.pending = None
        if not isinstance(call.argument, th.Frame):
            if outcome in ("reply", "request_failed"):
                self._buffers.append(call.argument)
            else:
                # A worker may still read it, so the next allocation must not be given it.
                call.argument.release()
        self.report("call_ended", self.name, call.name, outcome, detail, time.monotonic())

    def join_threads(self):
        super().join_threads()
        while self._buffers:
            self._buffers.pop().release()
