"""Origins, and what a subscriber knows of its publisher before any frame."""

import pickle

import pytest
from integration.faults.probes import refused, settles
from integration.pipelines.helpers import BOXES, RESULT, boxes
from integration.streams.helpers import NUMBER

import tensorheap as th


@pytest.fixture
def picture(client):
    camera, pictures = client.publish("camera", NUMBER), client.subscribe("camera", depth=1)
    camera.send([0])
    camera.send([1], timestamp=77)
    yield pictures.receive(timeout=30)


def test_a_frames_origin_is_its_own_and_outlives_its_release(picture):
    stream, epoch, sequence = origin = picture.origin
    assert (stream, sequence) == ("camera", 1) == (picture.stream, picture.sequence)
    assert origin == th.Origin(stream="camera", epoch=epoch, sequence=1)
    picture.release()
    assert {("camera", epoch, 1): "found"}[pickle.loads(pickle.dumps(picture.origin))] == "found"
    assert (picture.stream, picture.redelivered) == ("camera", False)


def test_a_restarted_publisher_repeats_no_origin(daemon, client):
    subscriber, origins = client.subscribe("camera"), []
    for restart in range(4):
        with client.publish("camera", NUMBER) as publisher:
            publisher.send([0])
            with subscriber.receive(timeout=30) as frame:
                origins.append(frame.origin)
        if restart == 1:
            daemon.crash()
    assert len(set(origins)) == 4 and {origin.sequence for origin in origins} == {0}


def test_a_cause_gives_its_origin_and_timestamp_through_any_number_of_stages(client, picture):
    cause = picture
    for name in ("boxes", "tracks"):
        publisher, subscriber = client.publish(name, BOXES), client.subscribe(name)
        publisher.acquire().send(cause=cause)
        cause.release()
        publisher.send(boxes(1), cause=cause)
        for sequence in range(2):
            with subscriber.receive(timeout=30) as cause:
                assert (cause.stream, cause.sequence) == (name, sequence)
                assert (cause.origin, cause.timestamp) == (picture.origin, 77)


def test_an_origin_or_timestamp_that_is_stated_wins_for_that_frame_alone(client, picture):
    publisher, subscriber = client.publish("s", NUMBER), client.subscribe("s", depth=1)
    publisher.send([0], cause=picture, origin=("file", 1, 2), timestamp=3)
    with subscriber.receive(timeout=30) as frame:
        assert (frame.origin, frame.timestamp) == (("file", 1, 2), 3)
    for sequence in range(1, 20):
        publisher.send([0])
        with subscriber.receive(timeout=30) as frame:
            assert frame.origin[::2] == ("s", sequence)


@pytest.mark.parametrize("stated", [None, ("file", 1, 2)])
def test_a_forwarded_frame_keeps_its_origin_unless_one_is_stated(client, picture, stated):
    outlet, viewer = client.publish("out", NUMBER, forward_only=True), client.subscribe("out")
    outlet.forward(picture, origin=stated)
    with viewer.receive(timeout=30) as frame:
        assert (frame.stream, frame.origin) == ("out", stated or picture.origin)


def test_bad_origins_and_causes_are_refused_and_the_frame_is_still_held(client):
    frame = client.publish("s", NUMBER).acquire()
    for options in (
        {"origin": "abc"},
        {"origin": ("a", 1)},
        {"origin": (1, 2, 3)},
        {"cause": frame},
    ):
        with pytest.raises(TypeError, match=r"origin|cause"):
            frame.send(**options)
    with refused("invalid_argument", "negative"):
        frame.send(origin=("a", -1, 0))
    with refused(("too_large", "invalid_argument"), "255"):
        frame.send(origin=("x" * 256, 0, 0))
    assert frame.send() == 0


def test_a_subscriber_knows_of_its_publisher_before_any_frame(connect, spawn):
    def publish():
        _publisher = th.connect().publish("results", RESULT)
        yield

    early = connect("early").subscribe("results")
    assert (early.connected, early.layout) == (False, None)
    child = spawn(publish)
    child.result()
    for subscriber in (early, connect("late").subscribe("results")):
        assert (subscriber.connected, subscriber.layout) == (True, RESULT)
    child.kill()
    settles(lambda: (early.connected, early.layout), (False, None))
