"""Each stated limit: what is just within it works, and what is beyond is refused with the limit."""

import contextlib

import pytest
from integration.faults.probes import MIB, refused, resources, resources_at_rest, settles
from integration.protocol.raw import Channel, GrpcFailure, blob

import tensorheap as th


def tensor(rank, **fields):
    return {"tensor": {"shape": [1] * rank, "dtype": "UINT8", **fields}}


def region(name, offset=0):
    return {"name": name, "offset": offset, "layout": blob(1)}


def test_names(raw):
    buffer, _ = raw.allocate(64, name="n" * 255)
    long = "n" * 256
    for method, fields in (
        ("Allocate", {"name": long, "layout": blob(64)}),
        ("Allocate", {"name": "é" * 128, "layout": blob(64)}),
        ("Allocate", {"layout": blob(64), "requirements": {"devices": [long]}}),
        ("Publish", {"name": long, "layout": blob(64), "hold": 1}),
        ("Subscribe", {"name": long, "depth": 1, "hold": 1}),
        ("Open", {"name": long}),
        ("Remove", {"name": long}),
        ("SetRegions", {"id": buffer.id, "regions": [region(long)]}),
    ):
        with refused("too_large", 255):
            raw.call(method, **fields)


def test_an_error_about_long_text_is_still_short(raw):
    long = "\x1b" * 100_000
    for method, fields in (
        ("Allocate", {"layout": {"image": {"format": long, "width": 1, "height": 1}}}),
        ("Allocate", {"layout": blob(64), "requirements": {"needs": {"heaps": [long]}}}),
        ("Open", {"token": long}),
        ("Open", {"id": long}),
        ("Release", {"id": long}),
    ):
        with pytest.raises(th.Error) as caught:
            raw.call(method, **fields)
        assert len(str(caught.value)) < 4096 and "\x1b" not in str(caught.value)


def test_rank(raw):
    raw.call("Allocate", layout=tensor(8))
    for rank in (9, 100_000):
        with refused("too_large", 8):
            raw.call("Allocate", layout=tensor(rank))


@pytest.mark.parametrize(("field", "most"), [("depth", 1024), ("hold", 256)])
def test_depth_and_hold(raw, field, most):
    request = {"name": "camera", "depth": 1, "hold": 1}
    raw.call("Subscribe", **request | {field: most})
    for value in (0, most + 1, 2**32 - 1):
        with refused("invalid_argument", field, most):
            raw.call("Subscribe", **request | {field: value})


def test_values_that_the_library_would_never_send(daemon, raw):
    buffer, _ = raw.allocate(64)
    for method, fields in (
        ("Allocate", {}),
        ("Allocate", {"layout": tensor(1, dtype=99)}),
        ("Allocate", {"layout": blob(64), "cache_slot": 2**32 - 1}),
        ("Allocate", {"layout": blob(64), "requirements": {"needs": {"address_alignment": 3}}}),
        ("Allocate", {"layout": blob(64), "requirements": {"needs": {"caching": 99}}}),
        ("Allocate", {"layout": blob(64), "name": "a\0b"}),
        ("Import", {"layout": blob(64)}),
        ("Open", {}),
        ("Share", {"id": buffer.id, "keep_ns": 2**64 - 1}),
        ("SetUsed", {"id": buffer.id, "used": 65}),
        ("SetRegions", {"id": buffer.id, "regions": [region("past", 2**64 - 1)]}),
        ("Commit", {"id": buffer.id}),
        ("Publish", {"name": "camera", "hold": 1}),
        ("Publish", {"name": "camera", "layout": blob(64), "hold": 1, "lossless": 9}),
        ("Publish", {"name": "camera", "layout": blob(64), "hold": 1, "pool": [buffer.id] * 2}),
        ("Subscribe", {"name": "camera", "depth": 1, "hold": 1, "policy": 9}),
        ("Forward", {"subscriber": 1, "publisher": 1}),
    ):
        with pytest.raises(th.Error):
            raw.call(method, **fields)
            pytest.fail(f"{method} accepted {fields}")
    assert [each["id"] for each in daemon.buffers()] == [buffer.id]
    assert daemon.json("streams")["streams"] == []


def test_message_size(daemon, raw):
    with refused("too_large", "request", "2.0 MiB"):
        raw.call("Allocate", layout=blob(64), name="n" * 2 * MIB)
    raw.allocate(64)


@pytest.mark.parametrize("request_", [b"\xff" * 20, b"\x0a\x7f", b"\x1a\x02\xc3\x28"])
def test_a_request_that_is_no_message_gets_an_error(raw, request_):
    with pytest.raises((GrpcFailure, th.Error)):
        raw.channel.call("Allocate", request_)
    raw.allocate(64)


def test_calls_in_flight(daemon):
    before = resources_at_rest(daemon)
    with contextlib.closing(Channel(daemon.dir)) as channel:
        channel.call("GetStatus")
        most = channel.http.remote_settings.max_concurrent_streams
        assert most <= 128
        for _ in range(most):
            channel.start("Allocate", end=False)
        with th.connect() as other:
            other.allocate(64)
    settles(lambda: resources(daemon), before)
