"""A publisher whose threads send as many frames as they are told to."""

import itertools
import time
from collections import deque

import tensorheap as th

from . import contents
from .endpoint import Endpoint, join_options


class Publisher(Endpoint):
    verb = "acquire"

    def __init__(
        self, worker, name, stream, way="block", threads=1, pool=0, forward_only=0, **options
    ):
        """`pool` is the size of a driver's pool. Other options: align, heap, hold and wait."""
        options = join_options(**options)
        super().__init__(worker, name, way, threads)
        with self.joining(), worker.buffers.driver_pool(stream, pool, options) as buffers:
            self.handle = worker.client.publish(
                stream, contents.LAYOUT, forward_only=bool(forward_only), pool=buffers, **options
            )
        self._to_acquire = 0
        # The (fence, pace_ms) of each frame that is to be sent.
        self._to_send = deque()
        self._ahead = False
        self._numbers = itertools.count()

    def acquire_ahead(self):
        with self.changed:
            self._to_acquire += 1
            self._ahead = True
            self.changed.notify_all()
        self.start_threads()

    def send(self, count, fence, pace_ms):
        with self.changed:
            self._to_acquire += count - self._ahead
            self._ahead = False
            self._to_send.extend([(fence, pace_ms)] * count)
            self.changed.notify_all()
        self.start_threads()

    def loop(self, way):
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.closed or self._to_acquire)
                self._to_acquire -= 1
            acquiring_at = time.monotonic()
            if not (frame := self._acquire(way)):
                return
            with frame:
                self._fill_and_send(frame, acquiring_at)

    def _acquire(self, way):
        told = False
        while not self.closed:
            try:
                if frame := way.next():
                    return frame
            except th.Timeout as error:
                if not told:
                    self.report("timed_out", self.name, str(error))
                told = True
            except th.Error as error:
                self.failed("acquire", error)
        return None

    def _fill_and_send(self, frame, acquiring_at):
        acquired_at, buffer = time.monotonic(), frame.id
        origin = f"{self.name}/{next(self._numbers)}"
        try:
            contents.fill(frame, origin)
            with self.changed:
                self.changed.wait_for(lambda: self.closed or self._to_send)
                if self.closed:
                    return
                fence_name, pace_ms = self._to_send.popleft()
            metadata = contents.Label(self.name, origin, fence_name, 0).encode()
            with self.worker.fences.use(fence_name) as fence:
                sending_at = time.monotonic()
                sequence = self.report.timed(
                    f"{self.name}.send", 0, frame.send, metadata=metadata, fence=fence
                )
        except th.Error as error:
            self.failed("send", error)
            return
        self.report("sent", self.name, sequence, buffer, acquiring_at, acquired_at, sending_at)
        if pace_ms:
            time.sleep(pace_ms / 1000)

    def await_subscribers(self, count):
        def wait():
            try:
                self.handle.wait_for_subscribers(count)
            except th.Error as error:
                self.failed("wait_for_subscribers", error)
            else:
                self.report("saw_subscribers", self.name, count)

        self.futures.append(self.report.in_thread(wait))

    def finish(self):
        self.close("finish")

    def close(self, how="close"):
        super().close(how)
        # A thread that still wrote to its frame could tear one of the next publisher's.
        self.join_threads()
