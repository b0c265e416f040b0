"""A client that scribbles over the memory and sockets that it shares harms only itself."""

import contextlib
import mmap
import os
import random
import socket

import pytest
from integration.faults.actors import all_advance
from integration.faults.probes import fds, receives, send, settles
from integration.protocol.raw import RawClient, blob

import tensorheap as th

#: Where the rings' positions, counters and first entries are (base/link/abi.hpp).
LIVE_BYTES = [
    *range(0, 24),
    *range(128, 152),
    *range(256, 272),
    *range(384, 400),
    *range(12672, 12712),
]


def first_link(raw, role):
    """The shared memory and the socket of the first link that the daemon sends."""
    while True:
        delivery, received = raw.receive()
        if getattr(delivery, role).new_links:
            memory, end = received[:2] if role == "subscriber" else received[-2:]
            return mmap.mmap(memory, 0), socket.socket(fileno=os.dup(end))
        raw.note(more=True)


def scribble(memory, chance):
    if chance.random() < 0.1:
        memory[:] = chance.choice(
            [b"\0" * len(memory), b"\xff" * len(memory), chance.randbytes(len(memory))]
        )
    else:
        memory[chance.choice(LIVE_BYTES)] = chance.choice([0, 1, 2, 3, 255, chance.randrange(256)])


def babble(end, chance):
    with contextlib.suppress(OSError):
        words = [b"\x18\x01", b"\x18\xff\xff\x03", b"\x08\x00", b"\x12\x00", chance.randbytes(9)]
        socket.send_fds(end, [chance.choice(words)], [0] * chance.choice([0, 1, 253]))


def test_a_subscriber_cannot_tear_or_hold_up_another_subscribers_frames(daemon, actor):
    cast = [actor("lossless", "camera"), actor("latest", "camera"), actor("publisher", "camera")]
    all_advance(cast)
    pool, open_fds, pid = len(daemon.buffers()), len(fds(cast[2].process.pid)), daemon.pid
    chance = random.Random(1)
    for _ in range(60):
        with RawClient(daemon.dir) as raw:
            raw.call("Subscribe", name="camera", depth=4, hold=2)
            memory, end = first_link(raw, "subscriber")
            with memory, end:
                all_advance(cast)
                for _ in range(4):
                    scribble(memory, chance)
                    babble(end, chance)
                all_advance(cast)
                raw.channel.call("ListStreams")
    all_advance(cast)
    settles(lambda: len(daemon.buffers()), pool)
    settles(lambda: len(fds(cast[2].process.pid)) <= open_fds + pool, True)
    assert daemon.pid == pid


def test_a_subscriber_that_leaves_and_returns_within_a_send_harms_nobody(daemon, actor):
    subscriber_left = 8
    cast = [actor("latest", "camera"), actor("publisher", "camera")]
    for _ in range(20):
        with RawClient(daemon.dir) as raw:
            raw.call("Subscribe", name="camera", policy=1, depth=64, hold=1)
            memory, end = first_link(raw, "subscriber")
            with memory, end:
                for flip in range(20_000):
                    memory[subscriber_left] = flip % 2
                all_advance(cast)


def test_a_publisher_cannot_crash_its_subscriber_which_goes_on_with_the_next(daemon):
    chance = random.Random(2)
    with th.connect() as client:
        subscriber = client.subscribe("camera")
        open_fds = None
        for number in range(60):
            with RawClient(daemon.dir) as raw:
                raw.call("Publish", name="camera", layout=blob(64), hold=1)
                memory, end = first_link(raw, "publisher")
                with memory, end:
                    for _ in range(20):
                        scribble(memory, chance)
                        babble(end, chance)
                        with contextlib.suppress(th.Error):
                            assert subscriber.try_receive() is None, "it was sent no buffer"
            with client.publish("camera", 64) as publisher:
                send(publisher, number)
                for _ in range(3):
                    with contextlib.suppress(th.ProtocolError, th.EndOfStream):
                        assert receives(subscriber, number)
                        break
                else:
                    pytest.fail("the subscriber did not recover")
            open_fds = open_fds or len(fds())
            assert len(fds()) <= open_fds + 8


def test_a_client_that_scribbles_over_its_page_misleads_only_about_itself(daemon, raw):
    chance, pid = random.Random(3), daemon.pid
    with th.connect() as other, other.allocate(64) as honest, mmap.mmap(raw.page, 0) as page:
        raw.allocate(64, cache_slot=1)
        raw.call("Publish", name="camera", layout=blob(64), hold=1)
        for fill in (b"\xff" * len(page), *(chance.randbytes(len(page)) for _ in range(20))):
            page[:] = fill
            ids = [entry.buffer.id for entry in raw.channel.call("ListBuffers").buffers]
            assert len(ids) == len(set(ids)) == 3 and honest.id in ids
            raw.channel.call("ListStreams")
            raw.channel.call("ListClients")
        assert daemon.json("streams")["streams"][0]["name"] == "camera"
        with pytest.raises(PermissionError):
            os.ftruncate(raw.page, 0)
        raw.call("ReleaseAll")
    assert daemon.pid == pid
