"""A late subscriber starts with the publisher's last frames."""

import os
import threading

import numpy as np
import pytest
from integration.faults.probes import refused, settles
from integration.pipelines.helpers import BOXES, boxes, contents, send_numbers, taken
from integration.streams.helpers import NUMBER, drain, readable, stopped, value_of

import tensorheap as th


def test_it_reaches_each_late_subscriber_once_while_the_publisher_is_stopped(connect, spawn):
    def publish():
        publisher = th.connect().publish("results", BOXES, retain=1)
        publisher.send(boxes(9))
        publisher.send(boxes(3), metadata=b"last", timestamp=5, origin=("camera", 1, 2))
        yield
        yield publisher.send(boxes(4))

    child = spawn(publish)
    child.result()
    with stopped(child.pid):
        late = [connect("late").subscribe("results", policy=p) for p in ("latest", "lossless")]
        for subscriber in late:
            assert readable(subscriber, 30)
            with subscriber.receive(timeout=30) as frame:
                assert np.array_equal(contents(frame), boxes(3))
                assert (frame.sequence, frame.metadata, frame.timestamp) == (1, b"last", 5)
                assert frame.origin == ("camera", 1, 2)
    child.step()
    for subscriber in late:
        assert subscriber.receive(timeout=30).sequence == 2
        assert subscriber.try_receive() is None and subscriber.dropped == 0


@pytest.mark.parametrize(
    ("retain", "depth", "expected"), [(0, 4, []), (3, 4, [7, 8, 9]), (8, 2, [8, 9])]
)
def test_it_gets_as_many_as_its_depth_allows(client, retain, depth, expected):
    publisher, early = client.publish("s", NUMBER, retain=retain), client.subscribe("s", depth=16)
    send_numbers(publisher, range(10))
    assert drain(client.subscribe("s", depth=depth)) == expected
    assert drain(early) == list(range(10))


def test_a_retained_frame_costs_one_buffer_and_eight_is_the_limit(daemon, client):
    pools = []
    for retain in (0, 3):
        with client.publish("s", NUMBER, retain=retain):
            pools.append(len(daemon.buffers()))
        settles(daemon.buffers, [])
    assert pools[1] == pools[0] + 3
    with refused(("too_large", "invalid_argument"), "retain", 8):
        client.publish("s", NUMBER, retain=9)


def test_it_stays_after_the_publisher_has_finished_until_that_closes(daemon, connect):
    publisher, late = connect("source").publish("s", NUMBER, retain=1), connect("late")
    send_numbers(publisher, [1, 2])
    publisher.finish()
    for _ in range(2):
        assert [taken(frame) for frame in late.subscribe("s")] == [2]
    publisher.close()
    settles(daemon.buffers, [])
    assert late.subscribe("s").try_receive() is None


def test_it_does_not_change_while_a_late_subscriber_holds_it(connect):
    publisher = connect("source").publish("s", NUMBER, retain=1)
    publisher.send([-5])
    subscriber = connect("late").subscribe("s")
    frame = subscriber.receive(timeout=30)
    send_numbers(publisher, range(100))
    assert value_of(frame) == -5


def test_it_keeps_its_fence(connect):
    publisher, fence = connect("source").publish("s", NUMBER, retain=1), os.eventfd(0)
    publisher.send([1], fence=fence)
    subscriber = connect("late").subscribe("s")
    frame = subscriber.receive(timeout=30)
    with refused("timeout", "fence"):
        frame.read(timeout=0)
    os.eventfd_write(fence, 1)
    os.close(fence)
    assert value_of(frame) == 1


def test_it_outlasts_the_daemon(daemon, connect):
    publisher = connect("source").publish("s", NUMBER, retain=2)
    send_numbers(publisher, range(5))
    daemon.crash()
    assert drain(connect("late").subscribe("s")) == [3, 4]


def test_joining_a_busy_publisher_repeats_and_skips_nothing(connect):
    publisher, late = connect("source").publish("s", NUMBER, retain=2), connect("late")
    stop = threading.Event()

    def publish():
        send_numbers(publisher, (n for n, _ in enumerate(iter(stop.is_set, True))))

    thread = threading.Thread(target=publish)
    thread.start()
    try:
        for _ in range(30):
            with late.subscribe("s", policy="lossless") as subscriber:
                frames = (subscriber.receive(timeout=30) for _ in range(8))
                seen = [(frame.sequence, taken(frame)) for frame in frames]
            assert seen == [(n, n) for n in range(seen[0][0], seen[0][0] + 8)]
    finally:
        stop.set()
        thread.join()
