"""Drives peer_program.py, so that one test can have clients of both builds."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path


class PeerError(Exception):
    """A th.Error in the peer."""

    def __init__(self, code, message):
        super().__init__(f"{code}: {message}")
        self.code = code


class Peer:
    """`peer.send("camera", 1)` calls that method of peer_program.Program, and waits for it."""

    def __init__(self, build, daemon, *, name="peer", uid=None):
        self._process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("peer_program.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "PYTHONPATH": str(build.python)},
        )
        package = self.call("connect", str(daemon.dir), name, uid)
        assert Path(package).is_relative_to(build.python), package

    def __getattr__(self, method):
        return functools.partial(self.call, method)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def begin(self, method, /, *arguments, **options):
        """Starts a call, for result() to end."""
        print(json.dumps([method, arguments, options]), file=self._process.stdin, flush=True)

    def result(self):
        line = self._process.stdout.readline()
        assert line, f"the peer has ended with status {self._process.wait()}"
        reply = json.loads(line)
        if "error" in reply:
            raise PeerError(*reply["error"])
        return reply["value"]

    def call(self, method, /, *arguments, **options):
        self.begin(method, *arguments, **options)
        return self.result()

    def outcome(self, method, /, *arguments, **options):
        """The call's value, or its error's code."""
        try:
            return self.call(method, *arguments, **options)
        except PeerError as error:
            return error.code

    def interrupt(self):
        """Ends send_until_interrupted(), and returns its result."""
        print(file=self._process.stdin, flush=True)
        return self.result()

    def kill(self):
        if self._process.returncode is None:
            self._process.kill()
            self._process.communicate()
