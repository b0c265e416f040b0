"""A worker's line to the process that runs the history, and the threads that use it."""

import pickle
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import tensorheap as th

MAX_MESSAGE = 1 << 16
# Seconds by which a call may outlast its timeout, besides those in which it had no core.
SLACK = 0.5


class Reporter:
    def __init__(self, channel):
        self._channel = channel
        # Its threads never end, so the kernel keeps the record of their waits for a core.
        self._threads = ThreadPoolExecutor(max_workers=1000)

    def __call__(self, event, *arguments):
        """Has the handler of that name in events.py called. One packet, so any thread may."""
        self._channel.send(pickle.dumps((event, *arguments)))

    def fault(self, kind, detail):
        self("fault", kind, detail)

    def guarded(self, function, *arguments):
        try:
            return function(*arguments)
        except Exception as error:
            self.fault(f"an unexpected {type(error).__name__}", traceback.format_exc(limit=-3))
            return None

    def in_thread(self, function, *arguments):
        return self._threads.submit(self.guarded, function, *arguments)

    def timed(self, what, limit, call, *arguments, **options):
        """Makes a call that may wait for `limit` seconds, or for ever if that is None."""
        start = time.monotonic()
        try:
            return call(*arguments, **options)
        except th.Timeout as error:
            if limit is None or time.monotonic() - start < limit / 2:
                self.fault("a call times out early", f"{what} with timeout={limit}: {error}")
            raise
        finally:
            end = time.monotonic()
            if limit is not None and end - start > limit + SLACK:
                self("slow_call", what, limit, start, end)
