"""The ways to wait for a frame, each as the documentation describes it.

None of them makes a call that it has no reason for, since that would hide a lost wake-up.
"""

import asyncio
import select
import time

import tensorheap as th

SHORT_TIMEOUT = 0.02
# An fd that is still readable after this many empty try_ calls in a row is reported as spinning.
SPURIOUS_WAKE_UPS = 10


class Blocking:
    """next() gives a frame, or None so that the caller can see whether to go on."""

    timeout = None
    uses_try = False
    uses_fd = False
    # That it opens, for each thread.
    descriptors = 0

    def __init__(self, report, name, endpoint, verb):
        self.report, self.name, self.endpoint, self.verb = report, name, endpoint, verb
        self.what = f"{name}.{verb}"
        self.try_what = f"{name}.try_{verb}"

    def next(self):
        call = getattr(self.endpoint, self.verb)
        return self.report.timed(self.what, self.timeout, call, timeout=self.timeout)

    def next_batch(self, most, linger):
        call, limit = self.endpoint.receive_batch, self.timeout
        return self.report.timed(
            f"{self.what}_batch", limit, call, most, linger=linger, timeout=limit
        )

    def try_once(self):
        return self.report.timed(self.try_what, 0, getattr(self.endpoint, f"try_{self.verb}"))

    def close(self):
        pass


class Timed(Blocking):
    timeout = SHORT_TIMEOUT


class Polling(Blocking):
    uses_try = True
    nap = 0.0005

    def next(self):
        if frame := self.try_once():
            self.nap = Polling.nap
            return frame
        time.sleep(self.nap)
        self.nap = min(2 * self.nap, SHORT_TIMEOUT)
        return None


class LevelTriggered(Blocking):
    """Makes one try_ call each time that the fd is readable."""

    uses_try = uses_fd = True
    spurious = 0

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.level = select.poll()
        self.level.register(self.endpoint.fileno(), select.POLLIN)

    def next(self):
        return self.try_awake() if self.wait() else None

    def poll(self):
        return self.level.poll(SHORT_TIMEOUT * 1000)

    def wait(self):
        if self.poll():
            return True
        self.count_spurious(False)
        return False

    def try_awake(self):
        try:
            frame = self.try_once()
        except th.HoldLimit:
            self.found_nothing()
            raise
        except th.Error:
            self.count_spurious(False)
            raise
        if frame:
            self.count_spurious(False)
        else:
            self.found_nothing()
        return frame

    def found_nothing(self):
        self.count_spurious(bool(self.level.poll(0)))

    def count_spurious(self, spurious):
        was_spinning = self.spurious >= SPURIOUS_WAKE_UPS
        self.spurious = self.spurious + 1 if spurious else 0
        if was_spinning != (self.spurious >= SPURIOUS_WAKE_UPS):
            self.report("spinning", self.name, not was_spinning)
        if was_spinning:
            time.sleep(0.002)


class Draining(LevelTriggered):
    """Once the fd is readable, makes try_ calls until one gives nothing."""

    awake = False

    def next(self):
        self.awake = self.awake or self.wait()
        return self.try_awake() if self.awake else None

    def found_nothing(self):
        self.awake = False
        super().found_nothing()


class EdgeTriggered(Draining):
    descriptors = 1

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.edges = select.epoll()
        self.edges.register(self.endpoint.fileno(), select.EPOLLIN | select.EPOLLET)

    def poll(self):
        return self.edges.poll(SHORT_TIMEOUT)

    def close(self):
        self.edges.close()


class Asyncio(Blocking):
    descriptors = 4

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.loop = asyncio.new_event_loop()

    def next(self):
        return self.loop.run_until_complete(getattr(self.endpoint, f"{self.verb}_async")())

    def next_batch(self, most, linger):
        return self.loop.run_until_complete(self.endpoint.receive_batch_async(most, linger=linger))

    def close(self):
        self.loop.close()


WAYS = {
    "block": Blocking,
    "timed": Timed,
    "poll": Polling,
    "level": LevelTriggered,
    "drain": Draining,
    "edge": EdgeTriggered,
    "asyncio": Asyncio,
}
WAYS_FOR_THREADS = ("block", "block", "timed", "poll", "asyncio")
WAYS_FOR_BATCHES = ("block", "timed", "asyncio")
