"""Fences are checked, and promise 12 holds with them."""

import os
import threading

import pytest
from integration.faults.probes import put, refused, send
from integration.streams.helpers import NUMBER, drain, value_of


@pytest.fixture
def ends(connect):
    return connect("camera").publish("camera", NUMBER), connect("viewer").subscribe("camera")


def send_fenced(publisher, value):
    """Returns the fence, which has not signalled."""
    fence = os.eventfd(0)
    frame = publisher.acquire(timeout=30)
    put(frame, value)
    frame.send(fence=fence)
    return fence


def signal_and_close(fence):
    os.eventfd_write(fence, 1)
    os.close(fence)


@pytest.mark.parametrize("path", ["/dev/null", __file__, "/"])
def test_a_file_that_cannot_be_waited_for_is_no_fence(ends, path):
    publisher, subscriber = ends
    fd = os.open(path, os.O_RDONLY)
    frame = publisher.acquire()
    with refused("invalid_argument", "cannot be waited for"):
        frame.send(fence=fd)
    frame.send()
    with subscriber.receive(timeout=30) as received, refused("invalid_argument", "fence"):
        received.release(fence=fd)
    os.close(fd)


@pytest.mark.parametrize("depth", [1, 4, 150])
def test_an_idle_queue_keeps_the_newest_fenced_frames(connect, depth):
    publisher = connect("camera").publish("camera", NUMBER)
    subscriber = connect("viewer").subscribe("camera", depth=depth)
    for number in range(1000):
        signal_and_close(send_fenced(publisher, number))
    assert drain(subscriber) == list(range(1000 - depth, 1000))
    assert subscriber.dropped == 1000 - depth


def test_a_frame_that_is_queued_again_keeps_its_pending_fence(ends):
    publisher, subscriber = ends
    for rounds in range(40):
        for number in range(rounds):
            signal_and_close(send_fenced(publisher, number))
        fences = [send_fenced(publisher, number) for number in range(4)]
        for number, fence in enumerate(fences):
            with subscriber.receive(timeout=30) as frame:
                with refused("timeout", "fence"):
                    frame.read(timeout=0)
                signal_and_close(fence)
                assert value_of(frame) == number


def test_a_reader_that_races_with_requeueing_gets_whole_frames_in_order(ends):
    publisher, subscriber = ends
    count, seen = 5000, []

    def read_in_bursts():
        for frame in subscriber:
            with frame:
                seen.append((frame.sequence, value_of(frame)))
            if len(seen) % 3 == 0:
                threading.Event().wait(0.001)

    reader = threading.Thread(target=read_in_bursts)
    reader.start()
    for number in range(count):
        signal_and_close(send_fenced(publisher, number))
    publisher.finish()
    reader.join()
    sequences = [sequence for sequence, _ in seen]
    assert seen == [(each, each) for each in sorted(set(sequences))]
    assert (sequences[-1], len(seen) + subscriber.dropped) == (count - 1, count)


def test_frames_returned_with_fences_stay_untouched_and_starve_nobody(connect):
    publisher = connect("camera").publish("camera", NUMBER)
    device, other = (connect(name).subscribe("camera") for name in ("device", "other"))
    fence, memory = os.eventfd(0), []
    for number in range(6):
        send(publisher, number)
        frame = device.receive(timeout=30)
        memory.append(os.dup(frame.fileno()))
        frame.release(fence=fence)
    for number in range(6, 60):
        send(publisher, number)
    assert drain(other) == [56, 57, 58, 59]
    assert [int.from_bytes(os.pread(fd, 4, 0), "little") for fd in memory] == list(range(6))
    with refused("timeout", "behind a fence"):
        device.receive(timeout=0)
    signal_and_close(fence)
    send(publisher, 60)
    assert drain(device) == [60]
    for fd in memory:
        os.close(fd)
