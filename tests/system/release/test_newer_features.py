"""Clients of the release that meet what came after it: each is served, or clearly refused."""

import pytest
from system.release.peers import PeerError

pytestmark = [pytest.mark.full, pytest.mark.timeout(func_only=True)]

UPGRADE = "^unsupported: .*Upgrade"


@pytest.fixture
def old(builds, daemon, start_peer):
    return start_peer(builds["old"], daemon)


@pytest.fixture
def new(builds, daemon, start_peer):
    return start_peer(builds["new"], daemon)


@pytest.mark.parametrize("kind", ["varying", "record", "empty"])
def test_a_stream_of_a_newer_layout_is_refused_whoever_comes_first(old, new, kind):
    old.subscribe("late")
    new.publish("early", [kind])
    new.publish("late", [kind])
    with pytest.raises(PeerError, match=UPGRADE):
        old.subscribe("early")
    with pytest.raises(PeerError, match=UPGRADE):
        old.receive("late", 1)


@pytest.mark.parametrize("kind", ["record", "empty"])
def test_a_buffer_of_a_newer_layout_is_refused_by_every_way_and_its_token_still_works(
    builds, daemon, start_peer, old, new, kind
):
    buffer = new.keep("weights", None, layout=[kind])
    token = new.share(buffer, keep=60)
    for way, key in [("open", token), ("open_kept", "weights"), ("open_id", buffer)]:
        with pytest.raises(PeerError, match=UPGRADE):
            old.call(way, key)
    assert start_peer(builds["new"], daemon).open(token) == buffer


def test_frames_whose_sizes_vary_are_not_forwarded_to_it(old, new):
    new.publish("boxes", ["varying"])
    new.subscribe("boxes")
    new.publish("full", ["Tensor", [1024], "uint32"], forward_only=True)
    old.subscribe("full")
    new.send("boxes", 1)
    new.forward("boxes", "full", 1)
    with pytest.raises(PeerError, match=UPGRADE):
        old.receive("full", 1)

    new.finish("boxes")
    assert new.receive("boxes") == []
    new.publish("boxes", ["Tensor", [1024], "uint32"])
    new.send("boxes", 2)
    new.forward("boxes", "full", 1)
    assert old.receive("full", 1) == [2]


def test_a_shared_stream_is_refused(old, new):
    new.publish("results", shared=True)
    with pytest.raises(PeerError, match=UPGRADE):
        old.subscribe("results")


def test_its_publisher_serves_a_pattern_but_no_group(old, new):
    old.publish("cam/1")
    with pytest.raises(PeerError, match=UPGRADE):
        new.subscribe("cam/1", group="detector")
    new.subscribe_pattern("cam/*", policy="lossless")
    old.publish("cam/2")
    old.send("cam/1", 1)
    old.send("cam/2", 2)
    assert sorted(new.receive("cam/*", 2)) == [1, 2]


def test_it_gets_no_retained_frames_and_sees_the_end_of_a_publisher_that_stays(old, new):
    new.publish("map", retain=2)
    new.send("map", 1)
    old.subscribe("map")
    new.send("map", 2)
    new.finish("map")
    assert old.receive("map") == [2]
    old.reconnect()
    old.subscribe("map")
    assert old.receive("map") == []
