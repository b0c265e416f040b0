"""What the tests of faults, quotas and access look at."""

import contextlib
import re
import signal
import time
from pathlib import Path

import pytest
from support.daemon import wait_until
from support.procfs import open_files

import tensorheap as th

KIB = 1 << 10
MIB = 1 << 20


@contextlib.contextmanager
def refused(code, *words):
    """The block must raise th.Error with this code (or one of these), and say all `words`."""
    with pytest.raises(th.Error) as caught:
        yield caught
    message = str(caught.value)
    codes = (code,) if isinstance(code, str) else code
    assert caught.value.code in codes, f"{caught.value.code}: {message}"
    for word in words:
        assert str(word) in message, message


def settles(look, expected):
    """Waits until look() gives `expected`, and otherwise shows how they differ."""
    deadline = time.monotonic() + 20
    while (seen := look()) != expected and time.monotonic() < deadline:
        time.sleep(0.005)
    assert seen == expected, f"\n    seen: {seen}\nexpected: {expected}"


def fds(pid="self"):
    """What each open descriptor is, without the numbers that tell one socket from another."""
    return sorted(re.sub(r"\[\d+\]", "", target) for target in open_files(pid).values())


def shared_mappings(pid="self"):
    """The inode of each memfd that is mapped."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return sorted(int(line.split()[4]) for line in lines if "/memfd:" in line)


def resources(daemon):
    """What the serving process and its parent's fd store have open and mapped."""
    return {
        "daemon": fds(daemon.pid),
        "store": fds(daemon.process.pid),
        "mappings": len(shared_mappings(daemon.pid)),
    }


def resources_at_rest(daemon):
    """As resources(), once connections that have just ended are gone."""
    # Any call has the daemon look at a socket that it has kept for its unread fds.
    daemon.run("heaps")
    seen = resources(daemon)
    while True:
        time.sleep(0.1)
        previous, seen = seen, resources(daemon)
        if seen == previous:
            return seen


def store_has_caught_up(daemon):
    """The parent has no socket that the server has closed, and no descriptor on its way to it."""

    def parents_alone():
        served = set(open_files(daemon.pid).values())
        stored = open_files(daemon.process.pid).items()
        return [fd for fd, file in stored if file.startswith("socket:") and file not in served]

    # The one on which it hears the server.
    if len(own := parents_alone()) != 1:
        return False
    info = Path(f"/proc/{daemon.process.pid}/fdinfo/{own[0]}").read_text()
    return "scm_fds: 0\n" in info and parents_alone() == own


def timeless(value):
    """The CLI's JSON without what changes by itself."""
    if isinstance(value, list):
        return [timeless(each) for each in value]
    if isinstance(value, dict):
        changing = re.compile(r"(^|_)(age|rate|ns|seconds|blocked|p50|p99)($|_)")
        return {key: timeless(each) for key, each in value.items() if not changing.search(key)}
    return value


def names(daemon):
    return sorted(buffer["name"] for buffer in daemon.buffers())


def put(handle, value):
    with handle.write() as array:
        array[...] = value


def holds(handle, value):
    with handle.read() as array:
        return bool((array == value).all())


def send(publisher, value):
    frame = publisher.acquire(timeout=30)
    put(frame, value)
    frame.send()


def receives(subscriber, value):
    with subscriber.receive(timeout=30) as frame:
        return holds(frame, value)


def reload(daemon, config):
    """Rewrites the configuration and sends SIGHUP. Returns what the daemon logged about it."""
    seen = len(daemon.log)
    daemon.config_file.write_text(config)
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "configuration" in daemon.log[seen:])
    return daemon.log[seen:]
