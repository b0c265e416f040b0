"""A late subscriber has its frame from the daemon, so an idle publisher may never meet it."""

import contextlib
import os

import pytest
from integration.faults.probes import put, send, settles
from integration.pipelines.helpers import taken
from integration.streams.helpers import NUMBER, value_of

import tensorheap as th

# The daemon sends an idle publisher only so many links, and holds the rest back.
crowds = pytest.mark.parametrize("crowd", [0, 40], ids=["link unread", "link held back"])


def driver(client):
    return [client.allocate(NUMBER) for _ in range(6)]


def retaining(client, given):
    """A publisher that has sent one frame, and makes no call until the test has it send again."""
    publisher = client.publish("s", NUMBER, retain=1, **({"pool": driver(client)} if given else {}))
    send(publisher, -5)
    return publisher


def come_and_go(client, count):
    for _ in range(count):
        client.subscribe("s", depth=1, hold=1).close()


def subscribers(daemon, count):
    def of_the_stream():
        streams = daemon.json("streams")["streams"]
        return next(len(each["subscribers"]) for each in streams if each["name"] == "s")

    settles(of_the_stream, count)


def buffers_written(publisher):
    ids = set()
    for number in range(30):
        with publisher.acquire(timeout=30) as frame:
            ids.add(frame.id)
            put(frame, number)
            frame.send()
    return ids


@crowds
@pytest.mark.parametrize("given", [False, True])
def test_its_release_fence_holds_after_it_has_left(daemon, connect, crowd, given):
    publisher, late, fence = retaining(connect("source"), given), connect("late"), os.eventfd(0)
    come_and_go(late, crowd)
    with late.subscribe("s", depth=1, hold=1) as subscriber:
        frame = subscriber.receive(timeout=30)
        in_use = frame.id
        frame.release(fence=fence)
    subscribers(daemon, 0)
    assert in_use not in buffers_written(publisher)
    os.eventfd_write(fence, 1)
    os.close(fence)
    if given:
        all_but_the_retained = [publisher.acquire(timeout=30) for _ in range(5)]
        assert in_use in [each.id for each in all_but_the_retained]


@crowds
@pytest.mark.parametrize("given", [False, True])
def test_what_it_forwarded_does_not_change_after_it_has_died(daemon, connect, spawn, crowd, given):
    def forward():
        client = th.connect()
        outlet = client.publish("out", NUMBER, forward_only=True)
        inlet = client.subscribe("s", depth=1, hold=1)
        yield outlet.forward(inlet.receive(timeout=30), timeout=30)
        yield

    publisher = retaining(connect("source"), given)
    come_and_go(connect("crowd"), crowd)
    viewer = connect("viewer").subscribe("out", depth=1, hold=1)
    stage = spawn(forward)
    stage.result()
    frame = viewer.receive(timeout=30)
    stage.kill()
    subscribers(daemon, 0)
    buffers_written(publisher)
    assert value_of(frame) == -5


@pytest.mark.parametrize("policy", ["latest", "lossless"])
@pytest.mark.parametrize("received", [True, False], ids=["held", "queued"])
def test_a_restarted_driver_does_not_refill_it(connect, policy, received):
    source = connect("source")
    pool = driver(source)
    publisher = source.publish("s", NUMBER, pool=pool, retain=1)
    send(publisher, -5)
    publisher.finish()
    subscriber = connect("late").subscribe("s", policy=policy, depth=1, hold=1)
    frame = subscriber.receive(timeout=30) if received else None
    publisher.close()

    publisher = source.publish("s", NUMBER, pool=pool)
    acquired = [publisher.acquire(timeout=30)]
    acquired += iter(publisher.try_acquire, None)
    for each in acquired:
        put(each, 2)
    if received:
        assert value_of(frame) == -5
        frame.release()
    elif policy == "lossless":
        assert taken(subscriber.receive(timeout=30)) == -5
    else:
        # Dropped, to free its buffer.
        with contextlib.suppress(th.EndOfStream):
            assert subscriber.try_receive() is None
    del each
    acquired.clear()
    subscriber.close()
    assert len([publisher.acquire(timeout=30) for _ in pool]) == len(pool)
