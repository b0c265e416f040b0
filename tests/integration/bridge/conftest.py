"""Machines for the bridge: a daemon each, on loopback or in network namespaces of their own."""

import contextlib
import os
import socket
import subprocess

import pytest
from support.daemon import BIN, wait_until

import tensorheap as th


class Machine:
    def __init__(self, daemon, stack, prefix=()):
        self.daemon, self._stack, self.prefix = daemon, stack, prefix
        self.client = stack.enter_context(th.connect(name="test", dir=daemon.dir))
        self._log = daemon.dir / "bridge.log"

    @property
    def log(self):
        return self._log.read_text()

    def bridge(self, *arguments, prefix=()):
        command = [BIN / "tensorheap", "bridge", "--dir", self.daemon.dir, *map(str, arguments)]
        with self._log.open("w") as log:
            process = subprocess.Popen([*self.prefix, *prefix, *command], stderr=log)
        self._stack.callback(self._end, process)
        wait_until(lambda: " is up" in self.log or process.poll() is not None)
        return process

    def _end(self, process):
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()
        print(self.log, end="")
        assert "Traceback" not in self.log

    def stream(self, name):
        streams = self.daemon.json("streams")["streams"]
        return next((each for each in streams if each["name"] == name), None)


@pytest.fixture
def machine(start_daemon):
    with contextlib.ExitStack() as stack:
        yield lambda prefix=(): Machine(start_daemon(), stack, prefix)


@pytest.fixture
def endpoint():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp/127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture
def pair(machine, endpoint):
    """Two machines, of which the first exports and the second imports."""

    def start(exports="*", imports="*", prefix=()):
        here, there = machine(), machine()
        here.bridge("--listen", endpoint, "--export", exports, prefix=prefix)
        there.bridge("--connect", endpoint, "--import", imports)
        return here, there

    return start


class Network:
    """Namespaces that nothing else is in. The first has a cable to each of the others."""

    def __init__(self, count, stack):
        self.prefixes = []
        pids = []
        for _ in range(count):
            command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
            holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            stack.callback(holder.communicate)
            if not holder.stdout.readline():
                pytest.skip("this machine allows no network namespace")
            pids.append(holder.pid)
            self.prefixes.append(["nsenter", f"--net=/proc/{holder.pid}/ns/net"])
        for other in range(1, count):
            self._ip(0, f"link add to{other} type veth peer name to0 netns {pids[other]}")
            for host, device in (0, f"to{other}"), (other, "to0"):
                self._ip(host, f"address add 10.0.{other}.{1 + bool(host)}/24 dev {device}")
                self._ip(host, f"link set {device} up")

    def _ip(self, host, words):
        subprocess.run([*self.prefixes[host], "ip", *words.split()], check=True)

    def set_cable(self, other, state):
        self._ip(0, f"link set to{other} {state}")


@pytest.fixture
def network():
    if os.geteuid() != 0:
        pytest.skip("only root can make network namespaces")
    with contextlib.ExitStack() as stack:
        yield lambda count: Network(count, stack)
