"""Huge pages as the kernel reports them, for creators, readers, pools and arenas."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tensorheap as th

MIB = 1 << 20
SETTINGS = Path("/sys/kernel/mm/transparent_hugepage")
SMALL = th.Needs(small_pages=True)


def kernel_has_them():
    version = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    return (
        version >= (6, 1)
        and (SETTINGS / "shmem_enabled").exists()
        and "[deny]" not in (SETTINGS / "shmem_enabled").read_text()
        and int((SETTINGS / "hpage_pmd_size").read_text()) == 2 * MIB
    )


pytestmark = pytest.mark.skipif(not kernel_has_them(), reason="no huge pages of 2 MiB here")

# Each case has a new process: one that the machine has stalled asks for no more huge pages.
PRELUDE = """
import re, sys, tensorheap as th
client = th.connect(cache_bytes=0)
def mapped_huge(array):
    array[::4096].sum()
    entry = open("/proc/self/smaps").read().partition(f"{array.ctypes.data:x}-")[2]
    return int(re.search(r"ShmemPmdMapped: +(\\d+)", entry)[1]) * 1024
"""


@pytest.fixture
def elsewhere():
    """Runs a script, which then stays. Gives the words of the line that it prints."""
    started = []

    def run(script):
        command = [sys.executable, "-uc", f"{PRELUDE}\n{script}\nsys.stdin.read()"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen(command, text=True, **pipes))
        words = started[-1].stdout.readline().split()
        assert words, "the script failed"
        return words

    yield run
    for process in started:
        process.kill()
        process.communicate()


def huge_bytes(daemon):
    return [daemon.json("show", each["id"])["huge_bytes"] for each in daemon.buffers()]


def test_creator_and_reader_both_map_them_and_show_says_so(daemon, elsewhere):
    id, token, mapped = elsewhere(
        "b = client.allocate(5 << 20); a = b.map(); a[:] = 7\n"
        "print(b.id, b.share(), mapped_huge(a))"
    )
    assert int(mapped) == 4 * MIB
    reader = f"b = client.open({token!r}); a = b.map(); print(mapped_huge(a), a.min(), a.max())"
    assert elsewhere(reader) == [str(4 * MIB), "7", "7"]
    assert re.search(r"^huge pages +4.0 MiB of 5.0 MiB$", daemon.run("show", id).stdout, re.M)
    daemon.crash()
    assert huge_bytes(daemon) == [4 * MIB]


@pytest.mark.parametrize(
    ("size", "capacity"),
    [(1920 * 1080 * 3, 6 * MIB), (1920 * 1080 * 3 // 2, 760 * 4096), (2 * MIB - 8192, 2 * MIB)],
)
def test_what_is_charged_is_what_is_committed(daemon, size, capacity):
    with th.connect() as client, client.allocate(size) as buffer:
        assert (buffer.size, buffer.capacity) == (size, capacity)
        assert os.fstat(buffer.fileno()).st_blocks * 512 == capacity
        assert daemon.json("heaps")["heaps"][0]["used"] == capacity


def test_a_size_that_fits_a_quota_only_unrounded_is_not_rounded(start_daemon):
    size = 4 * MIB - 8192
    start_daemon(f"quotas.per_client.bytes = {size}")
    with th.connect() as client:
        assert client.allocate(size).capacity == size


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("", {"needs": SMALL}),
        ("devices.motor.small_pages = true", {"devices": ["motor"]}),
        ("heaps.host.huge_pages = false", {}),
    ],
)
def test_they_can_be_turned_off(start_daemon, config, options):
    daemon = start_daemon(config)
    size = 4 * MIB - 8192
    with th.connect() as client, client.allocate(size, **options) as buffer:
        assert buffer.capacity == os.fstat(buffer.fileno()).st_blocks * 512 == size
        assert huge_bytes(daemon) == [0]
        assert re.search(r"^huge pages +none$", daemon.run("show", buffer.id).stdout, re.M)


def test_the_cache_gives_no_huge_pages_to_one_who_needs_small_ones(daemon):
    with th.connect() as client:
        client.allocate(2 * MIB).release()
        buffer = client.allocate(2 * MIB, needs=SMALL)
        assert daemon.json("show", buffer.id)["huge_bytes"] == 0


@pytest.mark.parametrize(("needs", "huge"), [(None, 2 * MIB), (SMALL, 0)])
def test_a_pool_has_them_whoever_commits_it(daemon, elsewhere, needs, huge):
    stated = "th.Needs(small_pages=True)" if needs else "None"
    elsewhere(f"p = client.publish('s', 2 << 20, needs={stated}); print('ready')")
    own = len(daemon.buffers())
    elsewhere("s = client.subscribe('s', depth=1, hold=1); s.try_receive(); print('ready')")
    sizes = huge_bytes(daemon)
    assert len(sizes) > own > 0 and set(sizes) == {huge}


def test_a_subscriber_maps_them(daemon, elsewhere):
    script = """
p, s = client.publish("s", 2 << 20), client.subscribe("s", depth=1, hold=1)
p.acquire().send()
with s.receive() as frame, frame.read() as array:
    print(mapped_huge(array))
"""
    assert elsewhere(script) == [str(2 * MIB)]


def test_a_pool_that_replaces_another_has_them(daemon, elsewhere):
    script = """
p = client.publish("s", th.Image("GRAY8", 1500, 1500))
s = client.subscribe("s", depth=1, hold=1, needs=th.Needs(stride_alignment=256))
p.wait_for_subscribers(1)
frame = p.acquire()
with frame.write() as array:
    print(frame.id, array.strides[0])
"""
    id, stride = elsewhere(script)
    assert stride == "1536" and daemon.json("show", id)["huge_bytes"] == 2 * MIB


def test_an_arena_has_them(daemon, elsewhere):
    elsewhere("a = th.Arena(); a.add_persistent('x', 3 << 20); a.allocate(client); print('ready')")
    assert huge_bytes(daemon) == [2 * MIB]
