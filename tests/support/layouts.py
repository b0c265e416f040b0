"""One layout of each sort, and frames of noise for them."""

from collections.abc import Mapping

import numpy as np

import tensorheap as th

BOXES = th.Tensor((th.UpTo(9), 4), "float32")
LAYOUTS = {
    "blob": th.Blob(5000),
    "scalar": th.Tensor((), "float64"),
    "empty": th.Tensor((0, 6), "float32"),
    "bfloat16": th.Tensor((3, 5), "bfloat16"),
    "float8": th.Tensor((7,), "float8_e5m2"),
    "quantized": th.Tensor((2, 8), "int8", quantization=th.Quantization([0.1, 0.3], [1, -2])),
    "transposed": th.Tensor((3, 4), "int16", strides=(2, 8)),
    "varying": BOXES,
    "nv12": th.Image("NV12", 34, 18, color="bt709", full_range=True),
    "padded": th.Image("RGB", 5, 4, planes=[(0, 64)]),
    "tiled": th.Image("RGBA", 16, 16, planes=[(0, 64)], modifier=1 << 56 | 1),
    "record": th.Record(boxes=BOXES, picture=th.Image("I420", th.UpTo(16), th.UpTo(8)), raw=3),
}


def arrays_of(view):
    if isinstance(view, Mapping):
        return [array for field in view.values() for array in arrays_of(field)]
    return list(view) if isinstance(view, tuple) else [view]


def send_noise(publisher, number):
    random = np.random.default_rng(number)
    frame = publisher.acquire(timeout=30)
    if publisher.layout == BOXES:
        frame.resize((number % 4, 4))
    if isinstance(publisher.layout, th.Record):
        frame.resize(boxes=(number % 3, 4), picture=(6, 2 * (number % 8)))
    with frame.write() as view:
        for array in arrays_of(view):
            noise = np.frombuffer(random.bytes(array.nbytes), array.dtype)
            array[...] = noise.reshape(array.shape)
    used = 100 * number if isinstance(publisher.layout, th.Blob) else None
    frame.send(metadata=random.bytes(number * 60 % 257), used=used)


def likeness(frame):
    """All of a frame that must survive a file or a network. It releases the frame."""
    with frame, frame.read() as view:
        arrays = [view[: frame.used]] if isinstance(frame.layout, th.Blob) else arrays_of(view)
        contents = [(array.shape, array.tobytes()) for array in arrays]
        return frame.stream, frame.layout, frame.bounds, frame.origin, frame.metadata, contents
