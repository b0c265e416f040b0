"""Promise 9: descriptors are budgeted for the whole process, and only newcomers are refused."""

import contextlib
import os
import socket

import pytest
from integration.faults.probes import receives, send, settles
from integration.streams.helpers import (
    NUMBER,
    become_ordinary_user,
    drain,
    limit_files,
    value_of,
)

import tensorheap as th


@pytest.mark.parametrize(("depth", "policy"), [(1, "latest"), (4, "lossless"), (20, "latest")])
def test_joins_are_refused_before_they_exhaust_a_process_of_several_publishers(
    connect, spawn, depth, policy
):
    def publish():
        limit_files(256)
        client = th.connect()
        publishers = [client.publish(f"camera-{number}", NUMBER) for number in range(3)]
        while True:
            value = yield
            for publisher in publishers:
                send(publisher, value)

    cameras = spawn(publish)
    cameras.result()
    viewer, subscribers = connect("viewer"), []
    with pytest.raises(th.OutOfFds, match="publisher"):
        for number in range(120):
            stream = f"camera-{number % 3}"
            subscribers.append(viewer.subscribe(stream, depth=depth, policy=policy))
            cameras.step(number)
            assert all(drain(each) == [number] for each in subscribers)
    assert len(subscribers) >= 3
    cameras.step(-1)
    assert all(drain(each) == [-1] for each in subscribers)


def test_a_subscriber_is_refused_or_can_hold_all_that_it_asked_for(connect, spawn):
    def record():
        limit_files(256)
        client, subscribers = th.connect(), []
        with pytest.raises(th.OutOfFds, match="subscriber"):
            for number in range(8):
                options = {"policy": "lossless", "depth": 2, "hold": 40}
                subscribers.append(client.subscribe(f"camera-{number}", **options))
        yield len(subscribers)
        held = [each.receive(timeout=30) for _ in range(40) for each in subscribers]
        yield sorted({value_of(frame) for frame in held})

    recorder = spawn(record)
    admitted = recorder.result()
    assert admitted >= 3
    client = connect("cameras")
    publishers = [client.publish(f"camera-{number}", NUMBER) for number in range(admitted)]
    recorder.resume()
    for number in range(40):
        for publisher in publishers:
            send(publisher, number)
    assert recorder.result() == list(range(40))


def test_a_deep_idle_queue_costs_another_subscriber_no_descriptors(connect, spawn):
    def keep_up():
        limit_files(64)
        subscriber = th.connect().subscribe("camera", policy="lossless")
        yield
        yield all(receives(subscriber, number) for number in range(900))

    fast = spawn(keep_up)
    fast.result()
    client = connect("camera")
    publisher = client.publish("camera", NUMBER)
    idle = connect("idle").subscribe("camera", depth=300)
    fast.resume()
    for number in range(900):
        send(publisher, number)
    assert fast.result()
    assert (drain(idle), idle.dropped) == (list(range(600, 900)), 600)


@pytest.mark.parametrize("policy", ["latest", "lossless"])
def test_descriptors_that_idle_subscribers_leave_unread_starve_nobody(daemon, spawn, policy):
    def as_user(function):
        def run():
            become_ordinary_user(61500)
            limit_files(512)
            yield from function()

        child = spawn(run)
        child.result()
        return child

    def publish():
        publisher = th.connect().publish("camera", NUMBER)
        while True:
            value = yield
            fence = os.eventfd(1)
            frame = publisher.acquire(timeout=30)
            with frame.write() as array:
                array[0] = value
            frame.send(fence=fence)
            os.close(fence)

    def idle():
        client = th.connect()
        subscribers = [client.subscribe("camera") for _ in range(30)]
        yield
        yield [drain(each) for each in subscribers]

    def healthy():
        subscriber = th.connect().subscribe("camera", policy=policy)
        while True:
            yield drain(subscriber)

    # Loads what the children would otherwise import as another user.
    with th.connect() as client, client.allocate(NUMBER).write():
        os.chmod(daemon.dir, 0o755)
    camera, sleepers = as_user(publish), as_user(idle)
    for number in range(50):
        camera.step(number)
    newcomer = as_user(healthy)
    for number in range(50, 100):
        camera.step(number)
        assert newcomer.step() == [number]
    assert sleepers.step() == [[96, 97, 98, 99]] * 30


