"""Other processes for the CLI to look at, and the CLI as another user."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest
from support.daemon import BIN

NOBODY = 65534

# Names that a terminal, a shell, JSON or a metric label could take for something else.
AWKWARD_NAME = 'a"b\\c\x1b[31m\x07\n\u009b\u202e$(x) \u732b'
STEERING = "\x1b\x07\u009b\u202e"

PROLOGUE = """
import mmap, os, sys, time
import numpy
import tensorheap as th
if {uid} is not None:
    os.setgroups([])
    os.setgid({uid})
    os.setuid({uid})
client = th.connect(name={name!r})
def ready(value=""):
    print(value, flush=True)
"""

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


class Stage:
    """Runs `code` with a connected `client`, waits for its ready(), and keeps it alive."""

    def __init__(self, name, code, *, uid=None):
        program = PROLOGUE.format(name=name, uid=uid) + textwrap.dedent(code) + "\nsys.stdin.read()"
        self.process = subprocess.Popen(
            [sys.executable, "-c", program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        )
        self.pid = self.process.pid
        line = self.process.stdout.readline()
        assert line, f"{name} ended before it was ready"
        self.said = line.strip()

    def kill(self):
        self.process.kill()
        self.process.communicate()


def run_as(uid, daemon, *arguments):
    """That user may not be able to reach the checkout, so this runs a copy of the CLI."""
    program = shutil.copy(BIN / "tensorheap", daemon.dir)
    command = [program, "--dir", daemon.dir, *map(str, arguments)]
    return subprocess.run(
        command, user=uid, group=uid, extra_groups=[], cwd="/", capture_output=True, text=True
    )
