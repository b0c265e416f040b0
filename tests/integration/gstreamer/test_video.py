"""Color and latency, in and out."""

import re
import time

import pytest
from integration.gstreamer.pictures import drain
from support import colors

import tensorheap as th

pytestmark = pytest.mark.full

COLORIMETRY = dict(zip(colors.USUAL, ["bt601", "1:4:16:4", "bt709", "1:3:5:1"], strict=True))


@pytest.mark.parametrize(("color", "full"), colors.USUAL)
def test_the_sink_states_the_color_that_gstreamer_used(launch, client, color, full):
    subscriber = client.subscribe("video", policy="lossless")
    launch(
        "videotestsrc num-buffers=1 pattern=solid-color foreground-color=0xff1ec83c"
        " ! video/x-raw,format=RGB,width=1280,height=720 ! videoconvert"
        f" ! video/x-raw,format=NV12,colorimetry={COLORIMETRY[color, full]}"
        " ! tensorheapsink stream=video"
    )

    def first_pixel(frame):
        with frame.read() as (luma, chroma):
            stated = frame.layout.color, frame.layout.full_range
            return stated, colors.to_rgb(luma[0, 0], *chroma[0, 0], *stated)

    ((stated, rgb),) = drain(subscriber, first_pixel)
    assert stated == (color, full) and rgb == pytest.approx([30, 200, 60], abs=4)


@pytest.mark.parametrize(("color", "full"), colors.USUAL)
def test_gstreamer_does_not_guess_a_stated_color_from_the_size(
    launch, client, tmp_path, color, full
):
    publisher = client.publish("video", th.Image("NV12", 1280, 720, color=color, full_range=full))
    pipeline = launch(
        "tensorheapsrc stream=video num-buffers=1 ! videoconvert ! video/x-raw,format=RGB"
        " ! filesink location=rgb"
    )
    publisher.wait_for_subscribers(timeout=60)
    with publisher.acquire() as frame, frame.write() as (luma, chroma):
        luma[:], chroma[:] = 130, (90, 60)
        frame.send()
    pipeline.finish()
    pixel = list((tmp_path / "rgb").read_bytes()[:3])
    # videoconvert is up to 5 off. A wrong matrix or range would be 10 or more.
    assert pixel == pytest.approx(list(colors.to_rgb(130, 90, 60, color, full)), abs=6)


def test_the_source_reports_how_old_its_frames_are(launch, client):
    publisher = client.publish("video", th.Image("GRAY8", 64, 64))
    pipeline = launch("tensorheapsrc stream=video num-buffers=60 ! fakesink sync=true")
    publisher.wait_for_subscribers(timeout=60)
    while pipeline.poll() is None:
        publisher.acquire().send(timestamp=time.monotonic_ns() - 60_000_000)
        time.sleep(0.01)
    assert max(map(int, re.findall(r"latency (\d+) ms", pipeline.finish()))) >= 60
