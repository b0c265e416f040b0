"""Shared streams, patterns, groups, retained frames and services, between real users."""

import pytest
from integration.access.users import ALICE, BOB, CAROL, needs_root
from integration.faults.probes import holds, put, receives, refused, reload, send

import tensorheap as th

pytestmark = needs_root

OPEN_TO_BOB = f'[[names]]\npattern = "*"\npublish = [{ALICE.uid}]\nsubscribe = [{BOB.uid}]'


def test_a_pattern_learns_nothing_of_a_stream_until_its_user_may_read_it(daemon):
    alice, bob = ALICE.connect(), BOB.connect()
    early = alice.publish("cam/secret-1", 64)
    cameras = bob.subscribe(pattern="cam/*")
    late = alice.publish("cam/secret-2", 64)
    own = bob.publish("cam/own", 64)
    for number, publisher in enumerate((early, late, own)):
        send(publisher, number)
    assert receives(cameras, 2)
    assert cameras.try_receive() is None
    assert (early.subscribers, late.subscribers) == (0, 0)
    for listing in ("ListStreams", "ListPatterns"):
        assert "secret" not in str(BOB.asks(daemon, listing))

    reload(daemon, OPEN_TO_BOB)
    late.wait_for_subscribers(1, timeout=30)
    send(late, 3)
    assert receives(cameras, 3)


def test_two_users_groups_of_one_name_each_get_every_frame(start_daemon):
    start_daemon(OPEN_TO_BOB)
    alice, bob = ALICE.connect(), BOB.connect()
    camera = alice.publish("camera", 64)
    members = [client.subscribe("camera", group="detector") for client in (alice, bob)]
    assert camera.subscribers == 2
    send(camera, 1)
    assert all(receives(member, 1) for member in members)


def test_a_lossless_group_of_another_user_needs_consent(start_daemon):
    start_daemon(OPEN_TO_BOB)
    _camera = ALICE.connect().publish("camera", 64)
    with refused("permission_denied", "lossless"):
        BOB.connect().subscribe("camera", group="detector", policy="lossless")


def test_a_shared_stream_falls_under_the_publish_rule(start_daemon):
    start_daemon(OPEN_TO_BOB)
    _results = ALICE.connect().publish("results", 64, shared=True)
    with refused("permission_denied"):
        BOB.connect().publish("results", 64, shared=True)


def test_a_stranger_on_a_shared_stream_feeds_nobody_and_keeps_nobody_out(daemon):
    alice = ALICE.connect()
    ours = alice.publish("results", 64, shared=True)
    theirs = BOB.connect().publish("results", 64, shared=True)
    reader = alice.subscribe("results")
    with refused("timeout", "another user's"):
        reader.receive(timeout=0.5)
    send(theirs, 1)
    send(ours, 2)
    assert receives(reader, 2)
    assert reader.try_receive() is None


def test_another_user_gets_a_retained_frame_only_if_it_may_subscribe(start_daemon):
    daemon = start_daemon(OPEN_TO_BOB)
    publisher = ALICE.connect().publish("map", 64, retain=1)
    send(publisher, 7)
    publisher.finish()
    bob, carol = BOB.connect(), CAROL.connect()
    assert receives(bob.subscribe("map"), 7)
    with refused("permission_denied"):
        carol.subscribe("map")
    daemon.crash()
    assert receives(BOB.connect().subscribe("map"), 7)


def test_serving_falls_under_the_publish_rule_and_calling_under_the_subscribe_rule(start_daemon):
    start_daemon(OPEN_TO_BOB)
    alice, bob, carol = ALICE.connect(), BOB.connect(), CAROL.connect()
    with refused("permission_denied", BOB.uid):
        bob.serve("detect", reply=64)
    service = alice.serve("detect", reply=64)
    with refused("permission_denied", "the service", CAROL.uid):
        carol.caller("detect")

    argument = bob.allocate(64)
    put(argument, 5)
    caller = bob.caller("detect")
    pending = caller.submit(argument)
    request = service.receive(timeout=30)
    assert holds(request, 5)
    request.reply(bytes([6]) * 64)
    with pending.result(timeout=30) as reply, reply.read() as answer:
        assert bytes(answer) == bytes([6]) * 64


def test_by_default_another_users_worker_gets_no_requests(daemon):
    alice = ALICE.connect()
    stranger = BOB.connect().serve("detect", reply=64)
    with refused("permission_denied"):
        alice.caller("detect")
    service = alice.serve("detect", reply=64)
    caller = alice.caller("detect")
    assert caller.workers == 1
    argument = alice.allocate(64)
    pending = caller.submit(argument)
    assert stranger.try_receive() is None
    service.receive(timeout=30).fail("seen")
    with pytest.raises(th.RequestFailed, match="seen"):
        pending.result(timeout=30)
