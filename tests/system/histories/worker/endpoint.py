"""What a worker's endpoints share: threads that wait for frames in some way."""

import contextlib
import os
import threading
import time

import tensorheap as th

from .waiting import SHORT_TIMEOUT, WAYS


def join_options(align=None, **options):
    return {**options, "needs": th.Needs(stride_alignment=align)} if align else options


class Endpoint:
    verb = ""

    def __init__(self, worker, name, way, threads):
        self.worker, self.report = worker, worker.report
        self.name, self.handle = name, None
        self.way, self.thread_count = WAYS[way], threads
        self.changed = threading.Condition()
        # The first is set before the handle is closed, and the second after.
        self.closed = False
        self.has_closed = threading.Event()
        self.futures = []
        self._started = False
        self._last_error = None
        self._placeholders = []

    @contextlib.contextmanager
    def joining(self):
        """Takes the descriptors for its waits beforehand, so that the library can count them."""
        try:
            for _ in range(self.way.descriptors * self.thread_count):
                self._placeholders.append(os.open(os.devnull, os.O_RDONLY))
            yield
        except Exception:
            self._drop_placeholders()
            raise

    def _drop_placeholders(self):
        while self._placeholders:
            os.close(self._placeholders.pop())

    def start_threads(self):
        if not self._started:
            self._started = True
            self._drop_placeholders()
            self.futures += [self.report.in_thread(self._thread) for _ in range(self.thread_count)]

    def _thread(self):
        try:
            way = self.way(self.report, self.name, self.handle, self.verb)
        except th.Error as error:
            self.failed("fileno", error)
            return
        try:
            self.loop(way)
        finally:
            way.close()

    def loop(self, way):
        raise NotImplementedError

    def failed(self, call, error):
        if self.closed:
            return
        # These last, so each call gives them again.
        lasting = isinstance(error, th.EndOfStream | th.StateLost | th.NoDaemon)
        if not lasting or error.code != self._last_error:
            self.report("failed", self.name, call, error.code, str(error), time.monotonic())
        self._last_error = error.code
        if lasting:
            time.sleep(SHORT_TIMEOUT)

    def stop_threads(self):
        with self.changed:
            self.closed = True
            self.changed.notify_all()
        self._drop_placeholders()

    def close(self, how="close"):
        self.stop_threads()
        self.report.timed(f"{self.name}.{how}", 0, getattr(self.handle, how))
        self.has_closed.set()

    def join_threads(self):
        for future in self.futures:
            future.result()
