"""tensorheapsink under gst-launch-1.0, read from Python."""

import signal
import struct
import subprocess
import sys
import time

import pytest
from integration.gstreamer.pictures import HEIGHT, I420, WIDTH, drain, moving, pixels, raw_frames
from support.daemon import ROOT, wait_until

import tensorheap as th

pytestmark = pytest.mark.full

SINK = "tensorheapsink stream=video sync=false"
COUNT = 40
# MPEG-4's decoder asks for padding, writes frames out of order, and reads them after they are sent.
# A run of B-frames that is longer than the stream's pool makes it read one that has come free.
CODECS = {
    "vp8": ("vp8enc deadline=1", "vp8dec"),
    "jpeg": ("jpegenc", "jpegdec"),
    "mpeg4": ("avenc_mpeg4 max-bframes=16 gop-size=100", "avdec_mpeg4 max-threads=2"),
}


def make_video(launch, codec):
    """Returns the start of a pipeline that decodes it, and the frames that that gives."""
    encoder, decoder = CODECS[codec]
    launch(f"{moving(COUNT)} ! {encoder} ! matroskamux ! filesink location=video.mkv").finish()
    decode = f"filesrc location=video.mkv ! matroskademux ! {decoder}"
    launch(f"{decode} ! filesink location=expected").finish()
    expected = raw_frames("expected", I420)
    assert len(set(expected)) == COUNT
    return decode, expected


@pytest.mark.parametrize("codec", ["vp8", "jpeg"])
def test_a_decoder_writes_straight_into_padded_frames(launch, client, codec):
    decode, expected = make_video(launch, codec)
    needs = th.Needs(stride_alignment=128)
    subscriber = client.subscribe("video", policy="lossless", depth=1, needs=needs)
    pipeline = launch(f"{decode} ! {SINK}")
    frames = drain(subscriber, lambda frame: (pixels(frame), frame.layout.planes[0].stride))
    assert [picture for picture, _ in frames] == expected
    assert {stride % 128 for _, stride in frames} == {0}
    assert pipeline.copies() == 0


@pytest.mark.parametrize(
    ("hold", "needs", "copies"),
    [
        (16, None, range(1)),
        (2, None, range(1, COUNT)),
        (5, None, range(COUNT)),
        (0, th.Needs(packed_rows=True), [COUNT]),
        (16, th.Needs(stride_alignment=128), [COUNT]),
    ],
)
def test_reference_frames_stay_intact(launch, client, hold, needs, copies):
    decode, expected = make_video(launch, "mpeg4")
    subscriber = client.subscribe("video", policy="lossless", depth=1, hold=1, needs=needs)
    pipeline = launch(f"{decode} ! {SINK} hold={hold}")
    assert drain(subscriber) == expected
    assert pipeline.copies() in copies


def test_a_late_subscriber_may_change_the_strides_under_a_decoder(launch, client):
    decode, expected = make_video(launch, "mpeg4")
    first = client.subscribe("video", policy="lossless", depth=1)
    pipeline = launch(f"{decode} ! {SINK} hold=6")
    seen = [pixels(first.receive(timeout=60))]
    late = client.subscribe("video", needs=th.Needs(stride_alignment=1024))
    assert seen + drain(first) == expected
    assert drain(late, lambda frame: frame.layout.planes[0].stride % 1024)[-1] == 0
    assert pipeline.copies() > 0


def test_drawing_on_a_decoded_frame_spares_the_decoders_references(launch, client):
    decode, _ = make_video(launch, "mpeg4")
    drawn = f"{decode} ! videobalance brightness=0.2"
    launch(f"{drawn} ! filesink location=drawn").finish()
    subscriber = client.subscribe("video", policy="lossless")
    launch(f"{drawn} ! {SINK}")
    assert drain(subscriber) == raw_frames("drawn", I420)


