"""Upstream's own dma-bufs, on real drivers."""

import os

import pytest
from integration.gstreamer.pictures import drain
from support import vivid
from support.daemon import wait_until

import tensorheap as th

pytestmark = pytest.mark.vm


def camera(frames):
    caps = "video/x-raw,width=320,height=180"
    return f"v4l2src device={vivid.node()} io-mode=dmabuf num-buffers={frames} ! {caps}"


def exporter(frame):
    with open(f"/proc/self/fdinfo/{frame.fileno()}") as facts:
        return next(line.split()[1] for line in facts if line.startswith("exp_name"))


def test_a_cameras_frames_are_passed_on_with_their_color_and_no_copy(launch, client):
    vivid.show(vivid.GREEN, "bt709", full_range=False)
    subscriber = client.subscribe("video", policy="lossless", depth=1, hold=1)
    pipeline = launch(f"{camera(20)} ! tensorheapsink stream=video sync=false")

    def look(frame):
        with frame.read() as pixels:
            return exporter(frame), frame.layout.color, int(pixels[90, 160, 0])

    wait_until(lambda: subscriber.connected or pipeline.poll() is not None, 250)
    assert not pipeline.returncode, pipeline.output
    frames = drain(subscriber, look)
    assert len(frames) == 20 and len(set(frames)) == 1
    assert "videobuf2" in frames[0][0] and frames[0][1:] == ("bt709", pytest.approx(173, abs=1))
    assert pipeline.copies() == 0
    vivid.show()


def test_a_stopped_subscriber_does_not_stop_the_camera_and_its_frame_is_not_overwritten(
    launch, client
):
    vivid.show(vivid.GREEN)
    stopped = client.subscribe("video", depth=8)
    pipeline = launch(f"{camera(40)} ! tensorheapsink stream=video sync=false")
    with stopped.receive(timeout=200) as frame, frame.read() as held:
        before = held.copy()
        vivid.show(vivid.BARS)
        assert pipeline.copies() == 0
        assert (held == before).all()
    assert stopped.dropped > 20


@pytest.mark.parametrize("format", ["DMA_DRM", "NV12"])
def test_both_elements_speak_the_dma_buf_feature(launch, client, format):
    publisher = client.publish("in", th.Image("NV12", 100, 50, color="bt709"), heap="dma:system")
    subscriber = client.subscribe("out", policy="lossless")
    caps = f"'video/x-raw(memory:DMABuf),format={format}'"
    pipeline = launch(f"tensorheapsrc stream=in ! {caps} ! tensorheapsink stream=out sync=false")
    publisher.wait_for_subscribers(timeout=200)
    for _ in range(10):
        sent = publisher.acquire(timeout=60)
        inode, layout = os.fstat(sent.fileno()).st_ino, sent.layout
        sent.send()
        with subscriber.receive(timeout=60) as frame:
            assert (os.fstat(frame.fileno()).st_ino, frame.layout) == (inode, layout)
            assert frame.layout.color == "bt709"
    publisher.finish()
    assert pipeline.wait(60) == 0, pipeline.output
