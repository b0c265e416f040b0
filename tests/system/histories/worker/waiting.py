"""The ways to wait for a frame, each as the documentation describes it.

None of them makes a call that it has no reason for, since that would hide a lost wake-up.
"""

import asyncio
import select
import time

import tensorheap as th

SHORT_TIMEOUT = 0.02
# Traffic can make an fd readable again at once, but not this many times in a row.
SPURIOUS_WAKE_UPS = 200


class Blocking:
    """next() gives a frame, or None so that the caller can see whether to go on."""

    timeout = None
    uses_try = False
    # That it opens, for each thread.
    descriptors = 0

    def __init__(self, report, name, endpoint, verb):
        self.report, self.endpoint, self.verb = report, endpoint, verb
        self.what = f"{name}.{verb}"
        self.try_what = f"{name}.try_{verb}"

    def next(self):
        call = getattr(self.endpoint, self.verb)
        return self.report.timed(self.what, self.timeout, call, timeout=self.timeout)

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

    uses_try = True
    spurious = 0

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.level = select.poll()
        self.level.register(self.endpoint.fileno(), select.POLLIN)

    def next(self):
        return self.try_awake() if self.level.poll(SHORT_TIMEOUT * 1000) else None

    def try_awake(self):
        try:
            frame = self.try_once()
        except th.HoldLimit:
            self.found_nothing()
            raise
        if frame:
            self.spurious = 0
        else:
            self.found_nothing()
        return frame

    def found_nothing(self):
        self.spurious = self.spurious + 1 if self.level.poll(0) else 0
        if self.spurious == SPURIOUS_WAKE_UPS:
            self.report.fault("an fd stays readable", f"{self.try_what} gives nothing")


class Draining(LevelTriggered):
    """Once the fd is readable, makes try_ calls until one gives nothing."""

    awake = False

    def next(self):
        self.awake = self.awake or self.wait()
        return self.try_awake() if self.awake else None

    def wait(self):
        return bool(self.level.poll(SHORT_TIMEOUT * 1000))

    def found_nothing(self):
        self.awake = False
        super().found_nothing()


class EdgeTriggered(Draining):
    descriptors = 1

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.edges = select.epoll()
        self.edges.register(self.endpoint.fileno(), select.EPOLLIN | select.EPOLLET)

    def wait(self):
        return bool(self.edges.poll(SHORT_TIMEOUT))

    def close(self):
        self.edges.close()


class Asyncio(Blocking):
    descriptors = 4

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.loop = asyncio.new_event_loop()

    def next(self):
        return self.loop.run_until_complete(getattr(self.endpoint, f"{self.verb}_async")())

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