@pytest.mark.parametrize(
    ("format", "ours", "shapes"),
    [
        ("RGB", "RGB", [(HEIGHT, WIDTH * 3)]),
        ("BGRx", "BGRX", [(HEIGHT, WIDTH * 4)]),
        ("NV12", "NV12", [(HEIGHT, WIDTH), (HEIGHT // 2, WIDTH)]),
        ("YV12", "YV12", I420),
        ("YUY2", "YUYV", [(HEIGHT, WIDTH * 2)]),
        ("GRAY16_LE", "GRAY16", [(HEIGHT, WIDTH * 2)]),
        ("P010_10LE", "P010", [(HEIGHT, WIDTH * 2), (HEIGHT // 2, WIDTH * 2)]),
    ],
)
def test_formats_keep_their_bytes(launch, client, format, ours, shapes):
    launch(f"{moving(3, format)} ! filesink location=expected").finish()
    layout = th.Image(ours, WIDTH, HEIGHT)
    subscriber = client.subscribe("video", policy="lossless", layout=layout)
    pipeline = launch(f"{moving(3, format)} ! {SINK} stride-alignment=64")
    assert drain(subscriber) == raw_frames("expected", shapes)
    assert pipeline.copies() == 0


def test_frames_carry_times_and_caps(launch, client):
    subscriber = client.subscribe("video", policy="lossless")
    before = time.monotonic_ns()
    launch(f"{moving(3)} ! tensorheapsink stream=video")
    frames = drain(subscriber, lambda frame: (frame.metadata, frame.timestamp))
    for index, (metadata, timestamp) in enumerate(frames):
        magic, _, pts, _, duration = struct.unpack_from("=4sIQQQ", metadata)
        assert (magic, pts, duration) == (b"GST1", index * 40_000_000, 40_000_000)
        assert b"framerate=(fraction)25/1" in metadata
        assert before < timestamp < time.monotonic_ns()
    assert len(frames) == 3


def test_a_frame_that_comes_twice_is_sent_twice(launch, client):
    doubled = f"{moving(20)} ! videorate ! video/x-raw,framerate=50/1"
    launch(f"{doubled} ! filesink location=expected").finish()
    subscriber = client.subscribe("video", policy="lossless", depth=1, hold=1)
    launch(f"{doubled} ! queue ! {SINK}")
    assert drain(subscriber) == raw_frames("expected", I420)


def test_the_stream_follows_a_change_of_size(launch, client):
    subscriber = client.subscribe("video", policy="lossless")
    launch(f"concat name=c ! {SINK} {moving(5)} ! c. {moving(5, 'RGB', 100, 50)} ! c.")
    assert drain(subscriber, lambda frame: frame.layout.width) == [WIDTH] * 5 + [100] * 5


def test_it_waits_for_subscribers_when_asked_to(launch, client, daemon):
    launch(f"{moving(5)} ! {SINK} wait-for-subscribers=1")
    wait_until(lambda: daemon.json("streams")["streams"])
    subscriber = client.subscribe("video", policy="lossless", needs=th.Needs(stride_alignment=256))
    frames = drain(subscriber, lambda frame: (frame.sequence, frame.layout.planes[0].stride % 256))
    assert frames == [(index, 0) for index in range(5)]


@pytest.mark.parametrize("hold", [0, 2])
def test_a_stalled_subscriber_does_not_keep_the_pipeline_from_stopping(launch, client, hold):
    subscriber = client.subscribe("video", policy="lossless")
    pipeline = launch(f"{moving(-1)} ! {SINK} hold={hold}")
    with wait_until(subscriber.try_receive):
        pipeline.send_signal(signal.SIGINT)
        pipeline.finish()


def test_a_stream_with_no_frames_still_ends(launch, client):
    subscriber = client.subscribe("video")
    launch(f"{moving(0)} ! {SINK}").finish()
    assert drain(subscriber) == []


def test_errors_name_their_cause(launch, client, tmp_path):
    source = moving(1)
    assert "stream=camera" in launch(f"{source} ! tensorheapsink").error()
    assert "nowhere" in launch(f"{source} ! {SINK} heap=nowhere").error()
    assert '"npu"' in launch(f"{source} ! {SINK} devices=npu,camera").error()
    assert str(tmp_path) in launch(f"{source} ! {SINK} dir={tmp_path}").error()
    with client.publish("video", 100):
        assert "already_published" in launch(f"{source} ! {SINK}").error()


def test_the_example_prints_each_frames_brightness(launch):
    _, expected = make_video(launch, "vp8")
    command = [sys.executable, ROOT / "examples/gstreamer/brightness.py"]
    printed = subprocess.check_output([*command, "video.mkv"], text=True)
    means = [sum(frame[: WIDTH * HEIGHT]) / (WIDTH * HEIGHT) for frame in expected]
    assert printed.splitlines() == [f"{i / 25:.3f} s: {mean:.1f}" for i, mean in enumerate(means)]
    assert subprocess.run([*command, "missing.mkv"], capture_output=True).returncode != 0
