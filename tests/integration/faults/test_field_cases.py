"""Faults that people have met in other shared-memory systems."""

import errno
import gc
import mmap
import os
import re
import subprocess
import sys

import pytest
from integration.faults.probes import (
    MIB,
    fds,
    holds,
    put,
    receives,
    refused,
    resources,
    resources_at_rest,
    send,
    settles,
    shared_mappings,
)
from support.daemon import BUILD

import tensorheap as th

LIBRARY = BUILD / "lib" / "libtensorheap.so"


def test_a_stream_torn_down_2000_times_with_frames_in_it_leaks_nothing(daemon):
    def cycle(number):
        publisher = sender.publish("camera", 64, hold=1)
        subscriber = receiver.subscribe("camera", depth=2, hold=1)
        for _ in range(4):
            publisher.acquire(timeout=30).send()
        held = [subscriber.receive(timeout=30)] if number % 3 else []
        unsent = [publisher.acquire(timeout=30)] if number % 5 == 0 else []
        for handle in (publisher, subscriber) if number % 2 else (subscriber, publisher):
            handle.close()
        for frame in held + unsent:
            frame.release()

    with th.connect() as sender, th.connect() as receiver:
        cycle(0)
        gc.collect()
        before = resources_at_rest(daemon), fds(), len(shared_mappings())
        for number in range(2000):
            cycle(number)
        settles(lambda: (resources(daemon), fds(), len(shared_mappings())), before)
        assert daemon.buffers() == []


@pytest.mark.parametrize("next_user", ["same", "other"])
def test_memory_that_a_client_released_but_still_maps_goes_to_nobody(daemon, next_user):
    with th.connect() as first, th.connect() as second:
        buffer = first.allocate(MIB)
        inode = os.fstat(buffer.fileno()).st_ino
        with mmap.mmap(buffer.fileno(), MIB) as mine:
            mine[:] = b"\x55" * MIB
            buffer.release()
            for _ in range(20):
                fresh = (first if next_user == "same" else second).allocate(MIB)
                assert os.fstat(fresh.fileno()).st_ino != inode
                assert holds(fresh, 0)
                put(fresh, 0xAA)
                fresh.release()
            assert mine[:] == b"\x55" * MIB


def test_a_client_that_leaks_meets_its_quota_and_the_others_go_on(start_daemon):
    start_daemon('[heaps.host]\nlimit = "24M"\n[quotas.per_client]\nbytes = "8M"')
    with th.connect(name="leaky") as leaky, th.connect() as source, th.connect() as sink:
        publisher, subscriber = source.publish("camera", 65536), sink.subscribe("camera")
        leaked = []
        for tick in range(30):
            if len(leaked) < 8:
                leaked.append(leaky.allocate(MIB))
            else:
                with refused("quota_exceeded", "leaky", "8.0 MiB"):
                    leaky.allocate(MIB)
            source.allocate(4 * MIB).release()
            send(publisher, tick)
            assert receives(subscriber, tick)


SMALL_SHM = """
import tensorheap as th, os
assert os.statvfs("/dev/shm").f_blocks * os.statvfs("/dev/shm").f_frsize == 64 << 20
with th.connect() as client:
    publisher = client.publish("camera", 30 << 20, hold=2)
    subscriber = client.subscribe("camera", policy="lossless", depth=6, hold=2)
    frames = []
    for number in range(10):
        frame = publisher.acquire(timeout=30) if number < 8 else None
        if frame:
            with frame.write() as array:
                array[:] = number
            frame.send()
        if number < 2:
            frames.append(subscriber.receive(timeout=30))
    assert os.listdir("/dev/shm") == []
    print(flush=True)
    input()
"""


def test_a_300_mib_pool_needs_no_room_in_dev_shm(start_daemon):
    mount = 'mount -t tmpfs -o size=64m shm /dev/shm && exec "$@"'
    container = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*container, "true"]).returncode != 0:
        pytest.skip("this kernel lets us make no user namespace")
    daemon = start_daemon(prefix=container)
    command, pipe = [*container, sys.executable, "-c", SMALL_SHM], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as process:
        assert process.stdout.readline()
        assert sum(buffer["size"] for buffer in daemon.buffers()) == 300 * MIB
        assert os.listdir(f"/proc/{daemon.pid}/root/dev/shm") == []
        process.communicate(b"\n")
    assert process.returncode == 0


