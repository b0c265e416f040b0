"""The CLI against the kernel's own list of dma-bufs."""

import fcntl
import os
import re
import socket
import struct
import subprocess
from pathlib import Path

import numpy
import pytest
from support.daemon import wait_until

import tensorheap as th

pytestmark = pytest.mark.vm

DMA_HEAP_IOCTL_ALLOC = 0xC0184800


def kernel_dma_bufs():
    """Sizes by inode."""
    listing = Path("/sys/kernel/debug/dma_buf/bufinfo")
    if not listing.exists():
        subprocess.run(["mount", "-t", "debugfs", "none", "/sys/kernel/debug"], check=True)
    rows = re.findall(r"^(\d+)\t\w+\t\w+\t\d+\t[^\t]+\t(\d+)", listing.read_text(), re.MULTILINE)
    return {int(inode): int(size) for size, inode in rows}


def foreign_dma_buf(size):
    request = bytearray(struct.pack("QIIQ", size, 0, os.O_RDWR | os.O_CLOEXEC, 0))
    with open("/dev/dma_heap/system") as heap:
        fcntl.ioctl(heap, DMA_HEAP_IOCTL_ALLOC, request)
    return struct.unpack("QIIQ", request)[1]


def dma_buf_heaps(daemon):
    heaps = daemon.json("heaps")["heaps"]
    return [heap for heap in heaps if heap["traits"]["kind"] == "dma-buf" and not heap["unusable"]]


def test_totals_agree_with_the_kernel(daemon, client):
    before = kernel_dma_bufs()
    heaps = [heap["name"] for heap in dma_buf_heaps(daemon)]
    assert {"dma:system", "udmabuf"} <= set(heaps)
    held = [client.allocate(size, heap=heap) for heap in heaps for size in (1, 100_001, 3 << 20)]
    held.append(client.publish("camera", th.Image("NV12", 640, 360), heap="dma:system"))
    held.append(client.subscribe("camera"))

    made = dict(kernel_dma_bufs().items() - before.items())
    assert {entry["inode"]: entry["capacity"] for entry in daemon.buffers()} == made
    assert sum(heap["used"] for heap in dma_buf_heaps(daemon)) == sum(made.values())
    assert daemon.json("clients")["clients"][0]["bytes"] == sum(made.values())
    assert daemon.json("leaks")["findings"] == []

    client.close()
    wait_until(lambda: kernel_dma_bufs() == before)
    assert sum(heap["used"] for heap in dma_buf_heaps(daemon)) == 0


def test_leaks_accounts_for_every_other_dma_buf(daemon, client):
    kernel_dma_bufs()
    buffer = client.allocate(1 << 20, heap="dma:system", name="a name that the kernel cuts short")
    id, size = buffer.id, buffer.capacity
    fds = [os.dup(buffer.fileno()), foreign_dma_buf(65536), foreign_dma_buf(8192)]
    buffer.release()
    # An fd in flight belongs to no process, like one that only a driver holds.
    sockets = socket.socketpair()
    socket.send_fds(sockets[0], [b"x"], [fds[-1]])
    os.close(fds.pop())

    wait_until(lambda: daemon.buffers() == [])
    findings = daemon.json("leaks")["findings"]
    assert [(one["kind"], one["pid"], one["bytes"]) for one in findings] == [
        ("pinned", os.getpid(), size),
        ("foreign", os.getpid(), 65536),
        ("foreign", None, 8192),
    ]
    assert findings[0]["buffers"][0]["id"] == id
    assert {one["buffers"][0]["exporter"] for one in findings} == {"system"}
    assert sum(one["bytes"] for one in findings) == sum(kernel_dma_bufs().values())
    for fd in fds:
        os.close(fd)
    for end in sockets:
        end.close()


def test_doctor_and_dump_on_real_heaps(daemon, client, tmp_path):
    checks = {check["subject"]: check["status"] for check in daemon.json("doctor")["checks"]}
    assert checks["dma-heaps"] == "ok"
    for heap in dma_buf_heaps(daemon):
        assert checks[f"heap {heap['name']}"] == "ok"
        buffer = client.allocate(th.Tensor(1000, "int32"), heap=heap["name"])
        with buffer.write() as array:
            array[:] = range(1000)
        daemon.run("dump", buffer.id, "-o", tmp_path / "x.npy")
        assert numpy.load(tmp_path / "x.npy").tolist() == list(range(1000))
