"""tensorheapsrc under gst-launch-1.0, fed from Python and from tensorheapsink."""

import re
import signal
import struct
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from integration.gstreamer.pictures import HEIGHT, I420, WIDTH, drain, moving, pixels, raw_frames
from support.daemon import wait_until

import tensorheap as th

pytestmark = pytest.mark.full

SOURCE = "tensorheapsrc stream=video policy=lossless"
SINK = "tensorheapsink stream=video sync=false wait-for-subscribers=1"
REPORT = "fakesink silent=false"
SMALL, LARGE = moving(2, "Y444", 64, 64), moving(2, "Y444", 640, 480)


def publish_noise(client, layout, count=10, stream="video", metadata=None, **options):
    """Returns the pixels that it sent."""
    random, sent = np.random.default_rng(0), []
    publisher = client.publish(stream, layout, **options)
    publisher.wait_for_subscribers(timeout=60)
    for _ in range(count):
        frame = publisher.acquire(timeout=60)
        with frame.write() as view:
            for plane in view if type(view) is tuple else [view]:
                plane[:] = random.integers(256, size=plane.shape)
        sent.append(pixels(frame))
        frame.send(metadata=metadata)
    publisher.finish()
    return sent


def times(pipeline):
    """The pts of each buffer that reached REPORT, in seconds."""
    stamps = re.findall(r"chain .*? pts: (\d+):(\d+):([\d.]+)", pipeline.finish())
    return [int(hours) * 3600 + int(minutes) * 60 + float(rest) for hours, minutes, rest in stamps]


@pytest.mark.parametrize(
    ("downstream", "alignment", "copies"),
    [
        ("videoconvert ! video/x-raw,format=BGR ! videoconvert ! video/x-raw,format=RGB", 64, 0),
        ("identity", 64, 10),  # filesink knows nothing of GstVideoMeta,
        ("identity", 4, 0),  # but these are the default strides.
    ],
)
def test_padded_frames_arrive_right(launch, client, downstream, alignment, copies):
    pipeline = launch(f"{SOURCE} ! {downstream} ! filesink location=out")
    needs = th.Needs(stride_alignment=alignment)
    sent = publish_noise(client, th.Image("RGB", WIDTH, HEIGHT), needs=needs)
    assert pipeline.copies() == copies
    assert raw_frames("out", [(HEIGHT, WIDTH * 3)]) == sent


def test_an_image_that_changes_size_gets_new_caps(launch, client):
    pipeline = launch(f"{SOURCE} ! filesink location=out", verbose=True)
    publisher = client.publish("video", th.Image("GRAY8", th.UpTo(64), th.UpTo(48)))
    publisher.wait_for_subscribers(timeout=60)
    random, expected = np.random.default_rng(0), b""
    for height, width in [(48, 64), (10, 7), (0, 8), (3, 16), (48, 64)]:
        picture = random.integers(256, size=(height, width), dtype=np.uint8)
        publisher.send(picture, timeout=60)
        # GStreamer's rows are a multiple of 4 bytes.
        expected += np.pad(picture, [(0, 0), (0, -width % 4)]).tobytes()
    publisher.finish()
    pattern = r"GstFileSink.*width=\(int\)(\d+), height=\(int\)(\d+)"
    sizes = re.findall(pattern, pipeline.finish())
    assert sizes == [("64", "48"), ("7", "10"), ("16", "3"), ("64", "48")]
    assert Path("out").read_bytes() == expected


def test_a_tensor_that_varies_gives_its_actual_bytes(launch, client):
    pipeline = launch(f"{SOURCE} ! filesink location=out")
    publisher = client.publish("video", th.Tensor((th.UpTo(100),), "uint8"))
    publisher.wait_for_subscribers(timeout=60)
    for part in [b"one", b"", b" and two"]:
        publisher.send(np.frombuffer(part, np.uint8), timeout=60)
    publisher.finish()
    pipeline.finish()
    assert Path("out").read_bytes() == b"one and two"


def test_with_ignore_eos_it_outlasts_the_end_of_each_publisher(launch, client):
    pipeline = launch(f"{SOURCE} ignore-eos=true num-buffers=6 ! filesink location=out")
    sent = []
    for _ in range(3):
        sent += publish_noise(client, th.Image("GRAY8", 64, 48), count=2)
    pipeline.finish()
    assert raw_frames("out", [(48, 64)]) == sent


def test_a_clips_rotation_crosses(launch):
    receiver = launch(f"{SOURCE} ! fakesink silent=false", verbose=True)
    sender = launch(
        "videotestsrc num-buffers=3 ! video/x-raw,format=GRAY8,width=64,height=48 "
        f"! taginject tags=image-orientation=rotate-90 ! {SINK}"
    )
    sender.finish()
    before_the_first_frame, chain, _ = receiver.finish().partition("last-message = chain")
    assert chain and re.search(r"type: tag.*image-orientation.*rotate-90", before_the_first_frame)


def test_gaps_in_a_cameras_offsets_count_as_skipped_frames(launch, daemon, client):
    subscriber = client.subscribe("video", policy="lossless")
    launch(
        f"videotestsrc ! video/x-raw,width=64,height=48 ! identity drop-probability=0.5 ! {SINK}"
    )
    for _ in range(50):
        subscriber.receive(timeout=60).release()
    assert daemon.json("streams")["streams"][0]["skipped"] > 5


