"""What the .proto files promise to a client that does without the library."""

import os
import random

import pytest
from integration.faults.probes import holds, put, refused, settles
from integration.protocol.raw import Channel, RawClient, blob
from support.daemon import stop

import tensorheap as th


def test_the_fd_is_there_before_the_reply(raw):
    for _ in range(100):
        reply = raw.call("Allocate", layout=blob(100))
        assert raw.has_mail()
        _, (fd,) = raw.receive()
        assert os.fstat(fd).st_size == reply.buffer.capacity


@pytest.mark.parametrize("crash", [False, True])
def test_repeating_a_call_gives_the_same_answer_and_changes_nothing(daemon, raw, crash):
    def twice(method, **fields):
        first = raw.call(method, **fields)
        if crash:
            daemon.crash()
            raw.redial()
        assert raw.call(method, again=True, **fields) == first
        return first

    buffer = twice("Allocate", layout=blob(100)).buffer
    assert len({os.fstat(raw.receive()[1][0]).st_ino for _ in range(2)}) == 1
    assert len(daemon.buffers()) == 1
    twice("Share", id=buffer.id)
    twice("Release", id=buffer.id)
    kept = twice("Allocate", layout=blob(100), name="weights", keep=True)
    assert kept.created
    twice("Commit", id=kept.buffer.id, seal=True)
    twice("Remove", name="weights")
    twice("ReleaseAll")
    publisher = twice("Publish", name="camera", layout=blob(64), hold=1)
    subscriber = twice("Subscribe", name="camera", depth=1, hold=1)
    assert len(daemon.json("streams")["streams"][0]["subscribers"]) == 1
    twice("Close", id=publisher.id)
    twice("Close", id=subscriber.id)
    settles(daemon.buffers, [])


def test_a_call_cut_off_by_a_crash_takes_effect_once(daemon, raw):
    chance = random.Random(1)
    for count in range(1, 21):
        raw.request_id += 1
        caller = {"cookie": raw.cookie, "request_id": raw.request_id}
        raw.channel.call("GetStatus")
        raw.channel.start("Allocate", caller=caller, layout=blob(64))
        for _ in range(chance.randrange(20_000)):
            pass
        daemon.crash()
        raw.redial()
        raw.call("Allocate", again=True, layout=blob(64))
        while raw.has_mail():
            raw.receive()
        assert len(raw.channel.call("ListBuffers").buffers) == count


def test_an_older_request_id_is_refused(daemon, raw):
    raw.allocate(64)
    raw.allocate(64)
    raw.request_id = 0
    with pytest.raises(th.Error, match="request"):
        raw.allocate(64)
    assert len(daemon.buffers()) == 2


def test_a_repeated_id_on_another_method_does_not_confuse_the_daemon(daemon, raw):
    buffer, _ = raw.allocate(64)
    with pytest.raises(th.Error):
        raw.call("Share", again=True, id=buffer.id)
    assert len(daemon.buffers()) == 1


def test_a_wrong_cookie_is_refused(daemon, raw):
    altered = (
        bytes([raw.cookie[0] ^ 1]) + raw.cookie[1:],
        raw.cookie[:-1] + bytes([raw.cookie[-1] ^ 1]),
    )
    for cookie in (b"", *altered, raw.cookie[:-1], raw.cookie + b"\0"):
        with pytest.raises(th.Error):
            raw.channel.call("Allocate", caller={"cookie": cookie}, layout=blob(64))
    assert daemon.buffers() == []


def test_a_stranger_cannot_free_or_use_an_id(daemon, raw):
    with th.connect() as owner:
        buffer = owner.allocate(4096)
        put(buffer, 1)
        for method in ("Release", "Share", "SetUsed", "SetRegions", "GetRegions", "Commit"):
            with refused("not_found", buffer.id):
                raw.call(method, id=buffer.id)
        with refused("not_found"):
            raw.call("Publish", name="camera", layout=blob(4096), hold=1, pool=[buffer.id])
        raw.note(release=[int(buffer.id)])
        raw.call("ReleaseAll")
        (listed,) = daemon.buffers()
        assert (listed["id"], len(listed["holders"])) == (buffer.id, 1)
        assert holds(buffer, 1)


def test_a_stranger_cannot_close_an_endpoint(daemon, raw):
    with RawClient(daemon.dir) as owner:
        publisher = owner.call("Publish", name="camera", layout=blob(64), hold=1)
        with refused("not_found"):
            raw.call("Close", id=publisher.id)
        raw.note(close=[publisher.id], renew_pool=publisher.id)
        with refused("already_published"):
            raw.call("Publish", name="camera", layout=blob(64), hold=1)
        assert daemon.json("streams")["streams"][0]["generation"] == 1


def test_a_reader_cannot_pass_on_more_than_it_has(daemon, raw):
    with th.connect() as owner:
        buffer = owner.allocate(4096)
        raw.call("Open", token=buffer.share())
        for method, fields in (
            ("Share", {"writable": True}),
            ("SetUsed", {"used": 1}),
            ("SetRegions", {}),
        ):
            with refused("read_only"):
                raw.call(method, id=buffer.id, **fields)


def test_notes_are_read_before_the_next_call(raw):
    for _ in range(100):
        buffer, _ = raw.allocate(64)
        raw.note(release=[int(buffer.id)])
        assert not raw.channel.call("ListBuffers").buffers


def test_a_note_waits_in_the_socket_while_the_daemon_is_down(daemon, raw):
    buffer, _ = raw.allocate(64)
    stop(daemon.pid)
    raw.note(release=[int(buffer.id)])
    daemon.crash()
    settles(daemon.buffers, [])


def test_lists_come_in_pages_that_miss_nothing(daemon):
    with th.connect() as client:
        held = [client.allocate(64) for _ in range(25)]
        channel, ids, token = Channel(daemon.dir), [], 0
        while token or not ids:
            page = channel.call("ListBuffers", page_token=token, page_size=10)
            assert len(page.buffers) <= 10
            ids += [entry.buffer.id for entry in page.buffers]
            token = page.next_page_token
        channel.close()
        assert ids == [buffer.id for buffer in held]
