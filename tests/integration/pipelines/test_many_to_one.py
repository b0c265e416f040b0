"""Shared streams, patterns and batches."""

import ctypes
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from integration.faults.probes import refused, settles
from integration.pipelines.helpers import (
    BOXES,
    RESULT,
    boxes,
    contents,
    next_contents,
    send_numbers,
    start,
    taken,
)
from integration.streams.helpers import NUMBER, drain

import tensorheap as th


def test_order_holds_for_each_publisher_and_the_last_to_finish_ends_the_stream(client, spawn):
    def publish(first):
        publisher = th.connect().publish("results", NUMBER, shared=True)
        yield
        send_numbers(publisher, range(first, first + 200))
        publisher.finish()

    subscriber = client.subscribe("results", policy="lossless")
    children = [spawn(publish, first) for first in (0, 1000, 2000)]
    for child in children:
        child.result()
    for child in children:
        child.resume()
    by_epoch = {}
    for frame in subscriber:
        by_epoch.setdefault(frame.origin.epoch, []).append(taken(frame))
    assert sorted(by_epoch.values()) == [list(range(n, n + 200)) for n in (0, 1000, 2000)]


def test_a_shared_stream_goes_on_while_any_publisher_is_left(client):
    first, second = (client.publish("s", NUMBER, shared=True) for _ in range(2))
    subscriber = client.subscribe("s")
    first.finish()
    assert subscriber.try_receive() is None and subscriber.connected
    second.send([1])
    second.finish()
    assert [taken(frame) for frame in subscriber] == [1]


def test_publishers_that_disagree_are_refused_and_harm_nobody(client):
    shared, _alone = client.publish("s", BOXES, shared=True), client.publish("alone", BOXES)
    subscriber = client.subscribe("s")
    with refused("layout_mismatch", "100", "50"):
        client.publish("s", th.Tensor((th.UpTo(50), 6), "float32"), shared=True)
    with refused("already_published", "shared"):
        client.publish("s", BOXES)
    with refused("already_published", "shared"):
        client.publish("alone", BOXES, shared=True)
    shared.send(boxes(2))
    assert next_contents(subscriber).shape == (2, 6)


@pytest.mark.parametrize("names", [["s"] * 3, ["s0", "s1", "s2"]], ids=["shared", "pattern"])
def test_busy_publishers_take_turns(client, names):
    publishers = [client.publish(name, NUMBER, shared=True) for name in names]
    subscriber = client.subscribe(pattern="s*") if "s0" in names else client.subscribe("s")
    for number, publisher in enumerate(publishers):
        send_numbers(publisher, [number] * 4)
    seen = drain(subscriber)
    assert [sorted(seen[start : start + 3]) for start in range(0, 12, 3)] == [[0, 1, 2]] * 4


