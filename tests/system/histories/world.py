"""The processes of one history: starts them, gives them commands, and waits on their events."""

import contextlib
import gc
import logging
import os
import pickle
import select
import signal
import socket
import time
import traceback
from pprint import pformat

from support.procfs import thread_states

from . import sandbox
from .clock import FairClock
from .daemon import Daemon
from .events import HANDLERS
from .fault import Fault
from .model import NEVER, RELEASE_FENCES, SEND_FENCES, Model, Process
from .tally import count_kill
from .worker.main import serve
from .worker.report import MAX_MESSAGE

# How long a publisher may wait for a daemon that is down, with a margin.
OUTAGE_ALLOWANCE = 2.5
log = logging.getLogger(__name__)


class World:
    def __init__(self, programs, setup, patience, wants_slow_heap):
        """`patience` is how many fair seconds something that is due may take."""
        self.model = Model(setup)
        self.has_slow_heap = wants_slow_heap and (programs / "libnativewindow.so").exists()
        self.daemon = Daemon(programs, setup, self.has_slow_heap)
        self._patience = patience
        self._fences = {name: os.eventfd(0) for name in SEND_FENCES + RELEASE_FENCES}
        self._sockets = {}
        self._processes_by_fd = {}
        self._poll = select.poll()
        self._replies = {}
        # Commands, signals and fences so far: a step that adds none has done nothing.
        self.actions = 0
        self.clock = FairClock(self._pids)

    def _pids(self):
        workers = (each.pid for each in self.model.processes.values() if each.alive)
        return [os.getpid(), self.daemon.parent.pid, self.daemon.pid, *workers]

    def await_daemon(self):
        """Waits for a serving process other than the last."""

        def absent():
            if self.daemon.pid_on_file() in (None, self.daemon.pid):
                return Fault("the daemon does not start", self.daemon.log())
            return None

        self.expect(absent, every=0.002, extra=20)
        self.daemon.pid = self.daemon.pid_on_file()

    def start(self, name, files, second_user=False):
        process = Process(name, files)
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        process.pid = os.fork()
        if process.pid == 0:
            self._become_worker(process, theirs, second_user)
        theirs.close()
        self.model.processes[name] = process
        self._sockets[process] = ours
        self._processes_by_fd[ours.fileno()] = process
        self._poll.register(ours, select.POLLIN)
        self.call(process, "connect", name, str(self.daemon.dir))
        return process

    def _become_worker(self, process, channel, second_user):
        try:
            # Inherited objects must never be collected: their descriptors' numbers get reused.
            gc.freeze()
            if second_user:
                sandbox.become_second_user()
            sandbox.die_with_parent()
            kept = {0, 1, 2, channel.fileno(), *self._fences.values()}
            for fd in set(map(int, os.listdir("/proc/self/fd"))) - kept:
                os.closerange(fd, fd + 1)
            sandbox.limit_files(process.files)
            serve(channel, self._fences)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(1)

    def call(self, process, command, *arguments, extra=0):
        """Runs a method of worker.main.Worker in that process, and returns its result."""
        self.actions += 1
        log.debug("%s <- %s %s", process.name, command, arguments)
        self._sockets[process].send(pickle.dumps((command, arguments)))

        def unanswered():
            if process in self._replies:
                return None
            return Fault(f"a call hangs ({command})", f"{command}{arguments} in {process.name}")

        self.expect(unanswered, extra=extra)
        return self._replies.pop(process)

    def expect(self, complaint, *, progress=lambda: None, every=0.05, extra=0):
        """Waits until complaint() gives no Fault. Patience starts anew when progress() changes."""
        allowed = self._patience + extra + (0 if self.model.daemon_serves else OUTAGE_ALLOWANCE)
        since, reached = self.clock.now(), progress()
        while fault := complaint():
            if reached != (reached := progress()):
                since = self.clock.now()
            if self.clock.now() - since > allowed:
                raise fault
            self.read_events(every)

    def linger(self, seconds, until=lambda: False):
        """Lets things happen that need not."""
        end = time.monotonic() + seconds
        while not until() and (left := end - time.monotonic()) > 0:
            self.read_events(left)

    def read_events(self, timeout):
        self.clock.now()
        for fd, _ in self._poll.poll(timeout * 1000):
            process = self._processes_by_fd[fd]
            if not self._drain(process):
                status = self._reap(process)
                raise Fault("a client crashes", f"{process.name} ended with status {status}")

    def _drain(self, process):
        """False once the process has ended."""
        while True:
            try:
                message = self._sockets[process].recv(MAX_MESSAGE, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return True
            except ConnectionResetError:
                continue
            if not message:
                return False
            name, *arguments = pickle.loads(message)
            if name == "reply":
                self._replies[process] = arguments[0]
            else:
                log.debug("%s -> %s %s", process.name, name, arguments)
                HANDLERS[name](self, process, *arguments)

    def _reap(self, process):
        process.killed_at = min(process.killed_at, time.monotonic())
        channel = self._sockets.pop(process)
        self._poll.unregister(channel)
        channel.close()
        return os.waitstatus_to_exitcode(os.waitpid(process.pid, 0)[1])

    def send_signal(self, pid, number):
        self.actions += 1
        os.kill(pid, number)

    def stop(self, pid):
        self.send_signal(pid, signal.SIGSTOP)
        while thread_states(pid) - {"T", "Z"}:
            self.read_events(0.001)

    def defer_fences(self, process, defers):
        if process.runs and process.makes_fences:
            self.call(process, "defer_fences", defers)

    def kill(self, process):
        self.defer_fences(process, False)
        process.killed_at = time.monotonic()
        self.send_signal(process.pid, signal.SIGKILL)
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        self._drain(process)
        self._reap(process)
        count_kill(self.model, process)
        for endpoint in self.model.endpoints():
            if endpoint.process is process:
                endpoint.gone_at = min(endpoint.gone_at, process.killed_at)
        for buffers in self.model.buffers.values():
            buffers.holders.pop(process, None)

    def use_fence(self, name):
        if name in self._fences:
            self.model.fences.setdefault(name, NEVER)

    def signal_fence(self, name):
        if self.model.pending([name]):
            self.model.fences[name] = time.monotonic()
            self.actions += 1
            os.eventfd_write(self._fences[name], 1)

    def trace_daemon(self):
        if log.isEnabledFor(logging.DEBUG):
            log.debug("the daemon's log:\n%s", self.daemon.log())
            if self.model.daemon_serves:
                with contextlib.suppress(Fault):
                    for kind in ("streams", "services"):
                        log.debug("its %s:\n%s", kind, pformat(self.daemon.list("streams", kind)))

    def close(self):
        for process in self._sockets:
            os.kill(process.pid, signal.SIGKILL)
        for process in list(self._sockets):
            self._reap(process)
        for fd in self._fences.values():
            os.close(fd)
        self.daemon.close()
