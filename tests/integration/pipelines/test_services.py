"""Calls and their replies, while nobody dies."""

import concurrent.futures
import os
import signal
import threading

import numpy as np
import pytest
from integration.faults.probes import refused, settles
from integration.pipelines.helpers import (
    BOXES,
    RESULT,
    boxes,
    contents,
    doubler,
    number_buffer,
    start,
    taken,
)
from integration.streams.helpers import NUMBER, stopped, value_of

import tensorheap as th


@pytest.fixture
def service(connect):
    return connect("worker").serve("double", reply=NUMBER, hold=4)


@pytest.fixture
def caller(client):
    return client.caller("double", in_flight=2)


@pytest.fixture
def seven(client):
    return number_buffer(client, 7)


def answer(request):
    request.reply([2 * value_of(request)])


def test_a_frame_is_lent_without_a_copy_and_the_reply_has_its_origin(connect, spawn):
    def detect():
        service = th.connect().serve("detect", reply=BOXES, hold=8)
        yield
        for request in service.receive_batch(8, linger=0.005, timeout=30):
            seen = os.fstat(request.fileno()).st_ino, request.origin, request.timestamp
            with request.read() as pixels:
                found = boxes(pixels.shape[0])
                assert isinstance(request, th.Frame) and not pixels.flags.writeable
            request.reply(found)
            yield *seen, request.closed

    worker, app = start(spawn, detect), connect("app")
    camera = connect("camera").publish("camera", th.Image("RGB", 8, th.UpTo(8)))
    pictures, detector = app.subscribe("camera"), app.caller("detect")
    camera.send(np.full((3, 8, 3), 9, "uint8"))
    frame = pictures.receive(timeout=30)
    with detector.call(frame, timeout=30) as reply:
        assert np.array_equal(contents(reply), boxes(3)) and reply.origin == frame.origin
    assert worker.result() == (os.fstat(frame.fileno()).st_ino, frame.origin, frame.timestamp, True)
    assert (contents(frame) == 9).all()


@pytest.mark.parametrize("hold", [1, 2])
def test_a_workers_loop_variables_keep_neither_a_place_nor_a_frame(client, spawn, hold):
    def work():
        service = th.connect().serve("double", reply=NUMBER, hold=hold)
        yield
        for request in service:
            with request.read() as array:
                doubled = 2 * array
            request.reply(doubled)

    start(spawn, work)
    camera = client.publish("camera", NUMBER)
    pictures = client.subscribe("camera", policy="lossless", depth=1, hold=1)
    caller = client.caller("double", in_flight=1)
    for number in range(50):
        camera.send([number], timeout=30)
        with pictures.receive(timeout=30) as frame:
            assert taken(caller.call(frame, timeout=30)) == 2 * number


def test_a_buffer_stays_the_callers_to_change_and_the_daemon_takes_no_part(
    daemon, caller, seven, spawn
):
    start(spawn, doubler)
    assert taken(caller.call(seven, timeout=30)) == 14
    with stopped(daemon.pid):
        for number in range(200):
            with seven.write() as array:
                array[0] = number
            assert taken(caller.call(seven, timeout=30)) == 2 * number


def test_replies_find_their_calls_in_any_order(connect, service):
    clients = [connect("one"), connect("other")]
    callers = [client.caller("double") for client in clients]
    pending = [callers[n % 2].submit(number_buffer(clients[n % 2], n)) for n in range(4)]
    requests = service.receive_batch(4, linger=30)
    assert not any(call.done() for call in pending) and pending[0].try_result() is None
    for request in reversed(requests):
        answer(request)
    assert all(call.done() for call in pending)
    assert [taken(call.result(timeout=0)) for call in pending] == [0, 2, 4, 6]
    with refused("closed", "already taken"):
        pending[0].result()


def test_a_reply_can_be_filled_in_place_and_its_send_releases_the_request(client, connect, seven):
    service, caller = connect("worker").serve("detect", reply=RESULT), client.caller("detect")
    assert (service.name, service.reply_layout, caller.workers) == ("detect", RESULT, 1)
    pending = caller.submit(seven, metadata=b"ask", origin=("file", 1, 2))
    request = service.receive(timeout=30)
    assert (request.metadata, request.origin) == (b"ask", ("file", 1, 2))
    request.acquire_reply().release()
    reply = request.acquire_reply()
    reply.resize(boxes=(2, 6), mask=(0, 0))
    with reply.write() as fields:
        fields["boxes"][:] = boxes(2)
    reply.send(metadata=b"answer")
    assert request.closed
    with pending.result(timeout=30) as frame:
        assert np.array_equal(contents(frame)["boxes"], boxes(2))
        assert (frame.metadata, frame.origin) == (b"answer", ("file", 1, 2))


def test_a_request_may_be_released_while_its_reply_is_filled(service, caller, seven):
    pending = caller.submit(seven)
    with service.receive(timeout=30) as request:
        reply = request.acquire_reply()
    assert not pending.done()
    reply.fill([1])
    reply.send()
    assert taken(pending.result(timeout=30)) == 1


