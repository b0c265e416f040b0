import subprocess

import pytest
from support.daemon import BIN, wait_until

import tensorheap as th


@pytest.fixture
def client(daemon):
    with th.connect(name="test") as connected:
        yield connected


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mcap"


@pytest.fixture
def record(daemon, path):
    """Starts `tensorheap record`, and waits until it has subscribed."""
    started = []

    def start(*arguments, prefix=()):
        command = [*prefix, BIN / "tensorheap", "record", "-o", path, *map(str, arguments)]
        started.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        wait_until(lambda: path.exists() or started[-1].poll() is not None)
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stderr.close()
