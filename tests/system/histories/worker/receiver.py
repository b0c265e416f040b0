"""What subscribers and a service's workers share: threads that receive, check and hold frames."""

import contextlib
import threading
import time

import tensorheap as th

from . import contents
from .endpoint import Endpoint
from .waiting import SHORT_TIMEOUT, WAYS_FOR_BATCHES


class Receiver(Endpoint):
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
        batch=0,
        linger_ms=0,
        work_ms=0,
        **options,
    ):
        """`batch` has it use receive_batch(), and `work_ms` is its time over each frame."""
        super().__init__(worker, name, way, threads)
        self._hold = options.get("hold", 2)
        self._batch = batch if way in WAYS_FOR_BATCHES else 0
        self._linger, self._work = linger_ms / 1000, work_ms / 1000
        self._paused, self._holding = paused, holding
        self._held = []
        self._borrowing = threading.Lock()
        self._ended_at = 0
        # Frames that it has released may still be with a service's workers.
        self.lends = False
        with self.joining():
            self.handle = self.join(stream, **options)
        if not paused:
            self.start_threads()

    def join(self, stream, **options):
        raise NotImplementedError

    def took(self, frame, label, seen):
        """Checks and reports its arrival. `seen` is for this thread's own notes."""
        raise NotImplementedError

    def dispose(self, frame, label, fence=None, was_held=False):
        raise NotImplementedError

    def waits_for_fences(self):
        return True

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
            with self._borrowing:
                frame, label = self._held[-1]
                self.check(frame, label, "a frame changes while it is held")
                self.dispose(frame, label, fence, was_held=True)
                self._held.pop()

    @contextlib.contextmanager
    def borrow(self):
        """The newest frame that it holds, or None."""
        with self._borrowing:
            yield self._held[-1][0] if self._held else None

    def ended_at(self):
        """When it last heard that the stream has ended."""
        return self._ended_at

    def loop(self, way):
        seen = {}
        told_of_limit = False
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.closed or not self._paused)
            if self.closed:
                return
            held = len(self._held)
            try:
                frames = self._next_batch(way) if self._batch else [way.next()]
            except th.Timeout:
                continue
            except th.HoldLimit as error:
                if held < self._hold and self.thread_count == 1 and not self.lends:
                    self.failed("receive", error)
                if way.uses_try and not told_of_limit:
                    self.report("hold_limit", self.name)
                told_of_limit = True
                if not way.uses_fd:
                    time.sleep(0.005)
                continue
            except th.Error as error:
                if isinstance(error, th.EndOfStream):
                    self._ended_at = time.monotonic()
                self.failed("receive", error)
                continue
            if frames and frames[0]:
                told_of_limit = False
                self._handle(frames, seen)

    def _next_batch(self, way):
        frames = way.next_batch(self._batch, self._linger)
        with self._borrowing:
            room = min(self._batch, self._hold - len(self._held))
        if not 1 <= len(frames) <= room:
            self.report.fault("a batch has the wrong size", f"{self.name} got {len(frames)}")
        if len(frames) > 1 and any(frame.redelivered for frame in frames):
            self.report.fault("a redelivered frame does not come alone", self.name)
        return frames

    def _handle(self, frames, seen):
        labelled = [(frame, contents.Label.decode(frame.metadata)) for frame in frames]
        for frame, label in labelled:
            if label.lineage not in ("own", contents.lineage_of(frame)):
                self.report.fault("a frame loses its origin or timestamp", f"{self.name}: {label}")
            self.took(frame, label, seen)
        for frame, label in labelled:
            if self._work:
                time.sleep(self._work)
            while not self.check(frame, label, "a frame is torn") and self.waits_for_fences():
                if self.closed:
                    break
            with self.changed:
                if self._holding:
                    self._held.append((frame, label))
                    continue
            self.dispose(frame, label)

    def check(self, frame, label, kind):
        """False if its fence has yet to signal."""
        what = f"frame {frame.sequence} of {label.publisher}, read by {self.name}"
        timeout = SHORT_TIMEOUT if self.waits_for_fences() else 0
        try:
            intact = contents.is_intact(frame, label.key, label.layout, timeout=timeout)
        except th.Timeout:
            return False
        if not intact and self.may_rely_on_contents():
            self.report.fault(kind, what)
        if self.worker.fences.is_pending(label.fence):
            self.report.fault("a frame can be read before its fence signals", what)
        return True

    def may_rely_on_contents(self):
        return True
