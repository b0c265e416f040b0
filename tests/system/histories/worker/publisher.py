"""A publisher whose threads send as many frames as they are told to."""

import contextlib
import itertools
import time
from collections import deque

import tensorheap as th

from . import contents
from .endpoint import Endpoint, join_options
from .waiting import SHORT_TIMEOUT


class Publisher(Endpoint):
    verb = "acquire"

    def __init__(
        self,
        worker,
        name,
        stream,
        way="block",
        threads=1,
        pool=0,
        forward_only=0,
        layout="plain",
        copies=0,
        lends=0,
        **options,
    ):
        """`pool` is the size of a driver's pool, and `copies` has it use send(array). With
        `lends`, it has that many buffers of its own, and copies only if it cannot lend one.

        Other options: align, heap, hold, retain, shared and wait.
        """
        options = join_options(**options)
        self.layout, self.shared, self._copies = layout, options.get("shared", 0), copies
        if self.shared:
            options["shared"] = True
        super().__init__(worker, name, way, threads)
        # The publishers of a shared stream run side by side, so each has a driver of its own.
        driver = name if self.shared else stream
        with self.joining(), worker.buffers.driver_pool(driver, pool, layout, options) as buffers:
            self.handle = worker.client.publish(
                stream,
                contents.layout_of(layout),
                forward_only=bool(forward_only),
                pool=buffers,
                **options,
            )
        self._own = []
        with contextlib.suppress(th.Error):
            while len(self._own) < lends and layout == "plain":
                self._own.append(worker.client.allocate(contents.LAYOUT))
        self._to_acquire = 0
        # The (fence, pace_ms, cause) of each frame that is to be sent.
        self._to_send = deque()
        self._ahead = self._abandoned = False
        self._numbers = itertools.count()

    def acquire_ahead(self):
        with self.changed:
            self._to_acquire += 1
            self._ahead = True
            self.changed.notify_all()
        self.start_threads()

    def send(self, count, fence, pace_ms, cause):
        with self.changed:
            self._to_acquire += count - self._ahead
            self._ahead = False
            self._to_send.extend([(fence, pace_ms, cause)] * count)
            self.changed.notify_all()
        self.start_threads()

    def loop(self, way):
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.closed or self._to_acquire)
                self._to_acquire -= 1
            if self.closed:
                return
            if self._copies:
                self._copy_and_send()
                continue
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
        key = f"{self.name}/{next(self._numbers)}"
        try:
            contents.fill(frame, key, self.layout)
            with self.changed:
                self.changed.wait_for(lambda: self.closed or self._to_send)
                if self.closed:
                    return
                fence, pace_ms, cause = self._to_send.popleft()
            with self._send_options(key, fence, cause) as options:
                sending_at = time.monotonic()
                sequence = self.report.timed(f"{self.name}.send", 0, frame.send, **options)
        except th.Error as error:
            self.failed("send", error)
            return
        self._sent(sequence, buffer, (acquiring_at, acquired_at, sending_at), pace_ms)

    def _copy_and_send(self):
        key = f"{self.name}/{next(self._numbers)}"
        message = contents.message(self.layout, key)
        with self.changed:
            _, pace_ms, cause = self._to_send.popleft()
        # What it borrows for the call is wanted back, so it cannot wait for ever.
        timeout = SHORT_TIMEOUT if cause else self.way.timeout
        what, send = f"{self.name}.send", self.handle.send
        while not self.closed:
            began = time.monotonic()
            try:
                with self._send_options(key, None, cause) as options:
                    sequence = self._lend(key, timeout, options)
                    if sequence is None:
                        sequence = self.report.timed(
                            what, timeout, send, message, timeout=timeout, **options
                        )
            except th.Timeout:
                time.sleep(0.001)
            except th.Error as error:
                self.failed("send", error)
            else:
                self._sent(sequence, None, (began, began, began), pace_ms)
                return

    def _lend(self, key, timeout, options):
        """None unless a buffer of its own is back, and suits the subscribers."""
        try:
            buffer = self._own.pop(0)
        except IndexError:
            return None
        try:
            try:
                self.report.timed(
                    f"{self.name}.take_back", 0, self.handle.take_back, buffer, timeout=0
                )
            except (th.Timeout, th.Busy):
                return None
            contents.fill(buffer, key)
            with contextlib.suppress(th.Conflict):
                lend = self.handle.lend
                return self.report.timed(
                    f"{self.name}.lend", timeout, lend, buffer, timeout=timeout, **options
                )
        finally:
            self._own.append(buffer)

    @contextlib.contextmanager
    def _send_options(self, key, fence_name, cause):
        """`cause` is "made_up", or a subscriber whose newest held frame is the cause."""
        label = contents.Label(self.name, key, fence_name, layout=self.layout, shared=self.shared)
        options = {}
        with contextlib.ExitStack() as stack:
            if cause == "made_up":
                options = {"origin": contents.made_up_origin(key), "timestamp": 12345}
                label = label._replace(lineage=contents.digest(*options.values()))
            elif cause and (frame := stack.enter_context(self.worker.endpoints[cause].borrow())):
                options = {"cause": frame}
                label = label._replace(lineage=contents.lineage_of(frame))
            if fence_name:
                options["fence"] = stack.enter_context(self.worker.fences.use(fence_name))
            yield {**options, "metadata": label.encode()}

    def _sent(self, sequence, buffer, times, pace_ms):
        self.report("sent", self.name, sequence, buffer, *times, time.monotonic())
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

    def attend(self):
        """A wait that comes to nothing, in which it can pass on what a dead member had."""
        with contextlib.suppress(th.Timeout, th.StateLost, th.NoDaemon):
            self.handle.wait_for_subscribers(1000, timeout=0.002)

    def finish(self):
        self.close("finish")

    def drain(self):
        """Finishes once the lossless groups are done."""
        timeout = self.way.timeout or 60

        def drain():
            while not self._abandoned:
                try:
                    self.report.timed(
                        f"{self.name}.finish", timeout, self.handle.finish, timeout=timeout
                    )
                except th.Timeout:
                    continue
                except th.Error as error:
                    if not self._abandoned:
                        self.report.fault(f"finish fails ({error.code})", f"{self.name}: {error}")
                if not self._abandoned:
                    self.report("drained", self.name, time.monotonic())
                return

        self.stop_threads()
        self.futures.append(self.report.in_thread(drain))

    def close(self, how="close"):
        self._abandoned = True
        super().close(how)
        # A thread that still wrote to its frame could tear one of the next publisher's.
        self.join_threads()
        while self._own:
            self._own.pop().release()