def test_a_reply_that_does_not_fit_leaves_the_request_open_and_one_answer_is_all(
    service, caller, seven
):
    pending, request = caller.submit(seven), service.receive(timeout=30)
    for bad in (np.zeros(1), [1, 2]):
        with refused("layout_mismatch"):
            request.reply(bad)
    with refused("too_large", "metadata"):
        request.reply([1], metadata=bytes(257))
    answer(request)
    for again in (lambda: request.reply([1]), lambda: request.fail("no"), request.acquire_reply):
        with refused("closed"):
            again()
    assert taken(pending.result(timeout=30)) == 14


def give_up_the_reply(request):
    reply = request.acquire_reply()
    request.release()
    reply.release()


@pytest.mark.parametrize(
    ("end", "words"),
    [
        (lambda request: request.fail("too dark"), "too dark"),
        (lambda request: request.fail(KeyError("k")), "KeyError('k')"),
        (lambda request: request.fail("\x1b[2J" + "é" * 300), "[2Jéé"),
        (lambda request: request.release(), "answer"),
        (lambda request: None, "answer"),
        (give_up_the_reply, "answer"),
    ],
)
def test_a_request_that_is_failed_or_not_answered_fails_its_call_alone(
    service, caller, seven, end, words
):
    failing, other = caller.submit(seven), caller.submit(seven)
    request = service.receive(timeout=30)
    with request.read() as array:
        end(request)
    del request
    for _ in range(2):
        with refused("request_failed", "double", words) as caught:
            failing.result(timeout=30)
    assert caught.type is th.RequestFailed and "\x1b" not in str(caught.value) and array.size == 1
    answer(service.receive(timeout=30))
    assert taken(other.result(timeout=30)) == 14


def test_with_no_worker_a_call_waits_and_its_timeout_says_so(caller, seven, spawn):
    assert caller.workers == 0
    with refused("timeout", "double", "no worker"):
        caller.call(seven, timeout=0.01)
    pending = caller.submit(seven, timeout=30)
    with refused("timeout", "no worker"):
        pending.result(timeout=0.01)
    start(spawn, doubler)
    assert taken(pending.result(timeout=30)) == 14


def test_a_call_that_timed_out_keeps_its_memory_and_place_and_its_late_reply_is_discarded(
    client, service, seven
):
    camera, pictures = client.publish("camera", NUMBER), client.subscribe("camera")
    caller = client.caller("double", in_flight=1)
    camera.send([-5])
    with pictures.receive() as frame, caller.submit(frame) as pending:
        request = service.receive(timeout=30)
        with refused("timeout", "worker"):
            pending.result(timeout=0.01)
    for number in range(50):
        camera.send([number], timeout=30)
    assert caller.try_submit(seven) is None
    with refused("timeout", "in flight"):
        caller.call(seven, timeout=0.01)
    assert value_of(request) == -5
    answer(request)
    pending = caller.submit(seven, timeout=30)
    assert not pending.done()
    answer(service.receive(timeout=30))
    assert taken(pending.result(timeout=30)) == 14


def test_replies_that_are_kept_reach_a_limit_that_is_named(caller, seven, spawn):
    start(spawn, doubler)
    replies = [caller.call(seven, timeout=30) for _ in range(4)]
    with refused("hold_limit", "in_flight"):
        caller.call(seven, timeout=30)
    replies.pop().release()
    assert taken(caller.call(seven, timeout=30)) == 14


@pytest.mark.parametrize("submits", [False, True])
def test_a_thread_waits_for_the_replies_that_another_holds(caller, seven, spawn, submits):
    def call():
        return caller.submit(seven).result() if submits else caller.call(seven)

    start(spawn, doubler)
    replies = [caller.call(seven, timeout=30) for _ in range(4)]
    with concurrent.futures.ThreadPoolExecutor(1) as threads:
        other = threads.submit(call)
        assert not concurrent.futures.wait([other], timeout=0.05).done
        replies.pop().release()
        assert taken(other.result()) == 14


def test_fences_go_both_ways(client, service, caller):
    camera, pictures = client.publish("camera", NUMBER), client.subscribe("camera")
    there, back = os.eventfd(0), os.eventfd(0)
    camera.send([4], fence=there)
    pending, request = caller.submit(pictures.receive()), service.receive(timeout=30)
    with refused("timeout", "fence"):
        request.read(timeout=0)
    os.eventfd_write(there, 1)
    request.reply([2 * value_of(request)], fence=back)
    reply = pending.result(timeout=30)
    with refused("timeout", "fence"):
        reply.read(timeout=0)
    os.eventfd_write(back, 1)
    assert taken(reply) == 8
    os.close(there)
    os.close(back)


