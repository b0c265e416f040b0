"""What is in a frame: metadata that says where it came from, and pixels that follow from that."""

import hashlib
from typing import NamedTuple

import numpy as np

import tensorheap as th

# No alignment divides the width, so a need for one moves a stream to a new pool.
WIDTH, HEIGHT = 100, 40
LAYOUT = th.Image("GRAY8", WIDTH, HEIGHT)


class Label(NamedTuple):
    publisher: str
    # Unique to the frame, and kept when it is forwarded.
    origin: str
    fence: str
    hops: int

    def encode(self):
        return " ".join(map(str, self)).encode()

    @classmethod
    def decode(cls, metadata):
        publisher, origin, fence, hops = metadata.decode().split()
        return cls(publisher, origin, fence, int(hops))


def _row(origin):
    return hashlib.shake_128(origin.encode()).digest(WIDTH)


def fill(memory, origin):
    with memory.write() as pixels:
        pixels[:] = np.frombuffer(_row(origin), np.uint8).reshape(pixels.shape[1:])


def is_intact(memory, origin, **options):
    with memory.read(**options) as pixels:
        return pixels.tobytes() == _row(origin) * HEIGHT
