import os

import pytest
from integration.access.users import SERVICE
from integration.faults.actors import actor  # noqa: F401
from integration.faults.children import spawn  # noqa: F401
from integration.faults.probes import receives, resources, resources_at_rest, send, settles
from integration.protocol.raw import RawClient

import tensorheap as th


@pytest.fixture
def raw(daemon):
    with RawClient(daemon.dir) as client:
        yield client


@pytest.fixture
def small_daemon(start_daemon):
    """With few fds, and not root, which the kernel exempts from its limit on fds in flight."""
    user = {"user": SERVICE, "group": SERVICE, "extra_groups": []} if os.geteuid() == 0 else {}
    return start_daemon(prefix=["prlimit", "--nofile=1024:1024"], **user)


class Bystander:
    """A well-behaved client, which nothing that another does may harm."""

    def __init__(self, daemon):
        self.daemon, self.pid = daemon, daemon.pid
        self.client = th.connect(cache_bytes=0)
        self.publisher = self.client.publish("bystander", 64)
        self.subscriber = self.client.subscribe("bystander")
        self.is_served()
        self.before = resources_at_rest(daemon)

    def is_served(self):
        with self.client.allocate(4096) as buffer, th.connect() as newcomer:
            newcomer.open(buffer.share())
            # This one is by gRPC, which may have closed an idle connection to save memory.
            assert buffer.regions == ()
        send(self.publisher, 1)
        assert receives(self.subscriber, 1)
        assert self.daemon.pid == self.pid, "the daemon crashed"

    def finds_nothing_left(self):
        self.is_served()
        settles(lambda: resources(self.daemon), self.before)


@pytest.fixture
def bystander(small_daemon):
    bystander = Bystander(small_daemon)
    yield bystander
    bystander.client.close()
