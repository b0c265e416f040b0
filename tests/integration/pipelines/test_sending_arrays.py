"""publisher.send(array): what it takes, and what it refuses."""

import array
import ctypes
import sys

import numpy as np
import pytest
from integration.faults.probes import refused
from integration.pipelines.helpers import BOXES, RESULT, boxes, next_contents

import tensorheap as th

MASK = np.ones((2, 3), "uint8")


class OnlyDlpack:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()


class OnlyArray:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


def spaced(values):
    return np.repeat(values, 2, axis=1)[:, ::2]


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.asfortranarray,
        spaced,
        lambda values: values[::-1].copy()[::-1],
        memoryview,
        lambda values: memoryview(spaced(values)),
        lambda values: (ctypes.c_float * 6 * 3).from_buffer(values),
        OnlyDlpack,
        lambda values: OnlyDlpack(spaced(values)),
        OnlyArray,
        np.ndarray.tolist,
        lambda values: values.astype(int).tolist(),
    ],
)
def test_any_array_arrives_as_it_reads(client, form):
    publisher, subscriber = client.publish("s", BOXES), client.subscribe("s")
    assert publisher.send(form(boxes(3)), timeout=30) == 0
    assert np.array_equal(next_contents(subscriber), boxes(3))


@pytest.mark.parametrize(
    ("layout", "given", "expected"),
    [
        (BOXES, [], boxes(0)),
        (BOXES, np.zeros((0, 6)), boxes(0)),
        (th.Tensor((), "int64"), 7, np.int64(7)),
        (th.Tensor((), "float32"), np.float32(0.5), np.float32(0.5)),
        (th.Tensor(1, "float32"), [0.1], np.float32([0.1])),
        (th.Tensor(2, "bool"), [True, 0], np.array([True, False])),
        (th.Tensor(1, "int64"), array.array("q", [5]), np.int64([5])),
        (th.Tensor(th.UpTo(9)), b"cat", np.uint8([99, 97, 116])),
        (3, bytearray(b"cat"), np.uint8([99, 97, 116])),
        (th.Tensor((3, 6), "float32", strides=(4, 12)), boxes(3), boxes(3)),
        (th.Image("GRAY8", 3, 2), MASK, MASK[..., None]),
        (th.Image("YUYV", 3, 1), np.ones((1, 4, 2), "uint8"), np.ones((1, 4, 2), "uint8")),
        (
            th.Image("RGB", 2, 1, planes=[(0, 64)]),
            np.uint8([[[1, 2, 3], [4, 5, 6]]])[..., ::-1],
            np.uint8([[[3, 2, 1], [6, 5, 4]]]),
        ),
    ],
)
def test_each_kind_of_layout_takes_what_its_view_gives(client, layout, given, expected):
    publisher, subscriber = client.publish("s", layout), client.subscribe("s")
    publisher.send(given)
    np.testing.assert_array_equal(next_contents(subscriber), expected, strict=True)


def test_planes_may_lie_one_below_another(client):
    publisher, subscriber = client.publish("s", th.Image("NV12", 4, 2)), client.subscribe("s")
    publisher.send(np.arange(12, dtype="uint8").reshape(3, 4))
    with subscriber.receive(timeout=30) as frame, frame.read() as (luma, chroma):
        assert (luma[1].tolist(), chroma.tolist()) == ([4, 5, 6, 7], [[[8, 9], [10, 11]]])


@pytest.mark.full
def test_pytorch_tensors_go_by_dlpack_even_with_gradients_or_bfloat16(client):
    import torch

    layout = th.Tensor((th.UpTo(9), 2), "bfloat16")
    publisher, subscriber = client.publish("s", layout), client.subscribe("s")
    tensor = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3).requires_grad_().T
    publisher.send(tensor)
    assert torch.equal(torch.from_dlpack(subscriber.receive(timeout=30)), tensor)
    with refused("layout_mismatch", "given float16"):
        publisher.send(tensor.half())


INTEGERS = th.Tensor(th.UpTo(4), "int8")
PICTURE = th.Image("RGB", th.UpTo(4), th.UpTo(4))


