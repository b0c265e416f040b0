"""Machines with cables between them, which are cut, and bridges that are killed."""

import contextlib
import threading
import time

import numpy as np
import pytest
from support.daemon import wait_until

import tensorheap as th

pytestmark = pytest.mark.full

RESULT = th.Record(number=th.Tensor((), "int64"), boxes=th.Tensor((th.UpTo(5), 4), "float32"))
NUMBER = th.Tensor((), "int64")


@contextlib.contextmanager
def repeating(*steps):
    """Runs each step over and over, on a thread of its own."""
    ending, errors = threading.Event(), []

    def repeat(step):
        try:
            while not ending.is_set():
                with contextlib.suppress(th.Timeout):
                    step()
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=repeat, args=(step,)) for step in steps]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        ending.set()
        for thread in threads:
            thread.join()
    assert not errors


def reader(subscriber, numbers):
    def step():
        with subscriber.receive(timeout=0.1) as frame, frame.read() as fields:
            number = int(fields["number"])
            assert fields["boxes"].tolist() == [[number] * 4] * (number % 6)
            assert frame.origin.sequence == number
            numbers.append(number)

    return step


def grows(items, by=30):
    before = len(items)
    wait_until(lambda: len(items) > before + by, 60)


@pytest.mark.parametrize("fault", ["cable", "exporter", "importer"])
def test_a_record_stream_resumes_by_itself_and_counts_what_it_missed(network, machine, fault):
    cables = network(2)
    here, there = map(machine, cables.prefixes)
    start = {
        "exporter": lambda: here.bridge("--listen=tcp/10.0.1.1:7447", "--export=results"),
        "importer": lambda: there.bridge("--connect=tcp/10.0.1.1:7447", "--import=results"),
    }
    bridges = {side: begin() for side, begin in start.items()}
    publisher = here.client.publish("results", RESULT)
    local = here.client.subscribe("results", policy="lossless")
    remote = there.client.subscribe("results", policy="lossless")
    publisher.wait_for_subscribers(2, timeout=60)
    sent, near, far = [], [], []

    def send():
        number = len(sent)
        publisher.send({"number": number, "boxes": np.full((number % 6, 4), number, "f4")})
        sent.append(number)
        time.sleep(0.01)

    with repeating(reader(local, near), reader(remote, far)):
        with repeating(send):
            grows(far)
            if fault == "cable":
                cables.set_cable(1, "down")
            else:
                bridges[fault].kill()
            wait_until(lambda: publisher.subscribers == 1 and not remote.connected, 60)
            grows(near, 100)
            cables.set_cable(1, "up") if fault == "cable" else start[fault]()
            grows(far)
        wait_until(lambda: near[-1] == far[-1] == sent[-1])
    assert near == sent and local.dropped == 0
    assert far == sorted(set(far))
    missed = len(sent) - len(far)
    assert missed > 100
    # A killed importer takes with it the count of those that were on their way.
    assert missed - 30 * (fault == "importer") <= remote.dropped <= missed
    assert there.stream("results")["skipped"] > 70


def worker(machine, served):
    service = machine.client.serve("double", NUMBER, hold=1)

    def step():
        request = service.receive(timeout=0.1)
        with request.read() as number:
            served.append(value := int(number))
        time.sleep(0.01)
        request.reply(2 * value)

    return step


@pytest.mark.parametrize("fault", ["cable", "exporter", "importer"])
def test_a_service_has_workers_on_two_hosts_and_every_call_ends(network, machine, fault):
    cables = network(3)
    home, first, second = map(machine, cables.prefixes)
    start = {
        "importer": lambda: home.bridge(
            "--listen=tcp/10.0.1.1:7447", "--listen=tcp/10.0.2.1:7447", "--import=double"
        ),
        "exporter": lambda: first.bridge("--connect=tcp/10.0.1.1:7447", "--export=double"),
    }
    bridges = {side: begin() for side, begin in start.items()}
    second.bridge("--connect=tcp/10.0.2.1:7447", "--export=double")
    caller = home.client.caller("double")
    by_first, by_second, replies, failures = [], [], [], []

    def call():
        number = time.monotonic_ns()
        with home.client.from_dlpack(np.array(number)) as request:
            try:
                with caller.call(request, timeout=60) as reply, reply.read() as doubled:
                    assert doubled == 2 * number
                replies.append(number)
            except th.RequestFailed as error:
                failures.append(str(error))
            except th.Timeout as error:
                raise AssertionError("a call ended in neither a reply nor a failure") from error

    with repeating(worker(first, by_first), worker(second, by_second)), repeating(*[call] * 3):
        grows(by_first), grows(by_second)
        if fault == "cable":
            cables.set_cable(1, "down")
        else:
            bridges[fault].kill()
        wait_until(lambda: caller.workers == (0 if fault == "importer" else 1), 60)
        if fault != "importer":
            grows(replies)
        cables.set_cable(1, "up") if fault == "cable" else start[fault]()
        grows(by_first), grows(by_second)
    assert len(failures) <= 6 and all("link" in each or "imeout" in each for each in failures)
