import cv2
import numpy as np
import pytest

import tensorheap as th

PADDED = th.Needs(stride_alignment=256, height_alignment=16)


def test_opencv_reads_and_writes_padded_planes_in_place(client):
    packed = np.random.default_rng(1).integers(0, 256, (150, 300), np.uint8)
    nv12 = client.allocate(th.Image("NV12", 300, 100), needs=PADDED)
    bgr = client.allocate(th.Image("BGR", 300, 100), needs=PADDED)
    with nv12.write() as (y, uv):
        y[:], uv[:] = packed[:100], packed[100:].reshape(uv.shape)
    with nv12.read() as (y, uv), bgr.write() as pixels:
        assert not y.flags.c_contiguous and not pixels.flags.c_contiguous
        cv2.cvtColorTwoPlane(y, uv, cv2.COLOR_YUV2BGR_NV12, dst=pixels)
    assert np.array_equal(bgr.map(), cv2.cvtColor(packed, cv2.COLOR_YUV2BGR_NV12))


@pytest.mark.parametrize("format", ["GRAY8", "GRAY16", "RGB", "BGRA", "I420", "P010"])
def test_opencv_draws_on_every_kind_of_plane(client, format):
    image = client.allocate(th.Image(format, 30, 20), needs=PADDED)
    with image.write() as view:
        for plane in view if isinstance(view, tuple) else [view]:
            cv2.rectangle(plane, (1, 2), (3, 4), (9, 9, 9, 9), thickness=-1)
            assert (plane[2:5, 1:4] == 9).all() and plane.sum() == plane[2:5, 1:4].sum()


def test_drawing_on_a_received_frame_is_an_error_and_not_a_crash(client):
    publisher = client.publish("camera", th.Image("BGR", 64, 48))
    subscriber = client.subscribe("camera")
    publisher.acquire().send()
    with subscriber.receive() as frame, frame.read() as pixels:
        with pytest.raises(cv2.error, match="readonly"):
            cv2.rectangle(pixels, (1, 1), (9, 9), (0, 0, 255))
        with pytest.raises(ValueError, match="read-only"):
            pixels[0, 0] = 255
        with pytest.raises(ValueError, match="read-only"):
            np.from_dlpack(frame)[0, 0] = 255
        with pytest.raises(th.ReadOnly, match="your own stream"):
            frame.write()
        assert not pixels.any()


def test_overlay_example(example):
    assert example("with_opencv") == ["on the box: [0, 0, 255] inside it: [128, 128, 128]"]
