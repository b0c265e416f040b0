"""A real tensorheapd in a directory of its own, and the CLI to look at it."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from support.procfs import thread_states

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TENSORHEAP_BUILD", ROOT / "build" / "release"))
BIN = BUILD / "bin"


def wait_until(condition, timeout=30.0):
    """Returns the first true value of condition(), for what raises no event to wait on."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not true within {timeout} s"
        time.sleep(0.005)
    return value


def stop(pid):
    """SIGSTOP, and the wait for it: threads run on for a moment after the signal is sent."""
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: thread_states(pid) == {"T"})


class Daemon:
    """`prefix` goes before the command, and `popen` to subprocess.Popen (user=, env=...).

    `programs` is the folder that has the daemon and the CLI.
    """

    def __init__(self, config=None, *, prefix=(), arguments=(), programs=BIN, **popen):
        self.programs = programs
        self.dir = Path(tempfile.mkdtemp(prefix="tensorheap-"))
        self.dir.chmod(0o755)
        program = programs / "tensorheapd"
        if "user" in popen:
            # That user may not be able to reach the checkout.
            program = shutil.copy(program, self.dir)
            shutil.chown(self.dir, popen["user"])
        self.config_file = self.dir / "config.toml"
        self.config_file.write_text(config or "")
        self.log_file = self.dir / "log"
        options = ["--dir", self.dir, "--config", self.config_file, *arguments]
        self._command = [*prefix, program, *options]
        self._popen = popen
        self.start()

    def start(self):
        previous = self.pid
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(self._command, stderr=log, **self._popen)
        self._wait_for_server(previous)

    def _wait_for_server(self, previous):
        wait_until(lambda: self.process.poll() is not None or self.pid not in (None, previous), 120)
        assert self.process.poll() is None, self.log

    @property
    def pid(self):
        """The process that serves; `process` is its parent."""
        try:
            return int((self.dir / "tensorheapd.pid").read_text())
        except FileNotFoundError:
            return None

    @property
    def log(self):
        return self.log_file.read_text()

    def crash(self):
        """Kills the serving process, and waits until its parent has started the next."""
        previous = self.pid
        os.kill(previous, signal.SIGKILL)
        self._wait_for_server(previous)

    def kill(self):
        """Kills it with its parent: the state is lost, and stale sockets stay."""
        self.process.kill()
        self.process.wait()

    def run(self, *arguments, check=True, **options):
        """Runs the CLI against this daemon."""
        env = {**options.pop("env", os.environ), "TENSORHEAP_DIR": str(self.dir)}
        command = [self.programs / "tensorheap", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env=env, **options)
        assert not check or done.returncode == 0, done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def buffers(self):
        return self.json("ls")["buffers"]

    def close(self):
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
            print(self.log, end="")
            shutil.rmtree(self.dir)