def test_pending_fences_make_a_publisher_wait_before_they_use_up_its_descriptors(connect, spawn):
    def publish():
        limit_files(128)
        publisher = th.connect().publish("camera", NUMBER)
        fence = os.eventfd(0)
        yield
        with pytest.raises(th.Timeout, match="descriptors for no more"):
            for _ in range(40):
                publisher.acquire(timeout=0.2).send(fence=fence)
        os.close(os.dup(fence))
        os.eventfd_write(fence, 1)
        yield publisher.acquire(timeout=30).send()

    camera = spawn(publish)
    camera.result()
    # As deep as the publisher has descriptors for.
    viewer = connect("viewer")
    for depth in range(60, 0, -1):
        with contextlib.suppress(th.OutOfFds):
            subscriber = viewer.subscribe("camera", depth=depth)
            break
    last = camera.step()
    assert last >= 2 and len(drain(subscriber)) == last + 1


def test_a_latest_join_does_not_make_a_publisher_wait_for_the_usual_few_fences(connect, spawn):
    def publish():
        limit_files(256)
        client = th.connect()
        publisher = client.publish("camera", NUMBER)
        fence = os.eventfd(0)
        others = [client.publish(f"other-{number}", NUMBER, hold=3) for number in range(4)]
        for other in others * 2:
            other.acquire(timeout=30).send(fence=fence)
        yield
        files = []
        with contextlib.suppress(OSError):
            while True:
                files.append(os.dup(fence))
        yield publisher.acquire(timeout=10).send()

    camera = spawn(publish)
    camera.result()
    with connect("viewer").subscribe("camera", depth=1):
        assert camera.step() == 0


def test_an_idle_publisher_does_not_keep_the_descriptors_of_one_who_left(daemon, spawn):
    def fill_two_queues_in_turn():
        # Beside those that it has inherited, which depend on the tests before.
        limit_files(240 + len(os.listdir("/proc/self/fd")))
        publishers = []
        for name in ("first", "second"):
            client = th.connect()
            with client.subscribe(name, depth=55) as subscriber:
                publishers.append(client.publish(name, NUMBER))
                for number in range(55):
                    send(publishers[-1], number)
                yield drain(subscriber)
            yield

    child = spawn(fill_two_queues_in_turn)
    assert child.result() == list(range(55))
    child.step()
    settles(lambda: len(daemon.buffers()), 2)
    assert child.step() == list(range(55))


def test_a_stage_that_owes_one_frame_does_not_keep_a_whole_pool_open(daemon, connect):
    def open_files():
        publisher.acquire(timeout=30).release()
        return len(os.listdir("/proc/self/fd"))

    publisher, stage, viewer = (
        connect("camera").publish("in", NUMBER),
        connect("stage"),
        connect("v"),
    )
    inlet = stage.subscribe("in", depth=1, hold=1)
    outlet = stage.publish("out", NUMBER, forward_only=True)
    before = open_files()
    deep = viewer.subscribe("out", depth=100)
    for number in range(3):
        send(publisher, number)
        outlet.forward(inlet.receive(timeout=30), timeout=30)
    settles(lambda: open_files() > before + 200, True)
    # The stage makes no more calls, so it does not return what the viewer had.
    deep.close()
    settles(lambda: len(daemon.buffers()) < 20, True)
    settles(lambda: open_files() < before + 50, True)


@pytest.mark.parametrize("cause", ["an earlier publisher", "another program"])
def test_descriptors_left_unread_by_others_do_not_stop_a_publisher(daemon, spawn, cause):
    def run():
        become_ordinary_user(61501)
        limit_files(1024)
        client = th.connect()
        healthy = client.subscribe("camera", policy="lossless")
        idle = [client.subscribe("camera", depth=32) for _ in range(16)]
        sender, _receiver = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if cause == "another program":
            for _ in range(3):
                socket.send_fds(sender, [b"x"], [0] * 230)
        for _ in range(2 if cause == "an earlier publisher" else 1):
            with client.publish("camera", NUMBER) as publisher:
                for number in range(100):
                    send(publisher, number)
                    assert drain(healthy) == [number]
        yield [drain(each)[-1] for each in idle]

    with th.connect() as client, client.allocate(NUMBER).write():
        os.chmod(daemon.dir, 0o755)
    assert spawn(run).result() == [99] * 16
