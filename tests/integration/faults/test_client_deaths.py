"""When a process dies, all that it held is released, and all that others hold stays valid."""

import os
import random
import signal
import subprocess
import time

import pytest
from integration.faults.actors import all_advance
from integration.faults.probes import (
    fds,
    holds,
    names,
    put,
    receives,
    resources,
    resources_at_rest,
    send,
    settles,
    shared_mappings,
    timeless,
)

import tensorheap as th


@pytest.mark.parametrize(
    ("seed", "kills"), [(1, 200), pytest.param(2, 1000, marks=pytest.mark.full)]
)
def test_survivors_of_kills_at_random_moments_go_on_and_nothing_leaks(daemon, actor, seed, kills):
    with th.connect() as client:
        lent = client.allocate(8192, name="lent")
        put(lent, 7)
        token = lent.share()
        bystander = client.publish("bystander", 64)
        bystanding = client.subscribe("bystander")
        send(bystander, 0)
        assert receives(bystanding, 0)
        buffers, before = timeless(daemon.buffers()), resources_at_rest(daemon)

        roles = [(role, "camera") for role in ("publisher", "latest", "lossless")]
        cast = [actor(*role) for role in [*roles, ("holder", "camera", token)]]
        chance = random.Random(seed)
        for kill in range(kills):
            all_advance(cast)
            time.sleep(chance.uniform(0, 0.003))
            victim = chance.randrange(len(cast))
            cast[victim].kill()
            if chance.random() < 0.3:
                # Its successor dies too, while it connects and joins.
                doomed = actor(*cast[victim].words)
                time.sleep(chance.uniform(0, 0.010))
                doomed.kill()
            if cast[victim].words[0] != "publisher":
                all_advance(cast[:victim] + cast[victim + 1 :])
            cast[victim] = actor(*cast[victim].words)
            send(bystander, kill % 256)
            assert receives(bystanding, kill % 256)

        all_advance(cast)
        for each in cast:
            each.kill()
        settles(lambda: timeless(daemon.buffers()), buffers)
        settles(lambda: resources(daemon), before)
        assert holds(lent, 7)


def test_subscribers_that_die_in_the_middle_of_release_cost_the_publisher_no_slot(daemon, actor):
    publisher, steady = actor("publisher", "camera"), actor("lossless", "camera")
    all_advance([publisher, steady])
    pool = len(daemon.buffers())
    mapped = len(shared_mappings(publisher.process.pid))
    for round_ in range(30):
        victim = actor("lossless" if round_ % 2 else "latest", "camera")
        all_advance([victim])
        victim.kill()
    all_advance([publisher, steady])
    settles(lambda: len(daemon.buffers()), pool)
    # The pool, the link and the client's page.
    settles(lambda: len(shared_mappings(publisher.process.pid)) <= max(mapped, pool + 2), True)


def test_frames_that_are_held_outlive_their_publisher_unchanged(daemon, spawn):
    def publisher(value):
        with th.connect() as client:
            frames = client.publish("camera", 4096)
            for _ in range(3):
                send(frames, value)
            half_written = frames.acquire()
            with half_written.write() as array:
                array[:100] = 99
                yield

    with th.connect() as client:
        subscriber = client.subscribe("camera", policy="lossless")
        first = spawn(publisher, 1)
        first.result()
        held = subscriber.receive(timeout=30)
        first.kill()
        spawn(publisher, 2).result()
        for value in (1, 1, 2, 2, 2):
            assert receives(subscriber, value)
        with pytest.raises(th.Timeout):
            subscriber.receive(timeout=0.05)
        assert holds(held, 1)


def test_a_publisher_that_waits_for_a_dead_subscriber_goes_on(daemon, spawn):
    def stuck():
        with th.connect() as client, client.subscribe("camera", policy="lossless", depth=1):
            yield

    def publisher():
        with th.connect() as client:
            frames = client.publish("camera", 64)
            send(frames, 1)
            yield
            send(frames, 2)

    subscriber = spawn(stuck)
    subscriber.result()
    sender = spawn(publisher)
    sender.result()
    sender.resume()
    assert not sender.ready(0.1)
    subscriber.kill()
    sender.result()


@pytest.mark.parametrize("helper", ["exec", "fork"])
def test_a_client_is_seen_to_die_although_its_helper_lives_on(daemon, spawn, helper):
    def parent():
        client = th.connect()
        handles = [
            client.allocate(4096, name="doomed"),
            client.publish("camera", 64),
            client.subscribe("camera"),
        ]
        send(handles[1], 1)
        assert receives(handles[2], 1)
        if helper == "exec":
            yield subprocess.Popen(["sleep", "300"], close_fds=False).pid
        elif pid := os.fork():
            yield pid
        else:
            signal.pause()

    inherited = set(fds())
    child = spawn(parent)
    helper_pid = child.result()
    try:
        if helper == "exec":
            kept = [fd for fd in fds(helper_pid) if fd not in inherited]
            assert not [fd for fd in kept if "memfd" in fd or "anon_inode" in fd]
            assert "socket:" not in fds(helper_pid)
        assert "doomed" in names(daemon)
        # Not Child.kill(): that waits on a pipe which the helper has inherited.
        os.kill(child.pid, signal.SIGKILL)
        settles(daemon.buffers, [])
        with th.connect() as client:
            client.publish("camera", 64)
    finally:
        os.kill(helper_pid, signal.SIGKILL)


def test_a_stopped_process_loses_nothing_and_costs_others_nothing(daemon, actor):
    cast = [actor(role, "camera") for role in ("publisher", "lossless")]
    stopped = actor("latest", "camera")
    all_advance([*cast, stopped])
    pool = len(daemon.buffers())
    stopped.process.send_signal(signal.SIGSTOP)
    sent = all_advance(cast)[0]
    while all_advance(cast)[0] < sent + 5000:
        pass
    assert len(daemon.buffers()) == pool
    stopped.process.send_signal(signal.SIGCONT)
    all_advance([*cast, stopped])
