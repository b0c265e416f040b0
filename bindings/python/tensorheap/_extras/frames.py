"""A frame as bytes, for a file or the network: the size of a JSON header, that, and the contents.

The contents are each field's and each plane's elements in row-major order, without padding.
"""

import contextlib
import json
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy
from numpy.typing import NDArray

from tensorheap._errors import Error, ProtocolError
from tensorheap._extras import layouts
from tensorheap._layout import Blob, Image, Layout, Record, Tensor, UpTo
from tensorheap._native import MAX_METADATA_SIZE, Buffer, Frame, OutgoingFrame
from tensorheap._values import Origin

MAX_HEADER_BYTES = 1 << 20
_FENCE_SECONDS = 5
_SIZE = struct.Struct("<I")
_JSON = json.JSONEncoder(separators=(",", ":"), check_circular=False)
#: tensorheapsink's metadata. If it is no longer than this, the caps follow a blob's used bytes.
_GSTREAMER_MAGIC, _GSTREAMER_HEADER, _GSTREAMER_CAPS = b"GST1", 32, 65537

Part = bytes | memoryview


class Malformed(ProtocolError):
    """What came from a file or a peer makes no sense."""


@contextlib.contextmanager
def checking(what: str) -> Iterator[None]:
    """Within it, whatever a wrong type or value raises becomes Malformed."""
    try:
        yield
    except Malformed:
        raise
    except KeyError as error:
        raise Malformed(f"{what} is malformed: it lacks {error}") from None
    except (
        *(ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError),
        *(Error, struct.error),
    ) as error:
        raise Malformed(f"{what} is malformed: {error}") from None


def whole(value: Any, least: int = 0, most: int = 2**64 - 1) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"{value!r:.40} is not a whole number from {least} to {most}")
    return value


def shifted(timestamp: int, by: int) -> int:
    return max(-(2**63), min(timestamp + by, 2**63 - 1))


def _arrays(view: Any) -> list[NDArray[Any]]:
    if isinstance(view, Mapping):
        return [array for field in view.values() for array in _arrays(field)]
    return list(view) if isinstance(view, tuple) else [view]


def _varies(bounds: Layout) -> bool:
    if isinstance(bounds, Record):
        return any(_varies(part) for _, part in bounds.items())
    if isinstance(bounds, Image):
        return UpTo in (type(bounds.width), type(bounds.height))
    return isinstance(bounds, Tensor) and any(isinstance(n, UpTo) for n in bounds.shape)


def _shapes(bounds: Layout, actual: Any) -> dict[str, list[int]]:
    """What resize() takes, by field, for those that vary."""
    if isinstance(bounds, Record):
        inner = {name: _shapes(part, actual[name]) for name, part in bounds.items()}
        return {name: shapes[""] for name, shapes in inner.items() if shapes}
    if not _varies(bounds):
        return {}
    return {"": [actual.height, actual.width] if isinstance(bounds, Image) else list(actual.shape)}


def header_bytes(header: Mapping[str, Any]) -> bytes:
    text = _JSON.encode(header).encode()
    return _SIZE.pack(len(text)) + text


@contextlib.contextmanager
def encoded(frame: Frame, bounds: Layout, **more: Any) -> Iterator[list[Part]]:
    """The frame in pieces, which borrow its memory. `more` goes into the header."""
    metadata = frame.metadata
    header = {
        "sequence": frame.sequence,
        "timestamp": frame.timestamp,
        "origin": frame.origin,
        "used": None if frame.used == frame.size else frame.used,
        "metadata": metadata.hex(),
        "shapes": _shapes(bounds, frame.layout) if _varies(bounds) else {},
    }
    with frame.read(timeout=_FENCE_SECONDS) as view:
        arrays = _arrays(view)
        if isinstance(bounds, Blob):
            has_caps = metadata.startswith(_GSTREAMER_MAGIC) and len(metadata) == _GSTREAMER_HEADER
            arrays = [view[: frame.used + has_caps * _GSTREAMER_CAPS]]
        parts: list[Part] = [header_bytes(header | more)]
        parts += (numpy.ascontiguousarray(array).reshape(-1).view("u1").data for array in arrays)
    del view, arrays
    try:
        yield parts
    finally:
        # They would keep the frame on loan.
        parts.clear()


def with_layout(frame: Frame, bounds: Layout, **more: Any) -> bytes:
    """A copy of the frame for another machine, which has no other way to learn its layout."""
    with encoded(frame, bounds, layout=layouts.to_json(bounds), **more) as parts:
        return b"".join(parts)


def split(data: bytes) -> tuple[dict[str, Any], memoryview]:
    """The header, and what follows it."""
    with checking("a frame's header"):
        end = _SIZE.size + whole(
            _SIZE.unpack_from(data)[0], 2, min(MAX_HEADER_BYTES, len(data) - 4)
        )
        header = json.loads(data[_SIZE.size : end])
        if not isinstance(header, dict):
            raise TypeError("it is no JSON object")
    return header, memoryview(data)[end:]


@dataclass(frozen=True)
class Decoded:
    """A frame whose header has been checked."""

    sequence: int
    timestamp: int
    origin: Origin
    used: int | None
    metadata: bytes
    shapes: dict[str, list[int]]
    contents: memoryview

    @staticmethod
    def of(header: dict[str, Any], contents: memoryview) -> "Decoded":
        with checking("a frame's header"):
            stream, epoch, sequence = header["origin"]
            whole(len(stream.encode()), 0, 255)
            metadata = bytes.fromhex(header["metadata"])
            whole(len(metadata), 0, MAX_METADATA_SIZE)
            return Decoded(
                whole(header["sequence"]),
                whole(header["timestamp"], -(2**63), 2**63 - 1),
                Origin(stream, whole(epoch), whole(sequence)),
                None if header["used"] is None else whole(header["used"]),
                metadata,
                {name: list(map(whole, shape)) for name, shape in header["shapes"].items()},
                contents,
            )

    def fill(self, target: OutgoingFrame | Buffer) -> None:
        with checking("a frame"):
            if self.shapes and isinstance(target, OutgoingFrame):
                if "" in self.shapes:
                    target.resize(self.shapes[""])
                else:
                    target.resize(**self.shapes)
            is_blob = isinstance(target.layout, Blob)
            if is_blob:
                whole(
                    len(self.contents), target.size if self.used is None else self.used, target.size
                )
        with target.write() as view:
            arrays = [view[: len(self.contents)]] if is_blob else _arrays(view)
            if (size := sum(array.nbytes for array in arrays)) != len(self.contents):
                raise Malformed(
                    f"a frame has {len(self.contents)} bytes, and its layout calls for {size}"
                )
            start = 0
            for array in arrays:
                piece = numpy.frombuffer(self.contents[start : start + array.nbytes], "u1")
                array[...] = piece.view(array.dtype).reshape(array.shape)
                start += array.nbytes

    def options(self, shift: int, size: int) -> dict[str, Any]:
        """For send() and its like, into `size` bytes. `shift` is added to the timestamp."""
        return {
            # Padding, which `used` counts too, may be less here.
            "used": None if self.used is None else min(self.used, size),
            "timestamp": shifted(self.timestamp, shift),
            "metadata": self.metadata,
            "origin": self.origin,
        }

    def send(self, frame: OutgoingFrame, shift: int) -> None:
        with frame:
            self.fill(frame)
            frame.send(**self.options(shift, frame.size))
