"""Eventfds as fences: the history's named ones, and "prompt" ones that signal just after use."""

import contextlib
import os
import select
import threading


class Fences:
    def __init__(self, named):
        self._named = named
        self._changed = threading.Condition()
        self._pending = 0
        self._defers = True

    def named(self, name):
        return self._named[name]

    def is_pending(self, name):
        return name in self._named and not select.select([self._named[name]], [], [], 0)[0]

    @contextlib.contextmanager
    def use(self, name):
        """Gives the fd, or None for no name."""
        if name != "prompt":
            yield self._named.get(name)
            return
        with self._changed:
            pending = int(self._defers)
            fence = os.eventfd(1 - pending)
            self._pending += pending
        try:
            yield fence
        finally:
            os.eventfd_write(fence, 1)
            os.close(fence)
            with self._changed:
                self._pending -= pending
                self._changed.notify_all()

    def defer(self, defers):
        """While this is off, prompt fences are signalled from the start.

        A device's fence signals even if its process is stopped or killed. An eventfd does not, so
        none may be pending then.
        """
        with self._changed:
            self._defers = defers
            self._changed.wait_for(lambda: defers or not self._pending)
