"""Promises 10 and 11: timeouts hold, and every way of waiting learns the same things."""

import asyncio
import concurrent.futures
import contextlib
import os
import select
import signal
import time

import pytest
from integration.faults.probes import refused, send, settles
from integration.streams.helpers import NUMBER, drain, readable, stopped
from support.daemon import wait_until

import tensorheap as th

MANY = 80


def join_many():
    """More than the daemon sends to a publisher that makes no call."""
    clients = [th.connect(), th.connect()]
    subscribers = [each.subscribe("camera", depth=2) for each in clients for _ in range(MANY // 2)]
    index = yield
    while True:
        index = yield drain(subscribers[index]), subscribers[index].dropped


def test_links_that_a_stopped_daemon_holds_back_delay_frames_once_and_are_counted(
    daemon, connect, spawn
):
    publisher = connect("camera").publish("camera", NUMBER)
    viewers = spawn(join_many)
    viewers.result()
    with stopped(daemon.pid):
        # It could give this reason only by returning before its patience with the daemon ends.
        with refused("timeout", "has yet to send their links"):
            publisher.acquire(timeout=0.01)
        assert publisher.try_acquire() is None
        assert publisher.subscribers == MANY
        send(publisher, 0)
        publisher.try_acquire().release()
    wait_until(lambda: send(publisher, 1) or viewers.step(-1)[0])
    assert viewers.step(0)[0][-1] == 1
    assert viewers.step(-1)[1] >= 1


def test_an_event_loop_is_woken_when_the_wait_for_a_stopped_daemon_ends(daemon, connect, spawn):
    publisher = connect("camera").publish("camera", NUMBER)
    spawn(join_many).result()
    with stopped(daemon.pid):
        assert publisher.try_acquire() is None and not readable(publisher)
        assert readable(publisher, timeout=30) and publisher.try_acquire()


def test_a_first_forward_keeps_to_its_timeout_while_the_daemon_is_stopped(daemon, connect):
    source, stage = connect("source"), connect("stage", call_timeout=3600)
    camera, inlet = source.publish("in", NUMBER), stage.subscribe("in")
    outlet, viewer = stage.publish("out", NUMBER, forward_only=True), source.subscribe("out")
    send(camera, 5)
    frame = inlet.receive(timeout=30)
    with stopped(daemon.pid):
        with refused("timeout", "has not answered"):
            outlet.forward(frame, timeout=0.05)
        outlet.forward(frame, timeout=0)
        assert drain(viewer) == [5]


@pytest.mark.parametrize("trigger", [0, select.EPOLLET], ids=["level", "edge"])
def test_the_fd_is_quiet_at_the_hold_limit_and_fires_on_release(connect, trigger):
    publisher = connect("camera").publish("camera", NUMBER)
    subscriber = connect("detector").subscribe("camera", hold=1)
    with select.epoll() as loop:
        loop.register(subscriber.fileno(), select.EPOLLIN | trigger)
        send(publisher, 0)
        assert loop.poll(30)
        held = subscriber.try_receive()
        assert subscriber.at_hold_limit and subscriber.try_receive() is None
        send(publisher, 1)
        assert not loop.poll(0)
        with refused("hold_limit"):
            subscriber.try_receive()
        assert not loop.poll(0)
        held.release()
        assert loop.poll(0)
        held = subscriber.try_receive()
        publisher.finish()
        assert loop.poll(30)
        with refused("end_of_stream"):
            subscriber.try_receive()


def test_the_fd_is_readable_just_while_a_frame_can_be_had(connect):
    publisher = connect("camera").publish("camera", NUMBER, hold=1)
    subscriber = connect("detector").subscribe("camera", policy="lossless", depth=3)
    assert not readable(subscriber)
    for number in range(3):
        assert readable(publisher)
        frame = publisher.try_acquire()
        assert not readable(publisher), number
        frame.send()
    assert not readable(publisher)
    for _ in range(3):
        assert readable(subscriber)
        subscriber.try_receive().release()
        assert readable(publisher)
    assert not readable(subscriber)


def test_waiting_at_the_hold_limit_fails_at_once_and_names_views(connect):
    publisher = connect("camera").publish("camera", NUMBER)
    subscriber = connect("detector").subscribe("camera", hold=1)
    send(publisher, 0)
    with subscriber.receive(timeout=30) as frame, frame.read() as array:
        kept = array
    with refused("hold_limit", "views"):
        subscriber.receive()
    with refused("hold_limit"):
        asyncio.run(subscriber.receive_async())
    assert kept[0] == 0


def test_polling_callers_learn_of_deaths_without_a_daemon(daemon, connect, spawn):
    def stall():
        _subscriber = th.connect().subscribe("camera", policy="lossless")
        yield

    publisher = connect("camera").publish("camera", NUMBER)
    unlinked = connect("viewer").subscribe("elsewhere")
    child = spawn(stall)
    child.result()
    while frame := publisher.try_acquire():
        frame.send()
    server = daemon.pid
    daemon.process.kill()
    # It may have ended with its parent.
    with contextlib.suppress(ProcessLookupError):
        os.kill(server, signal.SIGKILL)
    child.kill()
    wait_until(publisher.try_acquire)
    with refused("state_lost"):
        wait_until(unlinked.try_receive)


def test_no_thread_takes_the_wake_up_of_another(connect):
    publisher = connect("camera").publish("camera", NUMBER, hold=1)
    viewer = connect("viewer")
    for count in range(1, 9):
        frame = publisher.acquire()
        with concurrent.futures.ThreadPoolExecutor(3) as threads:
            joined = threads.submit(publisher.wait_for_subscribers, 1)
            others = [threads.submit(lambda: publisher.acquire().release()) for _ in range(2)]
            # Any moment must do, so try several.
            time.sleep(0.002 * count)
            with viewer.subscribe("camera"):
                try:
                    joined.result(timeout=30)
                finally:
                    frame.release()
            assert [each.result(timeout=30) for each in others] == [None, None]
        settles(lambda: publisher.subscribers, 0)


def test_a_timeout_tells_none_since_joining_from_none_since_the_last(connect):
    publisher = connect("camera").publish("camera", NUMBER)
    send(publisher, 0)
    subscriber = connect("viewer").subscribe("camera")
    with refused("timeout", "none since this subscriber joined"):
        subscriber.receive(timeout=0)
    send(publisher, 1)
    assert drain(subscriber) == [1]
    with refused("timeout", "none since the last"):
        subscriber.receive(timeout=0)


def test_releases_and_closes_reach_a_daemon_that_was_stopped_meanwhile(daemon, connect):
    client = connect("worker")
    buffers = [client.allocate(64) for _ in range(700)]
    publisher = client.publish("camera", NUMBER)
    with stopped(daemon.pid):
        for buffer in buffers:
            buffer.release()
        publisher.close()
    settles(daemon.buffers, [])
    assert connect("successor").publish("camera", NUMBER).subscribers == 0