def test_a_record_is_refused(launch, client):
    pipeline = launch(f"{SOURCE} ! fakesink")
    publisher = client.publish("video", th.Record(mask=th.Image("GRAY8", 8, 8)))
    publisher.wait_for_subscribers(timeout=60)
    publisher.acquire(timeout=60).send()
    assert "carries the record {mask: GRAY8 8x8}" in pipeline.error()


def test_a_queue_that_hoards_frames_gets_copies_and_no_deadlock(launch, client):
    pipeline = launch(f"{SOURCE} hold=2 ! queue min-threshold-buffers=8 ! filesink location=out")
    sent = publish_noise(client, th.Image("GRAY8", 320, 240), count=30)
    assert 0 < pipeline.copies() < 30
    assert raw_frames("out", [(240, 320)]) == sent


def test_an_element_that_draws_on_a_frame_gets_its_own_copy(launch, client):
    witness = client.subscribe("video", policy="lossless", depth=10)
    pipeline = launch(f"{SOURCE} ! videobalance brightness=0.5 ! filesink location=out")
    publisher = client.publish("video", th.Image("RGBA", 64, 64))
    publisher.wait_for_subscribers(2, timeout=60)
    publisher.acquire().send()
    publisher.finish()
    pipeline.finish()
    assert any(Path("out").read_bytes())
    assert drain(witness) == [bytes(64 * 64 * 4)]


def test_caps_and_pixels_cross_between_two_pipelines(launch):
    source = moving(10) + ",pixel-aspect-ratio=4/3,colorimetry=bt709"
    launch(f"{source} ! filesink location=expected").finish()
    receiver = launch(f"{SOURCE} ! filesink location=out", verbose=True)
    launch(f"{source} ! {SINK} stride-alignment=128").finish()
    for field in ("framerate=(fraction)25/1", "ratio=(fraction)4/3", "colorimetry=(string)bt709"):
        assert field in receiver.finish()
    assert raw_frames("out", I420) == raw_frames("expected", I420)


@pytest.mark.parametrize(
    ("source", "decoder"),
    [
        (f"{moving(10, width=320, height=240)} ! theoraenc", "theoradec"),  # Caps of 5 KB.
        (SMALL, "identity"),
        ("audiotestsrc num-buffers=10", "identity"),
        (f"{SMALL} ! c. {LARGE} ! c. concat name=c", "identity"),
    ],
    ids=["long caps", "other raw video", "audio", "growing"],
)
def test_anything_else_crosses_as_blobs(launch, source, decoder):
    rest = f"{decoder} ! filesink location"
    launch(f"{source} ! {rest}=expected").finish()
    receiver = launch(f"{SOURCE} ! {rest}=out")
    launch(f"{source} ! {SINK}").finish()
    receiver.finish()
    assert Path("out").read_bytes() == Path("expected").read_bytes() != b""


@pytest.mark.parametrize("keep", [True, False])
def test_timestamps_are_kept_or_shifted_as_a_whole(launch, keep):
    receiver = launch(f"{SOURCE} keep-timestamps={keep} ! {REPORT}", verbose=True)
    source = moving(5).replace("videotestsrc", f"videotestsrc timestamp-offset={3600 * 10**9}")
    launch(f"{source} ! {SINK}").finish()
    seen = times(receiver)
    assert [later - earlier for earlier, later in pairwise(seen)] == pytest.approx([0.04] * 4)
    assert seen[0] == 3600 if keep else seen[0] < 300


def test_time_goes_on_when_the_publisher_is_replaced(launch):
    receiver = launch(f"{SOURCE} ! {REPORT}", verbose=True)
    doomed = launch(f"{moving(-1)} ! identity sync=true ! {SINK}")
    wait_until(lambda: receiver.output.count("chain ") >= 3)
    doomed.kill()
    doomed.wait()
    launch(f"{moving(3)} ! {SINK}").finish()
    seen = times(receiver)
    assert len(seen) >= 6 and seen == sorted(seen)
    assert len(re.findall(r"chain .* discont", receiver.output)) == 2


def test_the_caps_property_labels_a_tensor(launch, client):
    caps = "video/x-raw,format=RGB,width=64,height=48,framerate=30/1"
    pipeline = launch(f"{SOURCE} caps={caps} ! videocrop left=4 ! filesink location=out")
    (sent,) = publish_noise(client, th.Tensor((48, 64, 3), "uint8"), count=1)
    pipeline.finish()
    cropped = np.frombuffer(sent, np.uint8).reshape(48, 64, 3)[:, 4:]
    assert Path("out").read_bytes() == cropped.tobytes()


@pytest.mark.parametrize(
    ("caps", "complaint"),
    [
        (b"video/x-raw,format=RGB,width=640,height=480", "call for 921600"),
        (b"video/x-raw", "do not describe raw video"),
        (b"audio/x-raw,rate=[1,2]", "not fixed caps"),
        (b"\x1b[2J", "\\x1b"),
        (b"a/b,c=" + b"<" * 200, "pairs of brackets"),
    ],
)
def test_caps_that_do_not_suit_a_frame_are_an_error(launch, client, caps, complaint):
    pipeline = launch(f"{SOURCE} ! fakesink")
    publish_noise(
        client, 4096, count=1, metadata=struct.pack("=4sIQQQ", b"GST1", 0, 0, 0, 0) + caps
    )
    assert complaint in pipeline.error()


def test_it_stops_while_it_waits_for_a_publisher(launch, daemon):
    pipeline = launch(f"{SOURCE} ! fakesink", verbose=True)
    wait_until(lambda: "PLAYING" in pipeline.output)
    pipeline.send_signal(signal.SIGINT)
    pipeline.finish()
