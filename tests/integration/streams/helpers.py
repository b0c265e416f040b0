"""What the tests of streams share."""

import contextlib
import os
import resource
import select
import signal

from support.daemon import stop

import tensorheap as th

NUMBER = th.Tensor((1,), "int32")


def value_of(frame):
    with frame.read(timeout=30) as array:
        return int(array[0])


def drain(subscriber):
    """The numbers in the frames that are waiting."""
    values = []
    while frame := subscriber.try_receive():
        with frame:
            values.append(value_of(frame))
    return values


def readable(endpoint, timeout=0):
    poll = select.poll()
    poll.register(endpoint.fileno(), select.POLLIN)
    return bool(poll.poll(timeout * 1000))


@contextlib.contextmanager
def stopped(pid):
    stop(pid)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def limit_files(count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))


def become_ordinary_user(uid):
    """Root is exempt from the kernel's limit on unread descriptors."""
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(uid)
        os.setuid(uid)
