"""The private daemon of one history, and what can be done to it."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from . import sandbox
from .fault import Fault


class Daemon:
    def __init__(self, programs, setup, slow_heap):
        self.dir = Path(tempfile.mkdtemp(prefix="tensorheap-"))
        # For the second user.
        self.dir.chmod(0o711)
        self._programs = programs
        self._gate_fds = []
        self._environment = {
            "LD_LIBRARY_PATH": str(programs),
            "STAND_IN_GATE": str(self.dir / "gate"),
            "TENSORHEAP_DIR": str(self.dir),
        }
        config = f'[heaps.host]\nlimit = "{setup.heap_kib}K"\n'
        # What does not fit the host heap goes to this one, so it is bounded too.
        config += f'[heaps.ahwb]\nlimit = "{setup.heap_kib}K"\nenabled = {str(slow_heap).lower()}\n'
        if setup.quota:
            config += f"[quotas.per_client]\nbuffers = {setup.quota}\n"
        (self.dir / "config.toml").write_text(config)

        def prepare():
            sandbox.die_with_parent()
            sandbox.limit_files(setup.daemon_files)

        with (self.dir / "log").open("w") as log:
            self.parent = subprocess.Popen(
                [programs / "tensorheapd", "--dir", self.dir, "--config", self.dir / "config.toml"],
                stderr=log,
                env=self._environment,
                preexec_fn=prepare,
                process_group=0,
            )
        # The process that serves, which World.await_daemon() finds.
        self.pid = None

    def pid_on_file(self):
        with contextlib.suppress(FileNotFoundError, ValueError):
            return int((self.dir / "tensorheapd.pid").read_text())
        return None

    def log(self):
        return (self.dir / "log").read_text(errors="replace")

    def list(self, command, key):
        """What the CLI lists."""
        done = subprocess.run(
            [self._programs / "tensorheap", command, "--json"],
            env=self._environment,
            capture_output=True,
            text=True,
        )
        if done.returncode != 0:
            raise Fault("the daemon does not answer", done.stderr.strip())
        return json.loads(done.stdout).get(key, [])

    def open_files(self):
        targets = []
        for link in Path(f"/proc/{self.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                targets.append(os.readlink(link))
        return targets

    @contextlib.contextmanager
    def stalling_allocations(self):
        """An allocation that the slow heap starts in this block lasts until resume_heap()."""
        os.mkfifo(self.dir / "gate")
        self._gate_fds.append(os.open(self.dir / "gate", os.O_RDWR))
        try:
            yield
        finally:
            os.unlink(self.dir / "gate")

    def resume_heap(self):
        while self._gate_fds:
            os.close(self._gate_fds.pop())

    def kill_with_parent(self):
        if self.parent.returncode is None:
            os.killpg(self.parent.pid, signal.SIGKILL)
            self.parent.wait()

    def close(self):
        self.kill_with_parent()
        self.resume_heap()
        shutil.rmtree(self.dir, ignore_errors=True)
