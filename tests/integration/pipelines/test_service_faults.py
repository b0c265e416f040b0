"""Promise 13 for services: every call ends in its own reply or in an error."""

import os
import signal

import pytest
from integration.faults.probes import refused, settles
from integration.pipelines.helpers import POISON, doubler, number_buffer, start, taken
from integration.streams.helpers import NUMBER, stopped, value_of

import tensorheap as th


def hoarder():
    """A worker that takes one request and never answers."""
    service = th.connect().serve("double", reply=NUMBER)
    yield
    request = service.receive(timeout=30)
    yield value_of(request), request.redelivered


@pytest.fixture
def caller(client):
    return client.caller("double", in_flight=8)


def submit(client, caller, numbers):
    return [caller.submit(number_buffer(client, number), timeout=30) for number in numbers]


def results(pending):
    return [taken(call.result(timeout=30)) for call in pending]


@pytest.mark.parametrize("successor", ["there already", "comes later"])
def test_a_dead_workers_requests_go_to_another(client, caller, spawn, successor):
    doomed = start(spawn, hoarder)
    pending = submit(client, caller, [1, 2])
    assert doomed.result() == (1, False)
    if successor == "there already":
        start(spawn, doubler)
    doomed.kill()
    if successor == "comes later":
        settles(lambda: caller.workers, 0)
        with refused("timeout", "no worker"):
            pending[0].result(timeout=0.01)
        start(spawn, doubler)
    assert results(pending) == [2, 4]


def test_a_request_that_outlives_two_workers_fails(client, caller, spawn):
    (pending,) = submit(client, caller, [1])
    for redelivered in (False, True):
        worker = start(spawn, hoarder)
        settles(lambda worker=worker: (pending.done(), worker.ready()), (False, True))
        assert worker.result() == (1, redelivered)
        worker.kill()
    with refused("request_failed", "double", "died"):
        pending.result(timeout=30)


def test_a_poisonous_request_kills_exactly_two_workers_and_fails_no_other(client, caller, spawn):
    workers = [start(spawn, doubler, 4) for _ in range(4)]
    pending = submit(client, caller, [1, 2, 3, POISON, 4, 5, 6, 7])
    with refused("request_failed"):
        pending.pop(3).result(timeout=30)
    assert results(pending) == [2, 4, 6, 8, 10, 12, 14]
    assert results(submit(client, caller, range(8))) == list(range(0, 16, 2))
    settles(lambda: [worker.process.is_alive() for worker in workers].count(False), 2)
    assert caller.workers == 2


def test_a_reply_outlives_its_worker_and_is_not_asked_for_again(client, caller, spawn):
    def answer_and_die():
        service = th.connect().serve("double", reply=NUMBER)
        yield
        service.receive(timeout=30).reply([99])
        os.kill(os.getpid(), signal.SIGKILL)

    worker = start(spawn, answer_and_die)
    pending = submit(client, caller, [1])
    worker.process.join(30)
    other = client.serve("double", reply=NUMBER)
    assert results(pending) == [99] and other.try_receive() is None


def test_a_worker_that_closes_passes_on_what_it_has_not_answered(client, caller, spawn):
    service = client.serve("double", reply=NUMBER)
    pending = submit(client, caller, [1, 2])
    request = service.receive(timeout=30)
    service.close()
    request.release()
    start(spawn, doubler)
    assert results(pending) == [2, 4]


def test_a_stopped_worker_delays_only_the_calls_that_it_has(client, caller, spawn):
    slow = start(spawn, doubler)
    settles(lambda: caller.workers, 1)
    with stopped(slow.pid):
        delayed = submit(client, caller, [100])
        start(spawn, doubler)
        for number in range(30):
            assert results(submit(client, caller, [number])) == [2 * number]
    assert results(delayed) == [200]


def test_a_worker_outlives_its_caller(daemon, client, caller, spawn):
    def call():
        own = th.connect()
        _pending = submit(own, own.caller("double"), [5])
        yield

    service = client.serve("double", reply=NUMBER)
    pool, child = len(daemon.buffers()), spawn(call)
    child.result()
    request = service.receive(timeout=30)
    child.kill()
    assert value_of(request) == 5
    request.reply([10])
    settles(lambda: (service.try_receive(), len(daemon.buffers())), (None, pool))
    pending = submit(client, caller, [1])
    service.receive(timeout=30).reply([2])
    assert results(pending) == [2]


def test_a_stopped_caller_holds_up_no_other(client, caller, spawn):
    def call():
        own = th.connect()
        pending = submit(own, own.caller("double", in_flight=8), range(2))
        yield
        yield results(pending)

    worker = spawn(doubler)
    worker.result()
    child = spawn(call)
    child.result()
    with stopped(child.pid):
        worker.resume()
        for _ in range(5):
            assert results(submit(client, caller, range(8))) == list(range(0, 16, 2))
    assert child.step() == [0, 2]


def test_calls_and_redelivery_outlast_the_daemon(daemon, client, caller, spawn):
    doomed = start(spawn, hoarder)
    pending = submit(client, caller, [1])
    doomed.result()
    daemon.crash()
    start(spawn, doubler)
    doomed.kill()
    assert results(pending) == [2]
    daemon.crash()
    assert results(submit(client, client.caller("double"), [2, 3])) == [4, 6]
