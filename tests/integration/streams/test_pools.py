"""How large pools are, who is in them, and who is served when memory is short."""

import os

import pytest
from integration.faults.probes import MIB, put, receives, refused, send, settles
from integration.streams.helpers import NUMBER, drain, stopped, value_of
from support.daemon import wait_until

import tensorheap as th


def driver(client, size=4):
    return [client.allocate(NUMBER) for _ in range(size)]


def test_eight_default_subscribers_share_22_buffers_at_their_worst(daemon, connect):
    publisher = connect("camera").publish("camera", NUMBER)
    subscribers = [connect(f"viewer-{number}").subscribe("camera") for number in range(8)]
    assert len(daemon.buffers()) == 22
    held = []
    for number, subscriber in enumerate(subscribers * 2):
        for each in subscribers:
            if not each.at_hold_limit:
                drain(each)
        send(publisher, number)
        held.append(subscriber.receive(timeout=30))
    for number in range(16, 100):
        send(publisher, number)
    assert len([publisher.acquire(timeout=0) for _ in range(2)]) == 2
    assert [value_of(frame) for frame in held] == list(range(16))
    held.clear()
    assert [drain(each) for each in subscribers] == [[96, 97, 98, 99]] * 8


def test_a_drivers_queues_give_frames_back_but_the_newest_only_at_need(connect):
    client = connect("camera")
    publisher = client.publish("camera", NUMBER, pool=driver(client))
    subscriber = connect("npu").subscribe("camera")
    for number in range(10):
        send(publisher, number)
    with_driver = list(iter(publisher.try_acquire, None))
    assert len(with_driver) == 3
    assert (drain(subscriber), subscriber.dropped) == ([9], 9)
    with_driver.clear()

    held = []
    for number in (10, 11):
        send(publisher, number)
        held.append(subscriber.receive(timeout=30))
    viewer = connect("viewer").subscribe("camera", hold=1)
    send(publisher, 12)
    held.append(viewer.receive(timeout=30))
    for number in range(13, 20):
        send(publisher, number)
    assert [value_of(frame) for frame in held] == [10, 11, 12]
    with refused("exhausted", "fixed"):
        connect("one too many").subscribe("camera", hold=1)


@pytest.mark.parametrize("imported", [False, True], ids=["same buffers", "imported again"])
def test_a_restarted_driver_does_not_refill_a_buffer_that_is_still_read(connect, imported):
    client = connect("camera")
    pool = driver(client)
    publisher = client.publish("camera", NUMBER, pool=pool)
    subscriber = connect("npu").subscribe("camera")
    send(publisher, 1)
    with subscriber.receive(timeout=30) as frame:
        publisher.close()
        if imported:
            pool = [client.import_fd(each.fileno(), NUMBER) for each in pool]
        publisher = client.publish("camera", NUMBER, pool=pool)
        others = [publisher.acquire(timeout=30) for _ in range(3)]
        for each in others:
            put(each, 2)
        with refused("timeout", "earlier publisher"):
            publisher.acquire(timeout=0.05)
        assert value_of(frame) == 1
    assert publisher.acquire(timeout=30).index not in [each.index for each in others]


@pytest.mark.parametrize("closes_first", [False, True])
def test_a_restarted_driver_waits_for_the_fence_of_one_who_has_left(daemon, connect, closes_first):
    client, fence = connect("camera"), os.eventfd(0)
    pool = driver(client)
    publisher = client.publish("camera", NUMBER, pool=pool)
    subscriber = connect("npu").subscribe("camera")
    send(publisher, 1)
    frame = subscriber.receive(timeout=30)
    steps = [lambda: frame.release(fence=fence), subscriber.close]
    for step in reversed(steps) if closes_first else steps:
        step()
    publisher.close()
    settles(lambda: daemon.json("streams")["streams"], [])
    daemon.crash()

    publisher = client.publish("camera", NUMBER, pool=pool)
    others = [publisher.acquire(timeout=30) for _ in range(3)]
    with refused("timeout", "earlier publisher"):
        publisher.acquire(timeout=0.1)
    os.eventfd_write(fence, 1)
    os.close(fence)
    assert publisher.acquire(timeout=30).index not in [each.index for each in others]


