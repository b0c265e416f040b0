"""Promise 11 for the new endpoints, and whole pipelines within `ulimit -n 1024`."""

import select

import pytest
from integration.faults.probes import fds, refused, settles
from integration.pipelines.helpers import doubler, number_buffer, send_numbers, start, taken
from integration.streams.helpers import (
    NUMBER,
    become_ordinary_user,
    drain,
    limit_files,
    readable,
)

import tensorheap as th

TRIGGERS = pytest.mark.parametrize("trigger", [0, select.EPOLLET], ids=["level", "edge"])


def watch(endpoint, trigger):
    loop = select.epoll()
    loop.register(endpoint.fileno(), select.EPOLLIN | trigger)
    return loop


def when_woken(loop, attempt):
    """As an event loop would: it tries only after a wake-up."""
    while loop.poll(30):
        if outcome := attempt():
            return outcome
    pytest.fail("the fd did not become readable")


@TRIGGERS
@pytest.mark.parametrize("group", [None, "detector"])
def test_a_patterns_fd_fires_for_each_stream_and_is_quiet_between(connect, trigger, group):
    source, cameras = connect("source"), connect("detector").subscribe(pattern="cam/*", group=group)
    with watch(cameras, trigger) as loop:
        publishers = []
        for number in range(4):
            assert drain(cameras) == [] and not readable(cameras)
            publishers.append(source.publish(f"cam/{number}", NUMBER))
            for publisher in publishers:
                publisher.send([number])
                assert when_woken(loop, lambda: drain(cameras)) == [number]
        publishers.pop().finish()
        settles(lambda: (drain(cameras), readable(cameras)), ([], False))


@TRIGGERS
def test_a_services_fd_fires_for_requests_and_is_quiet_at_its_hold_limit(client, connect, trigger):
    service, buffer = connect("worker").serve("s", reply=NUMBER, hold=1), number_buffer(client, 1)
    with watch(service, trigger) as loop:
        assert service.try_receive() is None and not readable(service)
        caller = client.caller("s")
        pending = [caller.submit(buffer) for _ in range(2)]
        request = when_woken(loop, service.try_receive)
        assert service.at_hold_limit
        with refused("hold_limit"):
            service.try_receive()
        assert not readable(service)
        request.reply([2])
        when_woken(loop, service.try_receive).reply([3])
        assert service.try_receive() is None and not readable(service)
    assert [taken(call.result(timeout=30)) for call in pending] == [2, 3]


@TRIGGERS
def test_a_callers_fd_fires_when_a_call_ends_or_a_place_comes_free(client, connect, trigger):
    caller, buffer = client.caller("s", in_flight=1), number_buffer(client, 1)
    with watch(caller, trigger) as loop:
        pending = caller.submit(buffer)
        caller.poll()
        assert not readable(caller)
        service = connect("worker").serve("s", reply=NUMBER)
        request = when_woken(loop, lambda: caller.poll() or service.try_receive())
        caller.poll()
        assert not readable(caller)
        request.reply([2])
        when_woken(loop, lambda: caller.poll() or pending.done())
        assert not readable(caller) and taken(pending.result(timeout=0)) == 2
        with caller.submit(buffer):
            request = service.receive(timeout=30)
        assert caller.try_submit(buffer) is None
        request.fail("late")
        when_woken(loop, lambda: caller.poll() or caller.try_submit(buffer))


def ordinary():
    limit_files(1024)
    become_ordinary_user(64123)


def test_sixteen_cameras_share_two_batching_detectors(daemon, spawn):
    def detect():
        ordinary()
        client = th.connect()
        cameras = client.subscribe(pattern="cam/*", group="detector", policy="lossless", hold=8)
        results = client.publish("results", NUMBER, shared=True)
        yield
        while True:
            for frame in cameras.receive_batch(8, linger=0.001):
                results.send([taken(frame)], cause=frame)

    def film(first):
        ordinary()
        client = th.connect()
        cameras = [client.publish(f"cam/{n}", NUMBER) for n in range(first, first + 8)]
        yield
        for _ in range(5):
            for camera in cameras:
                send_numbers(camera, range(20))
        yield

    def track():
        ordinary()
        results = th.connect().subscribe("results", policy="lossless")
        yield
        yield len({results.receive(timeout=30).origin for _ in range(1600)})

    tracker = start(spawn, track)
    start(spawn, detect)
    start(spawn, detect)
    for source in [start(spawn, film, first) for first in (0, 8)]:
        source.result()
    assert tracker.result() == 1600


def test_calls_with_ever_new_buffers_use_up_no_descriptors_or_memory(daemon, spawn):
    def work():
        ordinary()
        yield from doubler()

    def call():
        ordinary()
        client = th.connect(cache_bytes=0)
        caller = client.caller("double")
        for number in range(1500):
            assert taken(caller.call(number_buffer(client, number), timeout=30)) == 2 * number
        yield len(fds())

    worker = start(spawn, work)
    assert spawn(call).result() < 150
    assert len(fds(worker.pid)) < 150 and len(daemon.buffers()) < 100


def test_a_caller_beyond_a_workers_descriptors_is_refused_and_the_others_go_on(client, spawn):
    def work():
        limit_files(256)
        yield from doubler()

    start(spawn, work)
    buffer, callers = number_buffer(client, 4), []
    with refused(("out_of_fds", "too_large")):
        for _ in range(256):
            callers.append(client.caller("double"))
    assert len(callers) >= 2
    assert {taken(caller.call(buffer, timeout=30)) for caller in callers} == {8}
