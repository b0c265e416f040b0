"""Who pays for patterns, groups, retained frames and services, and who is refused."""

import pytest
from integration.faults.probes import MIB, receives, refused, send

import tensorheap as th


def connect(name=""):
    return th.connect(name=name, cache_bytes=0)


def charges(daemon):
    """Buffers, by the name of the client that pays."""
    names = [buffer["owner"]["name"] for buffer in daemon.buffers()]
    return {name: names.count(name) for name in names}


def test_each_member_and_each_caller_pays_for_its_own_buffers(daemon):
    with connect("source") as source, connect("member") as member, connect("caller") as caller:
        _kept = [
            source.publish("camera", 64, hold=2, retain=1),
            *(member.subscribe("camera", group="g", depth=3, hold=2) for _ in range(2)),
        ]
        assert charges(daemon) == {"source": 3, "member": 10}
        _kept += [source.serve("detect", reply=64) for _ in range(2)]
        with caller.caller("detect", in_flight=3):
            assert charges(daemon)["caller"] == 2 * 6
        assert "caller" not in charges(daemon)


def test_retained_frames_must_fit_the_quota(start_daemon):
    start_daemon("[quotas.per_client]\nbuffers = 4")
    with connect() as client:
        with refused("quota_exceeded", "5 buffers"):
            client.publish("map", 64, hold=2, retain=3)
        client.publish("map", 64, hold=2, retain=2)


def test_a_caller_over_its_quota_is_refused_and_leaves_nothing(start_daemon):
    daemon = start_daemon('[quotas.per_client]\nbytes = "10M"\nstreams = 2')
    with connect("worker") as worker, connect("caller") as client:
        _service = worker.serve("detect", reply=MIB)
        with refused("quota_exceeded", "16 buffers"):
            client.caller("detect", in_flight=8)
        assert "caller" not in charges(daemon)
        assert client.caller("detect", in_flight=4).workers == 1


def test_a_pattern_that_its_quota_cannot_cover_is_refused_whole(start_daemon):
    start_daemon("[quotas.per_client]\nbuffers = 12")
    with connect() as source, connect() as sink:
        cameras = [source.publish(f"cam/{number}", 64) for number in range(3)]
        with refused("quota_exceeded", "cam/2"):
            sink.subscribe(pattern="cam/*")
        sink.subscribe(pattern="cam/[01]").close()
        assert cameras[2].subscribers == 0


def test_a_shared_publisher_that_cannot_serve_the_present_subscribers_is_refused(start_daemon):
    start_daemon("[quotas.per_client]\nbuffers = 12")
    with connect() as source, connect() as sink:
        reader = sink.subscribe("results", policy="lossless")
        publishers = [source.publish("results", 64, shared=True) for _ in range(2)]
        with refused("quota_exceeded"):
            source.publish("results", 64, shared=True)
        assert reader.try_receive() is None
        send(publishers[1], 1)
        assert receives(reader, 1)


@pytest.mark.parametrize("policy", ["latest", "lossless"])
def test_a_pattern_takes_the_later_streams_when_its_quota_allows(start_daemon, policy):
    start_daemon("[quotas.per_client]\nbuffers = 12")
    with connect() as source, connect() as sink:
        reader = sink.subscribe(pattern="cam/*", policy=policy)
        cameras = [source.publish(f"cam/{number}", 64) for number in range(3)]
        # Only one that must miss nothing has its loop over the other streams ended.
        with refused("quota_exceeded" if policy == "lossless" else "timeout", "cam/2", "quota"):
            reader.receive(timeout=0.1)
        assert [camera.subscribers for camera in cameras] == [1, 1, 0]
        send(cameras[1], 1)
        assert receives(reader, 1)

        cameras[0].close()
        cameras[2].wait_for_subscribers(1, timeout=30)
        send(cameras[2], 2)
        assert receives(reader, 2)
