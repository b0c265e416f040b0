"""The installed service under a real systemd. `./dev vm-test --full` runs these in the guest."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from support.daemon import wait_until

import tensorheap as th

pytestmark = [pytest.mark.vm, pytest.mark.full]

CONFIG = Path("/etc/tensorheap/tensorheap.toml")


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def show(name):
    return run("systemctl", "show", "--value", "--property", name, "tensorheapd").strip()


def listed():
    buffers = json.loads(run("tensorheap", "ls", "--json"))["buffers"]
    return [(b["id"], b["name"], b["heap"], b["inode"], b["holders"]) for b in buffers]


@pytest.fixture
def client():
    if not os.environ.get("TENSORHEAP_VM"):
        pytest.skip("run this with ./dev vm-test --full")
    try:
        with th.connect(timeout=60, call_timeout=60, cache_bytes=0) as connected:
            yield connected
    finally:
        print(run("journalctl", "--no-pager", "--lines=40", "--unit=tensorheapd"))


def test_a_client_starts_the_service_which_reaches_every_heap_from_its_sandbox(client):
    assert show("ActiveState") == "active"
    assert Path(f"/proc/{show('MainPID')}").owner() == "tensorheap"
    for heap in ("host", "dma:system", "udmabuf", "drm:card0"):
        assert client.allocate(4096, heap=heap).heap == heap


@pytest.mark.parametrize("how", ["kill -9", "systemctl restart"])
def test_everything_survives(client, how):
    buffers = [client.allocate(4096, name=heap, heap=heap) for heap in ("host", "dma:system")]
    tokens = [buffer.share() for buffer in buffers]
    for buffer in buffers:
        with buffer.write() as array:
            array[:] = 7
    publisher = client.publish("camera", 100, heap="dma:system")
    subscriber = client.subscribe("camera", policy="lossless")
    publisher.acquire(timeout=60).send()
    before, pid = listed(), show("MainPID")

    if how == "kill -9":
        os.kill(int(pid), signal.SIGKILL)
    else:
        run("systemctl", "restart", "tensorheapd")
    publisher.acquire(timeout=60).send()

    assert [subscriber.receive(timeout=60).sequence for _ in range(2)] == [0, 1]
    with th.connect(timeout=60, call_timeout=60) as other:
        assert show("MainPID") not in (pid, "0")
        assert listed() == before
        for token in tokens:
            with other.open(token).read() as array:
                assert (array == 7).all()
    # A view would keep its dma-buf alive.
    del array
    client.close()
    wait_until(lambda: "Total 0 objects" in Path("/sys/kernel/debug/dma_buf/bufinfo").read_text())


def test_reload_applies_the_configuration_and_is_logged_to_the_journal(client):
    CONFIG.write_text("devices.npu.stride_alignment = 256\n")
    run("systemctl", "reload", "tensorheapd")
    command = ["journalctl", "--output=cat", "_TRANSPORT=journal", "SYSLOG_IDENTIFIER=tensorheapd"]
    wait_until(lambda: "reloaded" in run(*command))
    assert client.allocate(th.Image("GRAY8", 1, 1), devices="npu").size == 256


def test_the_udev_rules_give_the_daemon_each_heap(client):
    nodes = {"/dev/dma_heap/system": "r--", "/dev/udmabuf": "rw-", "/dev/dri/card0": "rw-"}
    run("setfacl", "--remove-all", *nodes)
    udevd = subprocess.Popen(["/lib/systemd/systemd-udevd"])
    try:
        wait_until(Path("/run/udev/control").exists)
        run("udevadm", "trigger", "--settle", *nodes)
    finally:
        udevd.terminate()
        udevd.wait()
    for node, access in nodes.items():
        assert f"group:tensorheap:{access}" in run("getfacl", "--absolute-names", node)
