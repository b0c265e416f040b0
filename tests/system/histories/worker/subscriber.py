"""A subscriber whose threads check each frame, and then release, hold or forward it."""

import time

import tensorheap as th

from . import contents
from .endpoint import Endpoint, join_options
from .waiting import SHORT_TIMEOUT

# A frame goes round a cycle until it has been forwarded this often.
MAX_HOPS = 40


class Subscriber(Endpoint):
    verb = "receive"

    def __init__(
        self,
        worker,
        name,
        stream,
        way="block",
        threads=1,
        paused=0,
        holding=0,
        fence=None,
        **options,
    ):
        """`fence` is for every release. Others: align, heap, policy, depth, hold and wait."""
        super().__init__(worker, name, way, threads)
        with self.joining():
            self.handle = worker.client.subscribe(stream, **join_options(**options))
        self._hold, self._fence = options.get("hold", 2), fence
        self._paused, self._holding = paused, holding
        self._held = []
        self._target = None
        if not paused:
            self.start_threads()

    def pause(self):
        self._paused = True

    def resume(self):
        with self.changed:
            self._paused = False
            self.changed.notify_all()
        self.start_threads()

    def start_holding(self):
        self._holding = True

    def stop_holding(self, fence=None):
        with self.changed:
            self._holding = False
        while self._held:
            frame, label = self._held[-1]
            self._check(frame, label, "a frame changes while it is held")
            if fence:
                self.report("released_with_fence", self.name, frame.id, fence, time.monotonic())
            self._release(frame, fence)
            self._held.pop()

    def forward_to(self, name):
        self._target = self.worker.endpoints[name]

    def dropped(self):
        return self.handle.dropped

    def loop(self, way):
        # The last sequence number that this thread had from each publisher, the present one last.
        seen = {}
        told_of_limit = False
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.closed or not self._paused)
            if self.closed:
                return
            held = len(self._held)
            try:
                frame = way.next()
            except th.Timeout:
                continue
            except th.HoldLimit as error:
                if held < self._hold and self.thread_count == 1:
                    self.failed("receive", error)
                if way.uses_try and not told_of_limit:
                    self.report("hold_limit", self.name)
                told_of_limit = True
                if not way.uses_fd:
                    time.sleep(0.005)
                continue
            except th.Error as error:
                self.failed("receive", error)
                continue
            if frame:
                told_of_limit = False
                self._handle(frame, seen)

    def _handle(self, frame, seen):
        label = contents.Label.decode(frame.metadata)
        self._check_order(label.publisher, frame.sequence, seen)
        self.report("got", self.name, label.publisher, frame.sequence)
        # A stage does not wait for a fence, which goes on with the frame.
        while not self._check(frame, label, "a frame is torn") and not self._target:
            if self.closed:
                break
        with self.changed:
            if self._holding:
                self._held.append((frame, label))
                return
        if not (self._target and label.hops < MAX_HOPS and self._forward(frame, label)):
            self._release(frame, self._fence)

    def _check_order(self, publisher, sequence, seen):
        if publisher in seen and (publisher != next(reversed(seen)) or sequence <= seen[publisher]):
            detail = f"{self.name} got {sequence} of {publisher} after {seen}"
            self.report.fault("frames are out of order", detail)
        seen[publisher] = sequence

    def _check(self, frame, label, kind):
        """False if its fence has yet to signal."""
        what = f"frame {frame.sequence} of {label.publisher}, read by {self.name}"
        timeout = 0 if self._target else SHORT_TIMEOUT
        try:
            intact = contents.is_intact(frame, label.origin, timeout=timeout)
        except th.Timeout:
            return False
        if not intact:
            self.report.fault(kind, what)
        if self.worker.fences.is_pending(label.fence):
            self.report.fault("a frame can be read before its fence signals", what)
        return True

    def _release(self, frame, fence_name):
        with self.worker.fences.use(fence_name) as fence:
            self.report.timed(f"{self.name}.release", 0, frame.release, fence=fence)

    def _forward(self, frame, label):
        target = self._target
        metadata = label._replace(publisher=target.name, hops=label.hops + 1).encode()
        timeout = None if self.way.timeout is None and not self.way.uses_try else SHORT_TIMEOUT
        what, forward = f"{target.name}.forward", target.handle.forward
        while not (self.closed or target.closed):
            sending_at = time.monotonic()
            try:
                sequence = self.report.timed(
                    what, timeout, forward, frame, metadata=metadata, timeout=timeout
                )
            except th.Timeout:
                continue
            except th.Error as error:
                if not (self.closed or target.closed):
                    self.report("forward_failed", self.name, target.name, error.code, str(error))
                return False
            self.report("forwarded", self.name, target.name, sequence, sending_at)
            return True
        return False
