"""The metadata that travels down the pipeline with each frame."""

import struct
from typing import NamedTuple, Self


class Trace(NamedTuple):
    """Times are nanoseconds. A hand-off is -1 if the receiver was not yet waiting for the frame."""

    # As convert.cpp writes them. `picture` is an index, or -1 for a camera.
    picture: int
    captured: int
    handoff_to_convert: int
    # Added by classify.py.
    handoff_to_classify: int = -1
    inference: int = -1

    @classmethod
    def unpack(cls, metadata: bytes) -> Self:
        return cls(*memoryview(metadata).cast("q"))

    def pack(self) -> bytes:
        return struct.pack(f"{len(self)}q", *self)