def test_a_publisher_that_scribbles_sizes_harms_only_its_own_frames(client, spawn):
    def scribble():
        publisher = th.connect().publish("s", BOXES, shared=True)
        publisher.send(boxes(77))
        changed = 0
        for line in Path("/proc/self/maps").read_text().splitlines():
            first, end = (int(edge, 16) for edge in line.split()[0].split("-"))
            if "/memfd:" in line and "link" in line and line not in inherited:
                words = np.ctypeslib.as_array(
                    (ctypes.c_uint64 * ((end - first) // 8)).from_address(first)
                )
                changed += (words == 77).sum()
                words[words == 77] = 2**40
        yield changed

    honest, subscriber = client.publish("s", BOXES, shared=True), client.subscribe("s")
    inherited = Path("/proc/self/maps").read_text().splitlines()
    assert spawn(scribble).result() == 1
    with refused("protocol", 2**40, "bound of 100"):
        subscriber.receive(timeout=30)
    for count in range(20):
        honest.send(boxes(count), timeout=30)
        assert np.array_equal(next_contents(subscriber), boxes(count))


def test_a_pattern_reads_streams_of_any_layout_now_or_later_and_never_ends(connect):
    source = connect("source")
    early, other = source.publish("cam/0", NUMBER), source.publish("mic/0", NUMBER)
    cameras = connect("detector").subscribe(pattern="cam/*")
    late = source.publish("cam/1", RESULT)
    assert (other.subscribers, cameras.connected, cameras.layout) == (0, True, None)
    other.send([9])
    early.send([1])
    late.send({"boxes": boxes(2), "mask": np.ones((1, 1), "uint8")})
    seen = {frame.stream: contents(frame) for frame in cameras.receive_batch(2, linger=30)}
    assert seen["cam/0"] == 1 and seen["cam/1"]["boxes"].shape == (2, 6)
    early.finish()
    late.finish()
    with refused("timeout", "cam/*"):
        cameras.receive(timeout=0.01)
    again = source.publish("cam/0", BOXES)
    again.send(boxes(5))
    assert next_contents(cameras).shape == (5, 6)


def test_a_stream_that_does_not_suit_a_pattern_is_left_out_and_a_timeout_says_why(client):
    cameras = client.subscribe(pattern="cam/*", layout=NUMBER)
    good, odd = client.publish("cam/good", NUMBER), client.publish("cam/odd", BOXES)
    odd.send(boxes(1))
    good.send([1])
    assert drain(cameras) == [1]
    with refused("timeout", "cam/odd", "float32"):
        cameras.receive(timeout=0.01)


def test_a_patterns_hold_is_for_all_its_streams_and_its_depth_for_each(client):
    publishers = [client.publish(f"cam/{n}", NUMBER) for n in range(3)]
    cameras = client.subscribe(pattern="cam/[0-9]", depth=2, hold=2)
    for publisher in publishers:
        send_numbers(publisher, range(3))
    held = cameras.receive_batch(8)
    with refused("hold_limit"):
        cameras.receive()
    assert sorted([*map(taken, held), *drain(cameras)]) == [1, 1, 1, 2, 2, 2]
    assert cameras.dropped == 3


def test_a_name_is_not_a_pattern_and_one_of_them_is_needed(client):
    publisher, _literal = client.publish("cam/0", NUMBER), client.subscribe("cam/*")
    assert publisher.subscribers == 0
    for arguments in ({}, {"name": "a", "pattern": "b"}, {"pattern": True}):
        with pytest.raises(TypeError, match="pattern"):
            client.subscribe(**arguments)
    with refused("invalid_argument", "empty"):
        client.subscribe("a", group="")


def test_patterns_and_shared_streams_outlast_the_daemon(daemon, connect):
    source, everything = connect("source"), connect("recorder").subscribe(pattern="*")
    first = source.publish("a", NUMBER, shared=True)
    daemon.crash()
    others = [source.publish(name, NUMBER, shared=True) for name in "ab"]
    for number, publisher in enumerate([first, *others]):
        publisher.send([number], timeout=30)
    assert sorted(taken(everything.receive(timeout=30)) for _ in range(3)) == [0, 1, 2]


def test_a_dead_publishers_memory_goes_and_the_others_carry_on(daemon, client, spawn):
    def publish():
        publisher = th.connect().publish("s", NUMBER, shared=True)
        yield publisher.send([5])

    survivor, subscriber = client.publish("s", NUMBER, shared=True), client.subscribe("s")
    pool = len(daemon.buffers())
    child = spawn(publish)
    child.result()
    frame = subscriber.receive(timeout=30)
    child.kill()
    assert taken(frame) == 5
    settles(lambda: (drain(subscriber), len(daemon.buffers())), ([], pool))
    survivor.send([6])
    assert drain(subscriber) == [6]


def test_a_batch_is_as_large_as_asked_for_and_as_the_hold_allows(client):
    publisher, subscriber = client.publish("s", NUMBER), client.subscribe("s", depth=16, hold=5)
    send_numbers(publisher, range(7))
    first = subscriber.receive_batch(2, linger=3600)
    second = subscriber.receive_batch(8, linger=3600)
    assert (type(first), len(first), len(second)) == (list, 2, 3)
    with refused("hold_limit"):
        subscriber.receive_batch(8)
    assert [taken(frame) for frame in first + second] == [0, 1, 2, 3, 4]
    publisher.finish()
    assert [taken(frame) for frame in subscriber.receive_batch(8, linger=3600)] == [5, 6]
    with refused("end_of_stream"):
        subscriber.receive_batch(8)


def test_a_batch_lingers_for_more_but_not_beyond_its_timeout_and_is_never_empty(client):
    publisher, subscriber = client.publish("s", NUMBER), client.subscribe("s")
    with refused("timeout", "no frame"):
        subscriber.receive_batch(2, linger=3600, timeout=0.01)
    with refused("invalid_argument", "at least 1"):
        subscriber.receive_batch(0)
    for waits in ({"linger": 0.02}, {"linger": 3600, "timeout": 0.02}):
        publisher.send([0])
        before = time.monotonic()
        assert len(subscriber.receive_batch(2, **waits)) == 1
        assert time.monotonic() - before >= 0.02
    publisher.send([1])
    threading.Timer(0.02, publisher.send, [[2]]).start()
    assert [taken(frame) for frame in subscriber.receive_batch(2, linger=3600)] == [1, 2]


def test_ctrl_c_ends_a_lingering_batch_and_loses_none_of_it(spawn, daemon):
    def gather():
        client = th.connect()
        publisher, subscriber = client.publish("s", NUMBER), client.subscribe("s", hold=4)
        send_numbers(publisher, [1, 2])
        yield
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            subscriber.receive_batch(4, linger=3600)
        yield drain(subscriber)

    assert start(spawn, gather).result() == [1, 2]
