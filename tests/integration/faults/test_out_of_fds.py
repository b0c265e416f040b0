"""Running out of fds, on either side, is a clear error that leaks nothing."""

import contextlib
import gc
import os
import resource

import pytest
from integration.faults.probes import (
    fds,
    names,
    receives,
    refused,
    resources,
    resources_at_rest,
    send,
    settles,
)

import tensorheap as th


@contextlib.contextmanager
def only_spare_fds(count):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    highest = max(map(int, os.listdir("/proc/self/fd")))
    resource.setrlimit(resource.RLIMIT_NOFILE, (highest + 64, before[1]))
    filler = []
    try:
        with contextlib.suppress(OSError):
            while True:
                filler.append(os.open("/", os.O_PATH))
        for _ in range(count):
            os.close(filler.pop())
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
        for fd in filler:
            os.close(fd)


def succeeds_with_enough(daemon, attempt):
    """Tries with no fd to spare, then one, and so on. Each failure must leave nothing behind."""
    gc.collect()
    before = resources_at_rest(daemon), fds()
    for spare in range(40):
        try:
            with only_spare_fds(spare):
                result = attempt()
        except th.OutOfFds as error:
            assert "limit" in str(error)
        else:
            assert spare > 0
            return result
        settles(lambda: (resources(daemon), fds()), before)
    pytest.fail("it never succeeded")


def test_a_client_that_cannot_connect(daemon):
    def connect_and_call():
        with th.connect() as client:
            client.release_all()

    # The first use of the package imports modules, which takes fds too.
    connect_and_call()
    succeeds_with_enough(daemon, connect_and_call)


@pytest.mark.parametrize("call", ["allocate", "open", "publish", "subscribe"])
def test_a_client_that_cannot_take_what_it_asked_for(daemon, call):
    with th.connect(cache_bytes=0) as other, th.connect(cache_bytes=0) as client:
        buffer, publisher = other.allocate(64), other.publish("camera", 64)
        token = buffer.share()
        client.release_all()
        attempts = {
            "allocate": lambda: client.allocate(64),
            "open": lambda: client.open(token),
            "publish": lambda: client.publish("mine", 64),
            "subscribe": lambda: client.subscribe("camera"),
        }
        made = succeeds_with_enough(daemon, attempts[call])
        if call == "subscribe":
            send(publisher, 1)
            assert receives(made, 1)


def test_a_lossless_subscriber_that_runs_out_loses_no_frame(daemon):
    with th.connect() as source, th.connect() as sink:
        publisher = source.publish("camera", 64)
        subscriber = sink.subscribe("camera", policy="lossless")
        for number in range(4):
            send(publisher, number)
        with only_spare_fds(0), refused("out_of_fds"):
            subscriber.receive(timeout=30)
        assert all(receives(subscriber, number) for number in range(4))


def test_a_publisher_that_runs_out_says_so_and_its_new_subscriber_misses_nothing(daemon):
    with th.connect() as source, th.connect() as sink:
        publisher = source.publish("camera", 64)
        subscriber = sink.subscribe("camera", policy="lossless")
        with only_spare_fds(0), refused("out_of_fds"):
            publisher.acquire(timeout=30).send()
        send(publisher, 1)
        assert receives(subscriber, 1)


def test_a_daemon_that_runs_out_refuses_new_work_and_keeps_the_old(start_daemon):
    daemon = start_daemon(prefix=["prlimit", "--nofile=400:400"])
    empty = resources_at_rest(daemon)
    with th.connect(cache_bytes=0) as client:
        publisher, subscriber = client.publish("camera", 64), client.subscribe("camera")
        held = []
        with refused("out_of_fds", "daemon", "limit"):
            for _ in range(400):
                held.append(client.allocate(64, name="held"))
        for _ in range(2):
            for attempt in (
                th.connect,
                lambda: client.allocate(64),
                lambda: client.publish("another", 64),
                lambda: client.subscribe("camera"),
            ):
                with refused("out_of_fds", "daemon"):
                    attempt()
            # It can still be looked at, and can still come back from a crash.
            assert names(daemon).count("held") == len(held)
            send(publisher, 1)
            assert receives(subscriber, 1)
            daemon.crash()
        del held[:20]
        with th.connect() as newcomer:
            newcomer.subscribe("camera")
    settles(lambda: resources(daemon), empty)


def test_a_join_that_would_run_the_publisher_out_is_refused(daemon, spawn):
    def publisher():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        with th.connect() as client:
            frames = client.publish("camera", 64)
            yield
            send(frames, 1)

    child = spawn(publisher)
    child.result()
    daemon.crash()
    with th.connect() as client:
        with refused("out_of_fds", "publisher", "ulimit"):
            client.subscribe("camera", depth=1024)
        subscriber = client.subscribe("camera", depth=400)
        child.step()
        assert receives(subscriber, 1)
