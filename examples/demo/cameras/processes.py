"""Runs each stage in a process of its own, and watches over them."""

import ctypes
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Concatenate, ParamSpec, Self

from examples.demo import DemoError, printable

import tensorheap as th

# The models are loaded and checked once, before any stage starts, and the stages share their pages.
FORK = multiprocessing.get_context("fork")
_PR_SET_PDEATHSIG = 1
INTERRUPTS = {signal.SIGINT, signal.SIGTERM}
#: Has a stage close its client, so that the daemon does not log its end as a death.
_DISMISSAL = signal.SIGUSR1
_PATIENCE_SECONDS = 1
_Arguments = ParamSpec("_Arguments")


class Processes:
    """Leaving it as a context manager ends the stages that still run."""

    def __init__(self) -> None:
        self._running: list[BaseProcess] = []
        self._joins = FORK.Semaphore(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._running:
            if process.pid and process.is_alive():
                os.kill(process.pid, _DISMISSAL)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for process in self._running:
            process.join(max(0, deadline - time.monotonic()))
            process.kill()
            process.join()

    def start(
        self,
        name: str,
        stage: Callable[Concatenate[th.Client, _Arguments], None],
        *arguments: _Arguments.args,
        **options: _Arguments.kwargs,
    ) -> BaseProcess:
        parent = os.getpid()
        process = FORK.Process(
            name=name,
            target=_run,
            args=(name, parent, lambda client: stage(client, *arguments, **options)),
        )
        signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTS)
        try:
            process.start()
            self._running.append(process)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, INTERRUPTS)
        return process

    def wait_for(self, last: BaseProcess, pool: list[BaseProcess]) -> None:
        """Until `last` has ended. Any failure is an error, unless one of `pool` is left."""
        while last in self._running:
            self._watch(pool, None)

    def wait_until_joined(self, count: int, pool: list[BaseProcess]) -> None:
        """Until that many more stages have called `joined`."""
        for _ in range(count):
            while not self._joins.acquire(timeout=0.05):
                self._watch(pool, 0)

    def joined(self) -> None:
        self._joins.release()

    def _watch(self, pool: list[BaseProcess], timeout: float | None) -> None:
        sentinels = {process.sentinel: process for process in self._running}
        ended = multiprocessing.connection.wait(sentinels, timeout)
        for process in [each for fd, each in sentinels.items() if fd in ended]:
            process.join()
            self._running.remove(process)
            if process.exitcode == 0:
                continue
            if process not in pool:
                raise DemoError(_fate(process))
            if not any(other in self._running for other in pool):
                raise DemoError(f"{_fate(process)}, and no other is left")
            print(f"{_fate(process)}; its work goes to the other", flush=True)


def _fate(process: BaseProcess) -> str:
    status = process.exitcode or 0
    how = f"was ended by signal {-status}" if status < 0 else "failed"
    return f"{process.name} (pid {process.pid}) {how}"


def _run(name: str, parent: int, stage: Callable[[th.Client], None]) -> None:
    # Ctrl-C is for the parent, which then stops the cameras. No stage outlives it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(_DISMISSAL, lambda *_: sys.exit())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, INTERRUPTS)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        return
    with th.connect(name=name, timeout=30) as client:
        try:
            stage(client)
        except Exception as error:
            if isinstance(error, DemoError | th.Error | OSError):
                print(f"{name}: {printable(str(error))}", file=sys.stderr, flush=True)
            else:
                traceback.print_exc()
            os._exit(1)
