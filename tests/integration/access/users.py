"""Real, unprivileged users. The kernel reports the effective ids of whoever connects."""

import contextlib
import ctypes
import dataclasses
import os

import numpy  # noqa: F401  (imported while we can still read any directory)
import pytest
from integration.protocol.raw import Channel, message

import tensorheap as th
import tensorheap._queues  # Likewise; connect() would import it.

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two other users")

STAFF = 61100
PR_SET_DUMPABLE = 4


@dataclasses.dataclass(frozen=True)
class User:
    """`with user:` acts as that user, with no capabilities."""

    uid: int
    groups: tuple[int, ...] = ()
    primary_group: int | None = None
    _saved: list = dataclasses.field(default_factory=list)

    def __enter__(self):
        message("Empty")  # Reads the .proto files.
        self._saved.append((os.getgroups(), os.getegid()))
        os.setgroups(self.groups)
        os.setegid(self.primary_group or self.uid)
        os.seteuid(self.uid)
        return self

    def __exit__(self, *_):
        groups, gid = self._saved.pop()
        os.seteuid(0)
        os.setegid(gid)
        os.setgroups(groups)
        # Changing the uid cleared this, and took /proc/self away from us.
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 1)

    def connect(self, **options):
        with self:
            client = th.connect(name=f"user-{self.uid}", **options)
            # After this both of its sockets are connected.
            client.release_all()
            return client

    def asks(self, daemon, method, /, **fields):
        with self, contextlib.closing(Channel(daemon.dir)) as channel:
            return channel.call(method, **fields)


ROOT = User(0)
ALICE = User(61001)
BOB = User(61002)
#: In STAFF by a supplementary group, and by the primary one.
CAROL = User(61003, groups=(61099, STAFF))
DAVE = User(61004, primary_group=STAFF)
#: For a daemon that does not run as root.
SERVICE = 61010
