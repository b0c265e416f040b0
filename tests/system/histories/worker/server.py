"""A worker of a service, which does with each request what its label says."""

import time

import tensorheap as th

from . import contents
from .endpoint import join_options
from .receiver import Receiver

SLOW_SECONDS = 0.03


class Server(Receiver):
    def join(self, service, layout="plain", copies=0, fence=None, **options):
        """`layout` and `fence` are the replies'. Others: align, hold and wait."""
        self._layout, self._copies, self._fence = layout, copies, fence
        self._align = options.get("align", 1)
        self._poisons = []
        reply = contents.layout_of(layout)
        return self.worker.client.serve(service, reply=reply, **join_options(**options))

    def close(self):
        super().close()
        while self._poisons:
            self._poisons.pop().release()

    def may_rely_on_contents(self):
        """Once it has closed, the call goes to another worker, and may end."""
        return not self.closed

    def took(self, request, label, seen):
        self.report("took", self.name, label.call, request.redelivered, time.monotonic())
        if label.layout == "plain" and request.layout.planes[0].stride % self._align:
            self.report.fault("a request does not meet the worker's needs", f"{self.name}: {label}")

    def dispose(self, request, label, fence=None, was_held=False):
        if label.fate == "poison" and not self.closed:
            self.report("poisoned", self.name)
            if was_held:
                # This thread takes commands, so it cannot hang.
                self._poisons.append(request)
                return
            with self.changed:
                self.changed.wait_for(lambda: self.closed)
        if label.fate == "slow":
            time.sleep(SLOW_SECONDS)
            self.check(request, label, "a frame changes while it is held")
        if not self.closed:
            self.report("letting_go", self.name, label.call, time.monotonic())
            try:
                self._answer(request, label)
            except th.Error as error:
                self.failed("reply", error)
        if self.closed:
            # To release it unanswered any sooner would fail the call.
            self.has_closed.wait(30)
        request.release()
        if not self.closed:
            self.report("let_go", self.name, label.call)

    def _answer(self, request, label):
        if label.fate == "drop":
            return
        if label.fate == "fail":
            self.report.timed(f"{self.name}.fail", 0, request.fail, f"<{label.call}>")
            return
        key, lineage = f"re:{label.call}", contents.digest(request.origin)
        metadata = contents.Label(self.name, key, None, 0, self._layout, lineage=lineage).encode()
        if self._copies:
            request.reply(contents.message(self._layout, key), metadata=metadata)
            return
        with request.acquire_reply() as reply:
            contents.fill(reply, key, self._layout)
            with self.worker.fences.use(self._fence) as fence:
                self.report.timed(
                    f"{self.name}.send", 0, reply.send, metadata=metadata, fence=fence
                )
