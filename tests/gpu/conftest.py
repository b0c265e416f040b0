"""`./dev gpu-test` runs this folder on a real GPU, and tests/integration/gpu on the double of CUDA
and on lavapipe. A process can load only one libcuda.so.1, so this is not collected by default."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tensorheap as th

PRELUDE = f"""
import os, signal, sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
import tensorheap as th
from gpu import driver
client = th.connect(name="other")
"""


@pytest.fixture
def client(daemon):
    with th.connect(name="test") as connected:
        yield connected


@pytest.fixture
def start(daemon):
    started = []

    def start_program(*command, **options):
        pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
        started.append(subprocess.Popen(list(map(str, command)), text=True, **pipes, **options))
        return started[-1]

    yield start_program
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def python(start):
    """Starts a script that has `client` and `driver`, in a new interpreter."""

    def start_script(script, *arguments, **options):
        return start(
            sys.executable, "-uc", PRELUDE + textwrap.dedent(script), *arguments, **options
        )

    return start_script
