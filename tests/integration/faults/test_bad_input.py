"""Each bad input gets its own error, which names the cause; and nothing is left behind."""

import subprocess

import pytest
from integration.faults.probes import receives, refused, send, settles
from support.daemon import BIN

import tensorheap as th

ALLOCATIONS = {
    "size 0": (lambda: 0, {}, "invalid_argument", "size 0"),
    "an image of no width": (lambda: th.Image("RGB", 0, 4), {}, "invalid_argument", "0x4"),
    "a size that overflows": (
        lambda: th.Tensor((2**32, 2**32), "int8"),
        {},
        "too_large",
        "overflows",
    ),
    "bytes that overflow": (lambda: th.Tensor((2**62,), "float32"), {}, "too_large", "overflows"),
    "the largest size": (lambda: 2**64 - 1, {}, "too_large", "at most"),
    "more than the machine has": (lambda: 2**45, {}, "exhausted", "32.0 TiB"),
    "too many axes": (lambda: th.Tensor((1,) * 9, "uint8"), {}, "too_large", "8"),
    "an unknown format": (lambda: th.Image("NV13", 4, 4), {}, "unknown_format", "NV13"),
    "an unknown heap": (lambda: 64, {"heap": "dma:nowhere"}, "unknown_heap", "dma:nowhere"),
    "an unknown device": (lambda: 64, {"devices": ["tpu"]}, "unknown_device", "tpu"),
    "a long name": (lambda: 64, {"name": "n" * 256}, "too_large", "255"),
}


@pytest.fixture
def client(daemon):
    with th.connect() as client:
        yield client


@pytest.mark.parametrize("case", ALLOCATIONS)
def test_a_bad_allocation(daemon, client, case):
    layout, options, code, cause = ALLOCATIONS[case]
    with refused(code, cause):
        client.allocate(layout(), **options)
    with refused(code, cause):
        client.publish(
            options.get("name", "camera"),
            layout(),
            **{key: value for key, value in options.items() if key != "name"},
        )
    assert daemon.buffers() == []
    assert daemon.json("streams")["streams"] == []
    assert client.allocate(64).size == 64


def test_an_unknown_token(client):
    buffer = client.allocate(64)
    token = buffer.share()
    altered = token[:-1] + ("0" if token[-1] != "0" else "1")
    for bad in ("", "nonsense", buffer.id, altered, token[:-1], token + "0"):
        with refused("unknown_token", "token"):
            client.open(bad)
    buffer.release()
    with refused("unknown_token"):
        client.open(token)


def test_a_second_publisher_is_told_who_the_first_is(daemon):
    with th.connect(name="first") as first, th.connect() as second:
        publisher, subscriber = first.publish("camera", 64), second.subscribe("camera")
        with refused("already_published", "camera", "first"):
            second.publish("camera", 64)
        send(publisher, 1)
        assert receives(subscriber, 1)


def test_a_layout_mismatch_names_both_layouts(client):
    wanted, given = th.Tensor((2, 2), "float32"), th.Tensor((2, 2), "uint8")
    early = client.subscribe("camera", layout=wanted)
    with client.publish("camera", given):
        with refused("layout_mismatch", "float32[2,2]", "uint8[2,2]"):
            client.subscribe("camera", layout=wanted)
        with refused("layout_mismatch", "float32[2,2]", "uint8[2,2]"):
            early.receive(timeout=30)
    with client.publish("camera", wanted) as publisher:
        send(publisher, 1)
        assert receives(early, 1)


@pytest.mark.parametrize("name", ["", "12", "12.3"])
def test_a_stream_name_cannot_be_empty_or_look_like_an_id(client, name):
    with refused("invalid_argument"):
        client.publish(name, 64)
    with refused("invalid_argument"):
        client.subscribe(name)


def test_metadata_beyond_its_limit_leaves_the_frame_held(client):
    publisher, subscriber = client.publish("camera", 64), client.subscribe("camera")
    frame = publisher.acquire()
    with refused("too_large", 256):
        frame.send(metadata=b"m" * 257)
    frame.send(metadata=b"m" * 256)
    assert subscriber.receive(timeout=30).metadata == b"m" * 256


def test_no_daemon_names_the_directory_and_the_remedy(tmp_path):
    for folder in (tmp_path, tmp_path / "missing"):
        with refused("no_daemon", folder, "tensorheapd"):
            th.connect(dir=str(folder), timeout=0.05)


def test_a_second_daemon_refuses_to_start_over_a_live_one(daemon, client):
    buffer = client.allocate(64)
    command = [BIN / "tensorheapd", "--dir", daemon.dir]
    second = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert second.returncode != 0
    assert "already" in second.stderr and str(daemon.dir) in second.stderr
    with th.connect() as newcomer:
        assert newcomer.open(buffer.share()).id == buffer.id
    client.release_all()
    settles(daemon.buffers, [])
