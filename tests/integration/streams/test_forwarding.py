"""Stages that forward frames keep going, in chains and in cycles."""

import asyncio
import concurrent.futures
import time

import pytest
from integration.faults.probes import receives, send, settles
from integration.streams.helpers import NUMBER, drain, readable, value_of

import tensorheap as th


def next_by_blocking(inlet):
    return inlet.receive(timeout=30)


def next_by_polling(inlet):
    while not (frame := inlet.try_receive()):
        time.sleep(0.001)
    return frame


def next_by_fd(inlet):
    while not (frame := inlet.try_receive()):
        assert readable(inlet, timeout=30)
    return frame


def next_by_asyncio(inlet):
    return asyncio.run(inlet.receive_async(timeout=30))


WAYS = [next_by_blocking, next_by_polling, next_by_fd, next_by_asyncio]


@pytest.mark.parametrize("next_frame", WAYS)
def test_a_waiting_stage_passes_back_what_a_viewer_leaves_behind(connect, next_frame):
    source, stage, viewers = connect("source"), connect("stage"), connect("viewers")
    camera = source.publish("in", NUMBER)
    inlet = stage.subscribe("in", policy="lossless", depth=2, hold=1)
    outlet = stage.publish("out", NUMBER, forward_only=True)
    slow, healthy = viewers.subscribe("out", depth=16), viewers.subscribe("out", depth=1)
    for number in range(20):
        send(camera, number)
        outlet.forward(inlet.receive(timeout=30))
    drain(healthy)
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        forwarded = thread.submit(lambda: outlet.forward(next_frame(inlet)))
        # The stage now has more frames on loan than its share, and only waits for another.
        slow.close()
        send(camera, 20)
        assert forwarded.result(timeout=30) == 20
    assert receives(healthy, 20)


@pytest.mark.parametrize("next_frame", WAYS)
def test_a_driver_gets_its_buffer_back_through_a_stage_that_only_waits(connect, next_frame):
    source, stage = connect("source"), connect("stage")
    camera = source.publish("in", NUMBER, pool=[source.allocate(NUMBER) for _ in range(6)])
    inlet = stage.subscribe("in", depth=1, hold=1)
    outlet = stage.publish("out", NUMBER, forward_only=True)
    viewer = connect("viewer").subscribe("out", depth=1, hold=1)
    send(camera, 1)
    outlet.forward(inlet.receive(timeout=30))
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(next_frame, inlet)
        assert receives(viewer, 1)
        whole_pool = [camera.acquire(timeout=30) for _ in range(6)]
        whole_pool[0].send()
        waiting.result(timeout=30).release()


@pytest.mark.parametrize("policy", ["latest", "lossless"])
def test_a_frame_goes_round_a_cycle_for_ever(daemon, connect, policy):
    left, right = connect("left"), connect("right")
    there, back = left.publish("there", NUMBER), right.publish("back", NUMBER, forward_only=True)
    hops = [
        (right.subscribe("there", policy=policy), back),
        (left.subscribe("back", policy=policy), there),
    ]
    send(there, 7)
    for _ in range(300):
        for inlet, outlet in hops:
            frame = inlet.receive(timeout=30)
            assert value_of(frame) == 7
            outlet.forward(frame, timeout=30)
    left.close()
    right.close()
    settles(daemon.buffers, [])


def test_a_driver_does_not_refill_what_a_dead_stage_had_forwarded(connect, spawn):
    def forward_one():
        client = th.connect()
        inlet = client.subscribe("in", depth=1, hold=1)
        outlet = client.publish("out", NUMBER, forward_only=True)
        yield
        outlet.forward(inlet.receive(timeout=30))
        yield

    source = connect("source")
    camera = source.publish("in", NUMBER, pool=[source.allocate(NUMBER) for _ in range(4)])
    stage = spawn(forward_one)
    stage.result()
    viewer = connect("viewer").subscribe("out", depth=1, hold=1)
    send(camera, 1)
    stage.step()
    with viewer.receive(timeout=30) as frame:
        stage.kill()
        settles(lambda: camera.subscribers, 0)
        for _ in range(20):
            send(camera, 2)
        assert value_of(frame) == 1
    assert len([camera.acquire(timeout=30) for _ in range(4)]) == 4