def test_a_reply_can_be_forwarded_and_a_request_passed_to_another_service(
    client, connect, spawn, seven
):
    start(spawn, doubler)
    middle = connect("middle")
    service, inner = middle.serve("quadruple", reply=NUMBER), middle.caller("double")
    outer = client.caller("quadruple")
    outlet, viewer = client.publish("out", NUMBER, forward_only=True), middle.subscribe("out")
    for _ in range(20):
        pending, request = outer.submit(seven, timeout=30), service.receive(timeout=30)
        with inner.call(request, timeout=30) as twice, inner.call(twice, timeout=30) as result:
            request.reply(result)
        outlet.forward(pending.result(timeout=30), timeout=30)
        assert taken(viewer.receive(timeout=30)) == 28


def test_memory_that_does_not_suit_the_service_is_refused_with_the_need(client, connect):
    picture = th.Image("RGB", 5, 2)
    needs = th.Needs(stride_alignment=64)
    service = connect("worker").serve("detect", reply=NUMBER, request=picture, needs=needs)
    caller = client.caller("detect")
    with refused("conflict", "stride_alignment", "64"):
        caller.call(client.allocate(picture), timeout=30)
    with refused("layout_mismatch", "RGB 5x2"):
        caller.call(client.allocate(NUMBER), timeout=30)
    pending = caller.submit(client.allocate(picture, needs=needs))
    service.receive(timeout=30).reply([1])
    assert taken(pending.result(timeout=30)) == 1


def test_bad_arguments_are_refused(client, service, caller, seven):
    with pytest.raises(TypeError, match="from_dlpack"):
        caller.call(np.zeros(1))
    with refused("layout_mismatch", "double"):
        client.serve("double", reply=BOXES)
    for in_flight in (0, 129):
        with refused(("invalid_argument", "too_large"), "in_flight", 128):
            client.caller("double", in_flight=in_flight)
    seven.release()
    with refused("closed"):
        caller.call(seven)
    assert service.try_receive() is None


def test_a_service_and_a_stream_may_have_the_same_name(client, service, caller, seven):
    publisher, subscriber = client.publish("double", BOXES), client.subscribe(pattern="*")
    pending = caller.submit(seven)
    answer(service.receive(timeout=30))
    assert taken(pending.result(timeout=30)) == 14
    assert subscriber.try_receive() is None and publisher.subscribers == 1


def test_threads_share_a_caller_and_a_frame(client, spawn):
    start(spawn, doubler)
    start(spawn, doubler)
    caller = client.caller("double", in_flight=3)
    camera, pictures = client.publish("camera", NUMBER), client.subscribe("camera")
    camera.send([21])
    frame = pictures.receive()

    def call(number):
        own = number_buffer(client, number)
        return [taken(caller.call(each, timeout=30)) for each in (own, frame)], value_of(frame)

    with concurrent.futures.ThreadPoolExecutor(16) as threads:
        assert list(threads.map(call, range(100))) == [([2 * n, 42], 21) for n in range(100)]


def test_closing_ends_waits_and_keeps_replies(service, caller, seven):
    first = caller.submit(seven)
    answer(service.receive(timeout=30))
    reply, second = first.result(timeout=30), caller.submit(seven)
    request = service.receive(timeout=30)
    threading.Timer(0.02, caller.close).start()
    with refused("closed"):
        second.result()
    answer(request)
    assert value_of(reply) == 14
    threading.Timer(0.02, service.close).start()
    with refused("closed"):
        next(service)


def test_ctrl_c_ends_every_wait(spawn, daemon):
    def wait():
        client = th.connect()
        service, caller = client.serve("idle", reply=NUMBER), client.caller("absent", in_flight=1)
        publisher = client.publish("s", NUMBER)
        _member = client.subscribe("s", policy="lossless", depth=1, group="g")
        buffer = number_buffer(client, publisher.send([0]))
        pending, interrupted = caller.submit(buffer), 0
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for call in [
            service.receive,
            lambda: service.receive_batch(2),
            pending.result,
            lambda: caller.submit(buffer),
            lambda: caller.call(buffer),
            lambda: publisher.send([1]),
            lambda: publisher.finish(timeout=None),
        ]:
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                call()
            except KeyboardInterrupt:
                interrupted += 1
        yield interrupted

    assert spawn(wait).result() == 7


def test_nothing_is_left_once_both_sides_have_closed(daemon, service, caller, seven):
    pending = caller.submit(seven)
    answer(service.receive(timeout=30))
    for handle in (pending, seven, caller, service):
        handle.__exit__(None, None, None)
    settles(daemon.buffers, [])
    assert daemon.json("streams")["streams"] == []


def test_threads_wait_for_each_others_replies(client, spawn):
    start(spawn, doubler)
    caller, buffer = client.caller("double", in_flight=1), number_buffer(client, 4)

    def hold_briefly(_):
        with caller.call(buffer, timeout=30) as reply:
            threading.Event().wait(0.005)
            return value_of(reply)

    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        assert list(threads.map(hold_briefly, range(40))) == [8] * 40