@pytest.mark.parametrize(
    ("layout", "given", "error", "message"),
    [
        (BOXES, boxes(3).astype("float64"), th.LayoutMismatch, "given float64.*to float32"),
        (BOXES, boxes(3).view("int32"), th.LayoutMismatch, "given int32"),
        (BOXES, boxes(3).astype(">f4"), th.LayoutMismatch, r"byte order \(>f4\)"),
        (BOXES, OnlyDlpack(boxes(3).view("int32")), th.LayoutMismatch, "given int32"),
        (BOXES, boxes(3).tobytes(), th.LayoutMismatch, "given uint8"),
        (BOXES, boxes(3).ravel(), th.LayoutMismatch, r"shape \(18\)"),
        (BOXES, boxes(3).T, th.LayoutMismatch, "fixed at 6"),
        (BOXES, boxes(101), th.TooLarge, "101: its bound is 100"),
        (BOXES, [[1] * 6, [1]], th.LayoutMismatch, "no array"),
        (BOXES, [[1e300] * 6], th.LayoutMismatch, "cannot hold"),
        (BOXES, {"boxes": boxes(3)}, TypeError, "not dict"),
        (BOXES, None, TypeError, "not NoneType"),
        (INTEGERS, 1, th.LayoutMismatch, r"shape \(\)"),
        (INTEGERS, [1.5], th.LayoutMismatch, "cannot hold"),
        (INTEGERS, [128], th.LayoutMismatch, "cannot hold"),
        (INTEGERS, [float("nan")], th.LayoutMismatch, "cannot hold"),
        (INTEGERS, ["1"], th.LayoutMismatch, "cannot hold"),
        (th.Tensor(2, "int64"), [2**53 + 1, 0.0], th.LayoutMismatch, "cannot hold"),
        (72, boxes(3), th.LayoutMismatch, "given float32"),
        (72, b"short", th.LayoutMismatch, "5 bytes"),
        (PICTURE, np.zeros((3, 4, 4), "uint8"), th.LayoutMismatch, r"takes \(3, 4, 3\)"),
        (PICTURE, np.zeros((5, 4, 3), "uint8"), th.TooLarge, "height"),
        (th.Image("NV12", 2, 2), [MASK[:, :2]], th.LayoutMismatch, "1 planes, and has 2"),
        (th.Image("NV12", 2, 2), MASK, th.LayoutMismatch, "tuple of its 2 planes"),
        (RESULT, boxes(3), th.LayoutMismatch, "takes a mapping"),
        (RESULT, {}, th.InvalidArgument, "boxes.*missing"),
        (RESULT, {"boxes": boxes(3)}, th.InvalidArgument, "mask.*missing"),
        (RESULT, {"boxes": boxes(3), "mask": MASK, "label": MASK}, th.NotFound, "label.*boxes"),
        (RESULT, {"boxes": MASK, "mask": MASK}, th.LayoutMismatch, 'field "boxes".*uint8'),
    ],
)
def test_what_does_not_fit_is_refused_and_nothing_is_sent_or_kept(
    client, layout, given, error, message
):
    publisher = client.publish("s", layout, hold=1)
    subscriber = client.subscribe("s", policy="lossless", depth=1)
    with pytest.raises(error, match=message):
        publisher.send(given, timeout=30)
    assert subscriber.try_receive() is None
    assert publisher.try_acquire().send() == 0


def test_options_go_with_the_array_and_a_full_queue_times_out(client):
    publisher = client.publish("s", RESULT, hold=1)
    subscriber = client.subscribe("s", policy="lossless", depth=1)
    fields = {"mask": MASK, "boxes": boxes(2)}
    references = sys.getrefcount(MASK)
    with refused("too_large", "metadata"):
        publisher.send(fields, metadata=bytes(257))
    publisher.send(fields, metadata=b"hello", timestamp=5)
    with refused("timeout", "test"):
        publisher.send(fields, timeout=0.01)
    kept = sys.getrefcount(MASK) - references
    assert kept == 0
    with subscriber.receive(timeout=30) as frame, frame.read() as views:
        assert (frame.sequence, frame.metadata, frame.timestamp) == (0, b"hello", 5)
        publisher.send(views)
    assert np.array_equal(next_contents(subscriber)["boxes"], boxes(2))
