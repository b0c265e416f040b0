"""Runs a generator function in a forked process, one `yield` at a time."""

import gc
import multiprocessing
import traceback

import pytest

FORK = multiprocessing.get_context("fork")


def _serve(pipe, function, arguments):
    try:
        steps = function(*arguments)
        sent = None
        while True:
            pipe.send((True, steps.send(sent)))
            sent = pipe.recv()
    except StopIteration as stop:
        pipe.send((True, stop.value))
    except BaseException:
        pipe.send((False, traceback.format_exc()))


class Child:
    """It runs to its first `yield` at once."""

    def __init__(self, function, *arguments):
        self._pipe, theirs = FORK.Pipe()
        self.process = FORK.Process(target=_serve, args=(theirs, function, arguments))
        self.process.start()
        self.pid = self.process.pid
        theirs.close()

    def ready(self, timeout=0):
        return self._pipe.poll(timeout)

    def result(self):
        """What it yields or returns next."""
        assert self.ready(60), "the child hangs"
        succeeded, value = self._pipe.recv()
        assert succeeded, value
        return value

    def resume(self, value=None):
        self._pipe.send(value)

    def step(self, value=None):
        self.resume(value)
        return self.result()

    def kill(self):
        self.process.kill()
        self.process.join()
        self._pipe.close()


@pytest.fixture
def spawn():
    # A child would inherit the descriptors of what earlier tests have left in cycles.
    gc.collect()
    children = []

    def start(function, *arguments):
        children.append(Child(function, *arguments))
        return children[-1]

    yield start
    for child in children:
        child.kill()
