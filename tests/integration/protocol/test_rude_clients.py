"""A client that never reads, floods or sends stray fds harms only itself."""

import contextlib
import os
import random
import re
import resource
import socket
from pathlib import Path

import pytest
from integration.access.users import BOB, needs_root
from integration.faults.probes import MIB, fds, resources, settles
from integration.protocol.raw import Channel, GrpcFailure, RawClient, blob, dial, message

import tensorheap as th

GONE = (BrokenPipeError, ConnectionResetError)


def allocate_without_reading(raw):
    """Until it is refused. Gives the error."""
    with pytest.raises(th.Error) as caught:
        for _ in range(2000):
            raw.note(release=[int(raw.call("Allocate", layout=blob(64)).buffer.id)])
    return caught.value


def test_one_that_never_reads_is_told_so_until_it_does(bystander):
    with RawClient(bystander.daemon.dir) as raw:
        error = allocate_without_reading(raw)
        assert error.code == "client_stalled" and "read" in str(error)
        bystander.is_served()
        while raw.has_mail():
            raw.receive()
        raw.allocate(64)
    bystander.finds_nothing_left()


@needs_root
@pytest.mark.parametrize("hangs_up", [False, True], ids=["connected", "half closed"])
def test_many_that_never_read_cannot_use_up_the_fds_in_flight(bystander, hangs_up):
    with contextlib.ExitStack() as stalled:
        with BOB, contextlib.suppress(th.Error):
            for _ in range(100):
                raw = stalled.enter_context(RawClient(bystander.daemon.dir))
                allocate_without_reading(raw)
                if hangs_up:
                    # The daemon ends the client, and the unread fds still count against it.
                    raw.socket.shutdown(socket.SHUT_WR)
                    raw.channel.close()
        bystander.is_served()
        bystander.client.subscribe("bystander", depth=20).close()
    bystander.finds_nothing_left()


def test_a_subscriber_that_never_reads_does_not_pile_up_its_publishers_links(bystander):
    with RawClient(bystander.daemon.dir) as raw, th.connect() as client:
        raw.call("Subscribe", name="camera", depth=1, hold=1)
        for _ in range(400):
            with client.publish("camera", 64, hold=1) as publisher:
                publisher.acquire(timeout=30).send()
        bystander.is_served()
        assert len(fds(bystander.daemon.pid)) < len(bystander.before["daemon"]) + 30
    bystander.finds_nothing_left()


def test_one_that_never_reads_its_replies(bystander):
    with contextlib.closing(Channel(bystander.daemon.dir)) as channel:
        channel.call("GetStatus")
        for _ in range(channel.http.remote_settings.max_concurrent_streams):
            channel.start("ListBuffers")
        bystander.is_served()
    bystander.finds_nothing_left()


def test_one_that_sends_a_request_without_end(bystander):
    def peak_memory():
        status = Path(f"/proc/{bystander.daemon.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024

    before = peak_memory()
    with contextlib.closing(Channel(bystander.daemon.dir)) as channel:
        with pytest.raises((GrpcFailure, th.Error, *GONE)):
            channel.call("Allocate", bytes(400 * MIB))
        bystander.is_served()
    assert peak_memory() - before < 200 * MIB
    bystander.finds_nothing_left()


def flood_notes(raw):
    note = message("Note")(release=range(10_000, 11_000)).SerializeToString()
    while True:
        raw.socket.send(note)
        yield


def flood_calls(raw):
    caller = {"cookie": raw.cookie}
    while True:
        for stream in [raw.channel.start("ReleaseAll", caller=caller) for _ in range(8)]:
            raw.channel.finish(stream)
        yield


def flood_connections(raw):
    while True:
        with contextlib.suppress(BlockingIOError):
            dial(raw.folder, "fd.sock", socket.SOCK_SEQPACKET).close()
            dial(raw.folder, "api.sock", socket.SOCK_STREAM).close()
        yield


@pytest.mark.parametrize("flood", [flood_notes, flood_calls, flood_connections])
def test_one_that_floods(bystander, spawn, flood):
    def flooder():
        if os.geteuid() == 0:
            BOB.__enter__()
        steps = flood(RawClient(bystander.daemon.dir))
        for _ in range(50):
            next(steps)
        yield
        for _ in steps:
            pass

    child = spawn(flooder)
    child.result()
    child.resume()
    for _ in range(20):
        bystander.is_served()
    child.kill()
    bystander.finds_nothing_left()


@needs_root
@pytest.mark.parametrize(
    ("name", "kind"), [("fd.sock", socket.SOCK_SEQPACKET), ("api.sock", socket.SOCK_STREAM)]
)
def test_a_user_that_opens_more_connections_than_the_daemon_has_fds(bystander, spawn, name, kind):
    def hoarder():
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
        BOB.__enter__()
        _held = [dial(bystander.daemon.dir, name, kind) for _ in range(1200)]
        yield

    child = spawn(hoarder)
    child.result()
    bystander.is_served()
    child.kill()
    bystander.finds_nothing_left()


def test_stray_fds_are_closed(bystander):
    read_end, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    with RawClient(bystander.daemon.dir) as raw:
        socket.send_fds(raw.channel.socket, [raw.channel.http.data_to_send()], [write_end] * 253)
        with contextlib.suppress(*GONE):
            for request in range(20):
                raw.note([write_end] * 4, import_request=1000 + request)
                raw.note([write_end] * 253, more=True)
                raw.note([write_end] * 253, import_request=2000 + request)
        os.close(write_end)
        bystander.is_served()
        # No more than a client's own four.
        settles(lambda: len(fds(bystander.daemon.pid)) - len(bystander.before["daemon"]) <= 4, True)
    bystander.finds_nothing_left()
    assert os.read(read_end, 1) == b"", "the pipe is still open somewhere"
    os.close(read_end)


def test_a_client_that_sends_its_own_socket_still_ends_when_it_closes_it(bystander):
    with RawClient(bystander.daemon.dir) as raw:
        raw.allocate(64)
        raw.note([raw.socket.fileno()], import_request=99)
        raw.channel.call("GetStatus")
    bystander.finds_nothing_left()


def test_only_memory_can_be_imported(bystander, tmp_path):
    with contextlib.ExitStack() as stack, th.connect() as client:
        unsealed = stack.enter_context(open(os.memfd_create("unsealed"), "r+b"))
        unsealed.truncate(4096)
        file = stack.enter_context((tmp_path / "file").open("w+b"))
        file.truncate(4096)
        ends = [stack.enter_context(end) for end in socket.socketpair()]
        for stray in (unsealed, file, ends[0], stack.enter_context(open("/dev/zero", "rb"))):
            with pytest.raises(th.Error):
                client.import_fd(stray, 64)
    bystander.finds_nothing_left()


def test_garbage_on_either_socket_ends_only_that_connection(bystander):
    chance = random.Random(1)
    for size in (0, 1, 7, 300, 70_000, 200_000):
        with RawClient(bystander.daemon.dir) as raw:
            raw.allocate(64)
            raw.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
            for connection in (raw.socket, raw.channel.socket):
                with contextlib.suppress(*GONE):
                    connection.sendall(chance.randbytes(size))
            bystander.is_served()
    bystander.finds_nothing_left()


def test_an_idle_daemon_lets_go_of_a_client_that_hung_up_with_fds_unread(bystander):
    raw = RawClient(bystander.daemon.dir)
    raw.call("Allocate", layout=blob(64))
    raw.socket.shutdown(socket.SHUT_RDWR)
    raw.channel.call("GetStatus")
    raw.close()
    settles(lambda: resources(bystander.daemon), bystander.before)
