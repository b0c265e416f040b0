import subprocess
import sys
import textwrap

import pytest
from support.daemon import ROOT

import tensorheap as th


@pytest.fixture
def client(daemon):
    with th.connect(name="test") as connected:
        yield connected


@pytest.fixture
def python(daemon):
    """Starts a script, which has `th` and `sys`, in a new interpreter."""
    started = []

    def start(script, *arguments):
        source = "import sys, tensorheap as th\n" + textwrap.dedent(script)
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        started.append(
            subprocess.Popen([sys.executable, "-uc", source, *arguments], text=True, **pipes)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def example(daemon):
    """Runs one of examples/python, and returns its lines."""

    def run(name, *arguments):
        command = [sys.executable, ROOT / "examples" / "python" / f"{name}.py", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run


@pytest.fixture
def inode_behind():
    """The inode of the file that an array's memory is mapped from; 0 for private memory."""

    def find(address):
        with open("/proc/self/maps") as maps:
            for line in maps:
                span, _, _, _, inode = line.split()[:5]
                start, end = (int(edge, 16) for edge in span.split("-"))
                if start <= address < end:
                    return int(inode)
        raise AssertionError("the address is not mapped")

    return find


@pytest.fixture
def read_elsewhere(python):
    """Opens a buffer in another process, and returns its inode and bytes as seen from there."""

    def read(buffer):
        script = """
            import os
            buffer = th.connect().open(sys.argv[1])
            with buffer.read() as array:
                print(os.fstat(buffer.fileno()).st_ino, array.tobytes().hex())
        """
        inode, content = python(script, buffer.share()).communicate()[0].split()
        return int(inode), bytes.fromhex(content)

    return read
