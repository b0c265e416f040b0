"""Promise 13 for streams: each frame goes to one member, and a dead member's go to another."""

import concurrent.futures
import os
import select

import pytest
from integration.faults.probes import refused, settles
from integration.pipelines.helpers import POISON, read_or_die, send_numbers, start, taken
from integration.streams.helpers import NUMBER, drain, readable, stopped, value_of
from support.daemon import wait_until

import tensorheap as th


def join(client, policy="lossless", **options):
    return client.subscribe("camera", group="detector", policy=policy, **options)


def holder():
    """A member that receives as many frames as it is told to, and keeps them."""
    member, held = join(th.connect(), hold=4), []
    count = yield
    while True:
        held += [member.receive(timeout=30) for _ in range(count)]
        count = yield [(value_of(frame), frame.redelivered) for frame in held]


def take_all(member):
    """Runs in a thread until the stream ends. Gives the batches, as (number, redelivered)."""
    batches = []
    while True:
        try:
            batch = member.receive_batch(4, linger=0.01, timeout=30)
        except th.EndOfStream:
            return batches
        batches.append([(taken(frame), frame.redelivered) for frame in batch])


@pytest.fixture
def threads():
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        yield pool


@pytest.fixture
def camera(connect):
    return connect("camera").publish("camera", NUMBER)


def test_a_group_counts_as_one_subscriber_and_each_frame_goes_to_one_member(
    camera, connect, spawn, threads
):
    def work():
        member = join(th.connect())
        yield
        yield [taken(frame) for frame in member]

    members = [start(spawn, work) for _ in range(3)]
    client = connect("others")
    others = [client.subscribe("camera", policy="lossless", group=g) for g in (None, "recorder")]
    assert camera.subscribers == 3
    seen = [threads.submit(lambda other: list(map(taken, other)), other) for other in others]
    send_numbers(camera, range(500))
    camera.finish(timeout=30)
    shares = [member.result() for member in members]
    assert sorted(number for share in shares for number in share) == list(range(500))
    assert all(share == sorted(share) for share in shares)
    assert [each.result() for each in seen] == [list(range(500))] * 2


def test_members_must_agree_on_the_policy(client):
    _first = join(client)
    with refused(("conflict", "invalid_argument"), "detector", "lossless"):
        join(client, "latest")


@pytest.mark.parametrize("policy", ["latest", "lossless"])
def test_work_goes_to_whoever_is_free(camera, client, policy):
    members = [join(client, policy, hold=1) for _ in range(2)]
    assert [member.try_receive() for member in members] == [None, None]
    camera.send([0])
    held = [member.try_receive() for member in members]
    free = members[held.index(None)]
    for number in range(1, 20):
        assert free.try_receive() is None
        camera.send([number])
        assert taken(free.try_receive()) == number


def test_a_stopped_member_delays_only_the_frames_that_it_already_has(camera, client, spawn):
    child = spawn(holder)
    child.result()
    camera.send([0])
    assert child.step(1) == [(0, False)]
    other, seen = join(client), []
    with stopped(child.pid):
        for number in range(1, 100):
            camera.send([number], timeout=30)
            seen += drain(other)
    delayed = sorted(set(range(1, 100)) - set(seen))
    assert len(delayed) <= 4
    assert [number for number, _ in child.step(len(delayed))] == [0, *delayed]


def test_a_full_lossless_group_makes_the_publisher_wait_and_a_latest_one_drops(camera, client):
    with join(client, depth=2) as first, join(client, depth=2) as second:
        send_numbers(camera, range(4))
        with refused("timeout", "test"):
            camera.send([4], timeout=0.01)
        assert sorted(drain(first) + drain(second)) == [0, 1, 2, 3]
    members = [join(client, "latest", depth=2) for _ in range(2)]
    send_numbers(camera, range(50))
    seen = drain(members[0]) + drain(members[1])
    assert 49 in seen and len(set(seen)) + sum(member.dropped for member in members) == 50


def test_what_a_dead_member_had_goes_to_another_and_what_it_had_received_comes_alone(
    camera, client, spawn, threads
):
    child = spawn(holder)
    child.result()
    send_numbers(camera, range(4))
    assert child.step(2) == [(0, False), (1, False)]
    batches = threads.submit(take_all, join(client, hold=4))
    child.kill()
    send_numbers(camera, range(4, 8))
    camera.finish(timeout=30)
    frames = sorted(frame for batch in batches.result() for frame in batch)
    assert frames == [(number, number < 2) for number in range(8)]
    assert [(0, True)] in batches.result() and [(1, True)] in batches.result()


def test_a_redelivered_frame_keeps_all_that_it_was_sent_with(connect, spawn):
    camera = connect("camera").publish("camera", th.Tensor(th.UpTo(9), "int32"))

    def hold_unread():
        member = join(th.connect())
        yield
        _frame = member.receive(timeout=30)
        yield

    child, fence = start(spawn, hold_unread), os.eventfd(0)
    camera.send([7, 8], metadata=b"why", timestamp=5, origin=("file", 1, 2), fence=fence)
    child.result()
    other = join(connect("other"))
    child.kill()
    frame = wait_until(lambda: camera.try_acquire().release() or other.try_receive())
    assert (frame.redelivered, frame.sequence, frame.layout.shape) == (True, 0, (2,))
    assert (frame.metadata, frame.timestamp, frame.origin) == (b"why", 5, ("file", 1, 2))
    with refused("timeout", "fence"):
        frame.read(timeout=0)
    os.eventfd_write(fence, 1)
    os.close(fence)
    assert value_of(frame) == 7


