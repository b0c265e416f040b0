"""A client process. Its main thread takes commands, which are the methods of Worker."""

import errno
import gc
import os
import pickle
import time

from support.procfs import open_files

import tensorheap as th

from .buffers import Buffers
from .caller import Caller
from .fences import Fences
from .publisher import Publisher
from .relay import Relay
from .report import MAX_MESSAGE, Reporter
from .server import Server
from .subscriber import Subscriber

KINDS = {kind.__name__: kind for kind in (Publisher, Subscriber, Caller, Server)}


class Worker:
    def __init__(self, report, fences):
        self.report, self.fences = report, Fences(fences)
        self.client = self.buffers = self.relay = None
        self.endpoints = {}
        self._joins = []
        self._files_at_start = open_files(os.getpid())

    def connect(self, name, directory):
        # The socket outlasts any daemon but the last, after which `timeout` ends an allocation.
        self.client = th.connect(name=name, dir=directory, timeout=0.05, call_timeout=120)
        self.buffers = Buffers(self.client, self.report)
        self.relay = Relay(self.client, self.report)

    def join(self, kind, name, stream, options):
        """In a thread, since it waits for as long as the daemon is down."""

        def join():
            try:
                self.endpoints[name] = KINDS[kind](self, name, stream, **options)
            except th.Error as error:
                self.report("join_failed", name, error.code, str(error), time.monotonic())
            except OSError as error:
                if error.errno != errno.EMFILE:
                    raise
                self.report("join_failed", name, "out_of_fds", str(error), time.monotonic())
            else:
                self.report("joined", name, time.monotonic())

        self._joins.append(self.report.in_thread(join))

    def tell(self, name, method, *arguments):
        """Calls a method of an endpoint, of "buffers" or of "relay"."""
        target = getattr(self, name) if name in ("buffers", "relay") else self.endpoints[name]
        return getattr(target, method)(*arguments)

    def defer_fences(self, defers):
        self.fences.defer(defers)

    def close_all(self):
        for join in self._joins:
            join.result()
        for endpoint in self.endpoints.values():
            endpoint.close()
        for endpoint in self.endpoints.values():
            endpoint.join_threads()
            if isinstance(endpoint, Subscriber):
                endpoint.stop_holding()
        self.buffers.close()
        self.relay.check(0)

    def disconnect(self):
        """Gives the descriptors that are left over."""
        self.client.close()
        self.client = self.buffers = self.relay = None
        self.endpoints.clear()
        gc.collect()
        return [to for fd, to in open_files(os.getpid()).items() if fd not in self._files_at_start]


def serve(channel, fences):
    report = Reporter(channel)
    worker = Worker(report, fences)
    while message := channel.recv(MAX_MESSAGE):
        command, arguments = pickle.loads(message)
        report("reply", report.guarded(getattr(worker, command), *arguments))
