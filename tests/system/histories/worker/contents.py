"""What is in a frame: metadata that says where it came from, and arrays that follow from that."""

import functools
import hashlib
import random
from typing import NamedTuple

import numpy as np

import tensorheap as th

# No alignment divides the width, so a need for one moves a stream to a new pool.
WIDTH, HEIGHT = 100, 40
LAYOUT = th.Image("GRAY8", WIDTH, HEIGHT)
# Every length of these varies, but for a tensor's last.
VARYING = ("image", "tensor", "record")
# The largest shape of each array of each layout. Only a record's arrays have names.
BOUNDS = {
    "plain": {"": (HEIGHT, WIDTH)},
    "image": {"": (HEIGHT, WIDTH)},
    "tensor": {"": (HEIGHT, WIDTH)},
    "record": {"boxes": (10, 3, 6), "mask": (HEIGHT // 2, WIDTH), "id": (8,)},
}


class Label(NamedTuple):
    publisher: str
    # The arrays follow from it. It is unique to the frame, and kept when that is forwarded.
    key: str
    fence: str
    hops: int = 0
    layout: str = "plain"
    shared: int = 0
    # The digest of the origin and timestamp that it must have, unless those are its own.
    lineage: str = "own"
    # Of a request: which call it is, and what the worker is to do.
    call: str = "None"
    fate: str = "None"

    def encode(self):
        return " ".join(map(str, self)).encode()

    @classmethod
    def decode(cls, metadata):
        words = zip(cls.__annotations__.values(), metadata.decode().split(), strict=True)
        return cls(*(kind(word) for kind, word in words))


def digest(origin, timestamp=0):
    return hashlib.shake_128(repr((*origin, timestamp)).encode()).hexdigest(6)


def lineage_of(frame):
    """The first release has no origins."""
    return digest(getattr(frame, "origin", ()), frame.timestamp)


def made_up_origin(key):
    """With a name of any length that a stream's can have."""
    draw = random.Random(key)
    return "o" * draw.randint(1, 255), draw.getrandbits(64), draw.getrandbits(64)


def _tensor(shape):
    return th.Tensor((*map(th.UpTo, shape[:-1]), shape[-1]), "uint8")


def _image(shape):
    return th.Image("GRAY8", th.UpTo(shape[1]), th.UpTo(shape[0]))


def layout_of(kind):
    bounds = BOUNDS[kind]
    if kind == "record":
        boxes, mask, id_ = bounds.values()
        return th.Record(boxes=_tensor(boxes), mask=_image(mask), id=_tensor(id_))
    return LAYOUT if kind == "plain" else {"image": _image, "tensor": _tensor}[kind](bounds[""])


@functools.lru_cache(64)
def arrays_of(kind, key):
    draw = random.Random(key)
    arrays = {}
    for name, bounds in BOUNDS[kind].items():
        shape = [draw.choice((0, most, *draw.choices(range(most), k=4))) for most in bounds]
        if kind == "plain":
            shape = bounds
        elif kind != "image" and name != "mask":
            shape[-1] = bounds[-1]
        arrays[name] = np.frombuffer(draw.randbytes(np.prod(shape)), np.uint8).reshape(shape)
    return arrays


def message(kind, key):
    """As send() and reply() take it."""
    arrays = arrays_of(kind, key)
    return arrays.get("", arrays)


def _view(views, name):
    """Without an image's axis for its one channel."""
    view = views[name] if name else views
    return view[..., 0] if view.ndim == 3 and name != "boxes" else view


def fill(memory, key, kind="plain"):
    arrays = arrays_of(kind, key)
    if kind == "record":
        memory.resize(boxes=arrays["boxes"].shape, mask=arrays["mask"].shape)
    elif kind == "image":
        memory.resize(arrays[""].shape)
    with memory.write() as views:
        for name, array in arrays.items():
            _view(views, name)[: len(array)] = array
    if kind == "tensor":
        # As a runtime does that writes first and counts later.
        memory.resize(arrays[""].shape)


def is_intact(memory, key, kind="plain", **options):
    """Whether it has the right sizes and the right bytes."""
    arrays = arrays_of(kind, key)
    with memory.read(**options) as views:
        if not all(np.array_equal(_view(views, name), array) for name, array in arrays.items()):
            return False
    if kind == "image":
        return (memory.layout.height, memory.layout.width) == arrays[""].shape
    return kind != "tensor" or memory.layout.shape == arrays[""].shape