def test_a_member_that_leaves_passes_its_queue_on(camera, client, threads):
    leaver = join(client)
    send_numbers(camera, range(4))
    assert taken(leaver.receive()) == 0
    batches = threads.submit(take_all, join(client))
    leaver.close()
    camera.finish(timeout=30)
    assert sorted(frame for batch in batches.result() for frame in batch) == [
        (number, False) for number in (1, 2, 3)
    ]


def test_members_that_leave_while_they_are_sent_a_frame_lose_none(camera, client, spawn):
    def come_and_go():
        own = th.connect()
        yield
        for _ in range(300):
            # It is woken by the buffer's descriptor, which goes ahead of the frame.
            with join(own) as member:
                readable(member, 0.01)
        os.eventfd_write(done, 1)

    done, stayer, count = os.eventfd(0), join(client, depth=1), 0
    start(spawn, come_and_go)
    seen = []
    while not select.select([done], [], [], 0)[0]:
        if frame := camera.try_acquire():
            frame.fill([count])
            frame.send()
            count += 1
        seen += drain(stayer)
    os.close(done)
    wait_until(lambda: camera.subscribers and not seen.extend(drain(stayer)) and len(seen) >= count)
    assert sorted(seen) == list(range(count))


def test_a_poisonous_frame_kills_two_members_and_takes_no_other_frame_with_it(
    daemon, camera, client, spawn, threads
):
    def work():
        own = th.connect()
        member, results = join(own, hold=4), own.publish("results", NUMBER, shared=True)
        yield
        while True:
            batch = member.receive_batch(4, linger=0.05)
            numbers = [read_or_die(frame) for frame in batch]
            for frame, number in zip(batch, numbers, strict=True):
                results.send([number])
                frame.release()

    results = client.subscribe("results", policy="lossless", depth=64)
    members = [start(spawn, work) for _ in range(4)]
    send_numbers(camera, [*range(10), POISON, *range(10, 30)])

    def pump():
        with camera.acquire(timeout=30):
            return sum(not member.process.is_alive() for member in members)

    settles(pump, 2)
    seen = []
    settles(lambda: pump() and (seen.extend(drain(results)) or sorted(seen)), list(range(30)))
    stream = next(each for each in daemon.json("streams")["streams"] if each["name"] == "camera")
    assert stream["lost"] == 1 and pump() == 2


def test_finish_waits_for_the_group_only_if_it_is_given_a_timeout(camera, client, threads):
    member = join(client)
    send_numbers(camera, range(2))
    frame = member.receive()
    with refused("timeout", "test"):
        camera.finish(timeout=0.01)
    camera.send([2])
    finished = threads.submit(camera.finish, timeout=None)
    assert not concurrent.futures.wait([finished], 0.05).done
    assert [taken(frame), *map(taken, member)] == [0, 1, 2]
    finished.result(30)
    again, member = client.publish("camera", NUMBER), join(client)
    again.send([3])
    again.finish()
    assert [taken(frame) for frame in member] == [3]


def test_finish_is_not_held_up_by_a_loop_variable(camera, client, threads):
    member = join(client)
    seen = threads.submit(lambda: [value_of(frame) for frame in member])
    send_numbers(camera, range(10))
    camera.finish(timeout=30)
    assert seen.result(30) == list(range(10))


def test_a_group_with_no_member_left_holds_nobody_up(daemon, camera, client, spawn):
    pool, child = len(daemon.buffers()), spawn(holder)
    child.result()
    send_numbers(camera, range(3))
    child.step(1)
    child.kill()
    send_numbers(camera, range(50))
    settles(lambda: (camera.subscribers, len(daemon.buffers())), (0, pool))
    camera.finish(timeout=30)


def test_a_group_shares_a_pattern_and_outlasts_the_daemon(daemon, connect):
    source, detectors = connect("source"), connect("detectors")

    def member():
        return detectors.subscribe(pattern="cam/*", group="detector", policy="lossless")

    cameras, members = [source.publish("cam/0", NUMBER)], [member()]
    daemon.crash()
    cameras.append(source.publish("cam/1", NUMBER))
    members.append(member())
    assert [camera.subscribers for camera in cameras] == [1, 1]
    for index, camera in enumerate(cameras):
        send_numbers(camera, range(8 * index, 8 * index + 8))
    assert sorted(drain(members[0]) + drain(members[1])) == list(range(16))


def test_forwarded_frames_are_shared_out_and_redelivered(connect, spawn):
    source, stage = connect("source").publish("in", NUMBER), connect("stage")
    inlet = stage.subscribe("in", policy="lossless")
    outlet, child = stage.publish("camera", NUMBER, forward_only=True), spawn(holder)
    child.result()

    def relay(number):
        source.send([number], timeout=30)
        outlet.forward(inlet.receive(timeout=30), timeout=30)

    relay(0)
    child.step(1)
    other, seen = join(connect("other")), []
    child.kill()
    settles(lambda: outlet.subscribers, 1)
    for number in range(1, 60):
        relay(number)
        seen += drain(other)
    settles(
        lambda: outlet.subscribers and (seen.extend(drain(other)) or sorted(seen)), [*range(60)]
    )