def test_a_subscriber_that_a_new_publisher_has_no_room_for_is_linked_later(start_daemon):
    start_daemon('[heaps.host]\nlimit = "10M"\n')
    with th.connect() as camera, th.connect() as npu, th.connect(cache_bytes=0) as other:
        subscriber = npu.subscribe("camera")
        spike = other.allocate(6 * MIB)
        publisher = camera.publish("camera", MIB)
        with refused("exhausted"):
            subscriber.receive(timeout=30)
        with refused("timeout", "not served"):
            subscriber.receive(timeout=0)
        spike.release()
        publisher.wait_for_subscribers(1, timeout=30)
        send(publisher, 1)
        assert receives(subscriber, 1)


def test_a_viewer_and_not_the_stage_waits_when_a_restarted_source_is_short(start_daemon):
    start_daemon('[heaps.host]\nlimit = "24M"\n')
    with th.connect() as camera, th.connect() as stage, th.connect(cache_bytes=0) as other:
        source, inlet = camera.publish("in", MIB), stage.subscribe("in", depth=1, hold=1)
        outlet = stage.publish("out", MIB, forward_only=True)
        viewer = other.subscribe("out", depth=12)

        def pass_on(value):
            send(source, value)
            outlet.forward(inlet.receive(timeout=30), timeout=30)

        pass_on(1)
        assert receives(viewer, 1)
        source.close()
        spike = other.allocate(16 * MIB, timeout=30)
        source = camera.publish("in", MIB)
        for _ in range(20):
            pass_on(2)
        with refused("exhausted"):
            viewer.receive(timeout=30)
        spike.release()
        wait_until(lambda: pass_on(3) or viewer.try_receive())


def test_a_closed_subscriber_that_holds_a_frame_does_not_stall_the_next_publisher(daemon, connect):
    camera = connect("camera")
    subscriber = connect("recorder").subscribe("camera", policy="lossless")
    with camera.publish("camera", NUMBER) as publisher:
        send(publisher, 1)
        frame = subscriber.receive(timeout=30)
    subscriber.close()
    with camera.publish("camera", NUMBER) as publisher:
        for _ in range(20):
            send(publisher, 2)
    assert value_of(frame) == 1
    frame.release()
    settles(lambda: daemon.json("streams")["streams"], [])


def test_a_stream_flows_on_if_the_daemon_stops_halfway_through_replacing_its_pool(daemon, connect):
    publisher = connect("camera").publish("camera", th.Image("GRAY8", 10, 10))
    viewers = connect("viewers")
    established = viewers.subscribe("camera")
    send(publisher, 0)
    # The first one's buffers are all that the daemon sends to a publisher that makes no call.
    _deep = viewers.subscribe("camera", depth=64)
    aligned = viewers.subscribe("camera", needs=th.Needs(stride_alignment=64))
    with stopped(daemon.pid):
        assert receives(established, 0)
        for number in range(1, 100):
            send(publisher, number)
            assert receives(established, number)
    wait_until(lambda: send(publisher, 100) or aligned.try_receive())


def test_an_idle_publisher_falls_back_on_buffers_that_were_replaced_before_it_looked(
    daemon, connect
):
    picture = th.Image("GRAY8", 5, 2)
    publisher = connect("camera").publish("camera", picture)
    deep = connect("deep").subscribe("camera", depth=32)
    _picky = connect("picky").subscribe("camera", needs=th.Needs(stride_alignment=64))
    with stopped(daemon.pid):
        for _ in range(20):
            publisher.acquire(timeout=30).send()
        for sequence in range(20):
            assert deep.receive(timeout=30).sequence == sequence


def test_a_hoarder_cannot_take_all_of_a_pool_that_has_only_partly_come(daemon, connect):
    publisher = connect("camera").publish("camera", NUMBER)
    hoarder = connect("hoarder").subscribe("camera", hold=100)
    with stopped(daemon.pid):
        held = []
        for _ in range(80):
            publisher.acquire(timeout=30).send()
            held.append(hoarder.try_receive())
    assert 2 < sum(frame is not None for frame in held) < 80
    assert sum(frame is None for frame in held) == hoarder.dropped
