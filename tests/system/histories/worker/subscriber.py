"""A subscriber whose threads check each frame, and then release, hold, forward or lend it."""

import time

import tensorheap as th

from . import contents
from .endpoint import join_options
from .receiver import Receiver
from .waiting import SHORT_TIMEOUT

# A frame goes round a cycle until it has been forwarded this often.
MAX_HOPS = 40


class Subscriber(Receiver):
    def join(self, stream, fence=None, **options):
        """`fence` is for every release. Others: align, heap, policy, depth, hold, group, wait."""
        self._fence, self._is_member = fence, "group" in options
        self._target = self._caller = None
        self._call_options = {}
        if set(stream) & set("*?["):
            return self.worker.client.subscribe(pattern=stream, **join_options(**options))
        return self.worker.client.subscribe(stream, **join_options(**options))

    def forward_to(self, name):
        self._target = self.worker.endpoints[name]

    def lend_to(self, name, options):
        self.lends, self._call_options = True, options
        self._caller = self.worker.endpoints[name]

    def dropped(self):
        return self.handle.dropped

    def waits_for_fences(self):
        """A stage does not: the fence goes on with the frame."""
        return not (self._target or self._caller)

    def took(self, frame, label, seen):
        # The first release has none of these.
        stream, origin = getattr(frame, "stream", None), getattr(frame, "origin", None)
        redelivered = getattr(frame, "redelivered", False)
        epoch = None
        if origin and label.lineage == "own":
            epoch = origin[1]
            if tuple(origin) != (stream, epoch, frame.sequence):
                self.report.fault("a frame has another's origin", f"{label} has {origin}")
        in_order = self._is_in_order(label, frame.sequence, seen.setdefault(stream, {}))
        facts = stream, epoch, redelivered, in_order, time.monotonic()
        self.report("got", self.name, label.publisher, frame.sequence, *facts)

    @staticmethod
    def _is_in_order(label, sequence, seen):
        """`seen` has the last sequence number from each publisher, the present one last."""
        publisher = label.publisher
        in_order = publisher not in seen or (
            sequence > seen[publisher] and (label.shared or publisher == next(reversed(seen)))
        )
        seen[publisher] = sequence
        return in_order

    def dispose(self, frame, label, fence=None, was_held=False):
        key = label.publisher, frame.sequence
        if self._is_member:
            self.report("letting_go", self.name, key, time.monotonic())
        if not was_held:
            if self._caller:
                self._caller.call_with(frame, label, **self._call_options)
            if self._forward(frame, label):
                return
            fence = self._fence
        elif fence:
            self.report("released_with_fence", self.name, frame.id, fence, time.monotonic())
        with self.worker.fences.use(fence) as fd:
            self.report.timed(f"{self.name}.release", 0, frame.release, fence=fd)
        if self._is_member and not self.lends:
            self.report("let_go", self.name, key)

    def _forward(self, frame, label):
        target = self._target
        if not target or target.layout != label.layout or label.hops >= MAX_HOPS:
            return False
        metadata = label._replace(
            publisher=target.name,
            hops=label.hops + 1,
            shared=target.shared,
            lineage=contents.lineage_of(frame),
        ).encode()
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
            self.report("forwarded", self.name, target.name, sequence, sending_at, time.monotonic())
            return True
        return False