def test_no_peer_can_shrink_or_grow_a_buffer(daemon):
    with th.connect() as owner, th.connect() as peer:
        buffer = owner.allocate(MIB)
        put(buffer, 1)
        opened = peer.open(buffer.share(writable=True))
        frame = peer.publish("camera", MIB).acquire()
        for handle in (buffer, opened, frame):
            for size in (0, 4096, 2 * MIB):
                with pytest.raises(OSError) as caught:
                    os.ftruncate(handle.fileno(), size)
                assert caught.value.errno == errno.EPERM
        assert holds(buffer, 1)


def test_the_library_neither_needs_nor_exports_protobuf_abseil_or_grpc():
    extensions = list(th.__path__)
    modules = [
        LIBRARY,
        *(f"{folder}/{name}" for folder in extensions for name in os.listdir(folder)),
    ]
    binaries = [module for module in modules if str(module).endswith(".so")]
    assert len(binaries) >= 2
    for binary in binaries:
        symbols = subprocess.check_output(["nm", "--dynamic", "--demangle", binary], text=True)
        assert not re.search(r"google::protobuf|absl::|grpc", symbols), binary
        libraries = subprocess.check_output(["ldd", binary], text=True)
        assert not re.search(r"libprotobuf(-lite)?\.so|libabsl|libgrpc", libraries), binary


@pytest.mark.parametrize(
    "order", ["tensorheap, grpc, google.protobuf", "google.protobuf, grpc, tensorheap"]
)
def test_it_works_beside_another_protobuf_and_grpc_in_either_order(daemon, order):
    script = f"""
import os, sys
sys.setdlopenflags(os.RTLD_GLOBAL | os.RTLD_NOW)
import {order}
from google.protobuf import struct_pb2
assert tensorheap.connect().allocate(100).size == 100
assert struct_pb2.Value.FromString(struct_pb2.Value(string_value="x").SerializeToString())
with grpc.insecure_channel("unix:{daemon.dir}/api.sock") as channel:
    assert channel.unary_unary("/tensorheap.v1.Inspector/ListHeaps")(b"", timeout=30)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_subscriber_joins_a_pool_of_more_buffers_than_a_message_has_fds(daemon):
    with th.connect() as source, th.connect() as deep, th.connect() as late:
        publisher = source.publish("camera", th.Tensor((1,), "int32"))
        first = deep.subscribe("camera", policy="lossless", depth=300)
        second = late.subscribe("camera", policy="lossless", depth=300)
        assert len(daemon.buffers()) > 300
        for number in range(300):
            send(publisher, number)
        for subscriber in (first, second):
            assert all(receives(subscriber, number) for number in range(300))


def test_a_fast_subscriber_loses_nothing_to_a_slow_one_and_one_that_never_releases(daemon):
    with th.connect() as source, th.connect() as sink:
        publisher = source.publish("camera", th.Tensor((1,), "int32"))
        fast, slow, hoarder = (sink.subscribe("camera", depth=4, hold=2) for _ in range(3))
        hoard, slow_received = [], 0
        for number in range(300):
            frame = publisher.acquire(timeout=0)
            put(frame, number)
            frame.send()
            assert receives(fast, number)
            if number % 15 == 0:
                slow.receive(timeout=0).release()
                slow_received += 1
            if len(hoard) < 2:
                hoard.append(hoarder.receive(timeout=0))
        with refused("hold_limit"):
            hoarder.receive()
        assert holds(hoard[0], 0) and holds(hoard[1], 1)
        dropped = [0, 300 - slow_received - 4, 300 - 2 - 4]
        assert [each.dropped for each in (fast, slow, hoarder)] == dropped
        (stream,) = daemon.json("streams")["streams"]
        assert [each["dropped"] for each in stream["subscribers"]] == dropped


def test_memory_lives_to_its_last_release(daemon):
    with th.connect() as owner, th.connect() as reader:
        buffer = owner.allocate(MIB)
        put(buffer, 4)
        opened = reader.open(buffer.share())
        with opened.read() as array:
            buffer.release()
            put(owner.allocate(MIB), 5)
            owner.close()
            assert (array == 4).all()
        settles(lambda: [each["id"] for each in daemon.buffers()], [opened.id])
        del array
        opened.release()
        settles(daemon.buffers, [])
