import subprocess

import pytest
from integration.cli.stage import Stage
from integration.cli.tmux import Terminal
from support.daemon import BIN

import tensorheap as th


@pytest.fixture
def client(daemon):
    with th.connect(name="tester", dir=daemon.dir, cache_bytes=0) as connected:
        yield connected


@pytest.fixture
def stage():
    """Starts a Stage on the latest daemon, and kills it after the test."""
    started = []

    def start(*arguments, **options):
        started.append(Stage(*arguments, **options))
        return started[-1]

    yield start
    for one in started:
        if one.process.returncode is None:
            one.kill()


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs the CLI where there is no daemon."""
    monkeypatch.setenv("TENSORHEAP_DIR", str(tmp_path))

    def run(*arguments, **options):
        command = [BIN / "tensorheap", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, **options)

    return run


@pytest.fixture
def terminal(tmp_path_factory):
    """Starts a command in a real terminal."""
    started = []

    def start(*arguments, **options):
        started.append(Terminal(tmp_path_factory.mktemp("tmux") / "socket", *arguments, **options))
        return started[-1]

    yield start
    for one in started:
        one.close()
