"""No copy, and neither a system call nor a malloc for a polled frame or call."""

import os
import subprocess
from pathlib import Path

import pytest
from integration.faults.probes import holds, put
from support.daemon import BIN

import tensorheap as th

FRAMES = 100_000
needs_own_malloc = pytest.mark.skipif(
    "asan" in BIN.parent.name, reason="the sanitizer has replaced malloc"
)


def inode_behind(array):
    """Of the file that the kernel has mapped at the array's address."""
    address = array.__array_interface__["data"][0]
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, permissions, _, _, inode = line.split()[:5]
        start, end = (int(bound, 16) for bound in span.split("-"))
        if start <= address < end:
            assert permissions.endswith("s"), "the mapping is private"
            return int(inode)
    raise AssertionError("the array is not mapped")


def test_a_shared_buffer_is_the_same_pages_in_each_process(daemon, spawn):
    def reader(token):
        with th.connect() as client, client.open(token).read() as array:
            yield inode_behind(array), int(array[0, 0])
            yield int(array[0, 0])

    with th.connect() as client:
        buffer = client.allocate(th.Tensor((64, 64), "uint8"))
        with buffer.write() as array:
            array[...] = 1
            inode = inode_behind(array)
        child = spawn(reader, buffer.share())
        assert child.result() == (inode, 1)
        assert os.fstat(buffer.fileno()).st_ino == inode
        put(buffer, 2)
        assert child.step() == 2


def test_each_frame_is_the_same_pages_in_the_publisher_and_its_subscribers(daemon, spawn):
    def subscriber(policy):
        with th.connect() as client:
            frames = client.subscribe("camera", policy=policy, depth=8)
            yield
            inodes = []
            for frame in frames:
                with frame, frame.read() as (luma, _chroma):
                    inodes.append((inode_behind(luma), int(luma.flat[0])))
                    del luma, _chroma
            return inodes

    children = [spawn(subscriber, policy) for policy in ("latest", "lossless")]
    with th.connect() as client:
        publisher = client.publish("camera", th.Image("NV12", 640, 480))
        for child in children:
            child.result()
        sent = []
        for number in range(8):
            frame = publisher.acquire(timeout=30)
            with frame.write() as (luma, _):
                luma[...] = number
                sent.append((inode_behind(luma), number))
            frame.send()
        pool = {int(buffer["inode"]) for buffer in daemon.buffers()}
        publisher.finish()
        assert len({inode for inode, _ in sent}) == 8
        assert {inode for inode, _ in sent} <= pool
        assert [child.step() for child in children] == [sent, sent]


def test_a_view_outlives_its_buffer_client_and_daemon(start_daemon):
    daemon = start_daemon()
    with th.connect() as client:
        buffer = client.allocate(4096)
        put(buffer, 9)
        assert holds(buffer, 9)
        with buffer.read() as array:
            view = array
    daemon.kill()
    assert (view == 9).all()


def start_traced(log, *words, program="polled_frames"):
    command = ["strace", "-f", "-o", log, BIN / program, *words, str(FRAMES)]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def cost(process, log):
    """The system calls that it made between its marks, and how often it called malloc."""
    mallocs = int(process.communicate(timeout=120)[0])
    assert process.returncode == 0
    lines = log.read_text().splitlines()
    begin, end = (number for number, line in enumerate(lines) if "write(-1, " in line)
    return lines[begin + 1 : end], mallocs


@needs_own_malloc
@pytest.mark.parametrize("policy", ["latest", "lossless"])
def test_a_frame_costs_no_system_call_and_no_malloc(daemon, tmp_path, policy):
    log = tmp_path / "both"
    assert cost(start_traced(log, "both", policy), log) == ([], 0)


@needs_own_malloc
def test_nor_does_polling_for_one_from_another_process(daemon, tmp_path):
    logs = [tmp_path / role for role in ("publisher", "subscriber")]
    processes = [start_traced(log, log.name, "lossless") for log in logs]
    try:
        assert list(map(cost, processes, logs)) == [([], 0), ([], 0)]
    finally:
        for process in processes:
            process.kill()


@needs_own_malloc
@pytest.mark.parametrize("step", ["call_with_buffer", "call_with_frame", "varying"])
def test_nor_does_a_step_of_a_pipeline(daemon, tmp_path, step):
    log = tmp_path / step
    assert cost(start_traced(log, step, program="polled_pipeline"), log) == ([], 0)


@needs_own_malloc
def test_nor_does_polling_for_calls_and_replies_from_another_process(daemon, tmp_path):
    logs = [tmp_path / role for role in ("caller", "worker")]
    processes = [start_traced(log, log.name, program="polled_pipeline") for log in logs]
    try:
        assert list(map(cost, processes, logs)) == [([], 0), ([], 0)]
    finally:
        for process in processes:
            process.kill()


@needs_own_malloc
def test_a_lossless_group_costs_only_the_looks_for_dead_members(daemon, tmp_path):
    log = tmp_path / "group"
    calls, mallocs = cost(start_traced(log, "group", program="polled_pipeline"), log)
    assert ([call for call in calls if "poll(" not in call], mallocs) == ([], 0)
