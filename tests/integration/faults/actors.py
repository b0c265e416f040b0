"""Drives fault_actor (actor.cpp), a C++ client that works flat out and checks what it sees."""

import select
import subprocess

import pytest
from support.daemon import BIN


class Actor:
    def __init__(self, *words, prefix=()):
        self.words = words
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [*prefix, BIN / "fault_actor", *words], stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0
        )

    def tell(self, command):
        self.assert_alive()
        self.process.stdin.write(f"{command}\n".encode())

    def answer(self):
        """How many steps it has done."""
        assert select.select([self.process.stdout], [], [], 60)[0], f"{self.words[0]} hangs"
        line = self.process.stdout.readline()
        assert line, f"{self.words[0]} ended: {self.process.stderr.read().decode()}"
        return int(line)

    def assert_alive(self):
        assert self.process.poll() is None, self.process.stderr.read().decode()

    def stop(self):
        """Ends its role. It stays connected."""
        self.tell("stop")
        return self.answer()

    def kill(self):
        self.process.kill()
        complaint = self.process.communicate()[1].decode()
        assert self.process.returncode == -9 and not complaint, complaint


def all_advance(actors):
    """Returns once each has done a few more steps."""
    for actor in actors:
        actor.tell("step")
    return [actor.answer() for actor in actors]


@pytest.fixture
def actor():
    started = []

    def start(*words, **options):
        started.append(Actor(*words, **options))
        return started[-1]

    yield start
    for each in started:
        if each.process.returncode is None:
            each.process.kill()
            print(each.process.communicate()[1].decode(), end="")
