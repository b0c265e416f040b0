"""A safetensors file in one kept buffer, which every process that loads it shares."""

import contextlib
import hashlib
import os
from typing import Any, Literal, NamedTuple

import numpy

from tensorheap._errors import (
    Busy,
    Conflict,
    InvalidArgument,
    LayoutMismatch,
    NotFound,
    Timeout,
    TooLarge,
    Unsupported,
)
from tensorheap._layout import Blob, Region, Tensor
from tensorheap._native import Buffer, Client
from tensorheap._safetensors_file import Entry, File, opened

__all__ = ["Weights", "load"]

_ALIGNMENT = 64
_COMPARED_AT_ONCE = 1 << 20


class Weights(dict[str, Any]):
    """A file's tensors by name. They are read-only, and stay valid for as long as they live."""

    buffer: Buffer
    metadata: dict[str, str]


class _Stamp(NamedTuple):
    """Digests at the start of the buffer, which say what it was filled from."""

    path: bytes
    version: bytes
    entries: bytes


_DIGEST_SIZE = hashlib.sha256().digest_size
_STAMP_SIZE = len(_Stamp._fields) * _DIGEST_SIZE


def load(
    client: Client,
    path: str | os.PathLike[str],
    *,
    name: str | None = None,
    framework: Literal["numpy", "torch"] = "numpy",
    **options: Any,
) -> Weights:
    """Fills the kept buffer `name` unless it has this file already. Options as Client.keep()."""
    if framework not in _FRAMEWORKS:
        raise InvalidArgument(f"framework is {framework!r}. It can be 'numpy' or 'torch'")
    dtype_of, bytes_of = _FRAMEWORKS[framework]
    with opened(os.fsdecode(path)) as file:
        content = _Content(file)
        dtypes = {entry: dtype_of(entry) for entry in file.entries}  # Before memory is taken.
        buffer = content.keep(client, content.default_name() if name is None else name, options)
    data = bytes_of(buffer)
    weights = Weights(
        (entry.name, data[offset : offset + entry.size].view(dtypes[entry]).reshape(_shape(entry)))
        for entry, offset in content.places
    )
    weights.buffer, weights.metadata = buffer, file.metadata
    return weights


class _Content:
    """What the buffer for a file holds: a stamp, and then each tensor at an aligned offset."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.real_path = os.path.realpath(file.path)
        self.places: list[tuple[Entry, int]] = []
        self.size = _STAMP_SIZE
        for entry in sorted(file.entries):
            offset = self.size + -self.size % _ALIGNMENT
            self.places.append((entry, offset))
            self.size = offset + entry.size
        facts = (self.real_path, file.version, [tuple(e) for e, _ in self.places])
        self.stamp = _Stamp(*(hashlib.sha256(ascii(fact).encode()).digest() for fact in facts))

    def default_name(self) -> str:
        """Names are machine-wide, and only a buffer's own user may open it."""
        base = os.fsencode(os.path.basename(self.real_path))[:128].decode(errors="ignore")
        return f"{base}-{os.geteuid()}-{self.stamp.path.hex()[:12]}"

    def keep(self, client: Client, name: str, options: dict[str, Any]) -> Buffer:
        # Another turn follows only a change: ours, or another process's.
        while True:
            try:
                buffer = client.keep(name, self.size, **options)
            except LayoutMismatch:
                try:
                    buffer = client.open_kept(name, timeout=0)
                except (NotFound, Busy, Timeout):  # Another process is replacing it.
                    continue
            if buffer.created:
                # Then it is opened anew, since its creator's mapping could write despite the seal.
                with buffer:
                    self._fill(buffer)
                continue
            stamp = _stamp_of(buffer)
            if self._is_in(buffer, stamp):
                return buffer
            with buffer:
                if stamp.path != self.stamp.path:
                    raise Conflict(
                        f"the kept buffer {name!r} holds something other than "
                        f"{self.file.path!r}. Use another name, or `tensorheap rm` it"
                    )
                # By its id, so as not to remove what another process has just put in its place.
                with contextlib.suppress(NotFound, InvalidArgument):
                    client.remove(buffer.id)

    def _fill(self, buffer: Buffer) -> None:
        with buffer.write() as data:
            data[:_STAMP_SIZE] = numpy.frombuffer(b"".join(self.stamp), numpy.uint8)
            for entry, offset in self.places:
                self.file.read(entry, 0, data[offset : offset + entry.size].data)
        self.file.check_unchanged()
        # Regions are for `tensorheap show` and other languages. One call has room for some 20,000.
        with contextlib.suppress(TooLarge):
            buffer.regions = [_region(*place) for place in self.places if _can_be_named(place[0])]
        buffer.commit(seal=True)

    def _is_in(self, buffer: Buffer, stamp: _Stamp) -> bool:
        if stamp.entries != self.stamp.entries or buffer.size < self.size:
            return False
        if stamp.version == self.stamp.version:
            return True
        # A copy of the file, or one that was only touched, is the same weights.
        piece = numpy.empty(_COMPARED_AT_ONCE, numpy.uint8)
        with buffer.read() as data:
            for entry, offset in self.places:
                for start in range(0, entry.size, len(piece)):
                    part = piece[: entry.size - start]
                    self.file.read(entry, start, part.data)
                    if not numpy.array_equal(part, data[offset + start :][: len(part)]):
                        return False
        return True


def _stamp_of(buffer: Buffer) -> _Stamp:
    head = b""
    if isinstance(buffer.layout, Blob):
        with buffer.read() as data:
            head = data[:_STAMP_SIZE].tobytes()
    return _Stamp(*(head[at : at + _DIGEST_SIZE] for at in range(0, _STAMP_SIZE, _DIGEST_SIZE)))


def _can_be_named(entry: Entry) -> bool:
    return entry.size > 0 and len(entry.name.encode()) <= 255 and "\0" not in entry.name


def _region(entry: Entry, offset: int) -> Region:
    if len(entry.shape) > 8 or entry.bits < 8 or entry.dtype.startswith("float8"):
        return Region(entry.name, offset, entry.size)
    return Region(entry.name, offset, Tensor(entry.shape, entry.dtype))


def _shape(entry: Entry) -> tuple[int, ...]:
    """Elements of under a byte stay packed: along the last axis if each row is whole bytes."""
    if entry.bits >= 8:
        return entry.shape
    *outer, last = entry.shape
    return (*outer, last * entry.bits // 8) if last * entry.bits % 8 == 0 else (entry.size,)


def _numpy_dtype(entry: Entry) -> Any:
    if entry.bits < 8:
        return numpy.uint8
    if not entry.dtype.startswith(("bfloat", "float8")):
        return numpy.dtype(entry.dtype)
    try:
        import ml_dtypes

        return getattr(ml_dtypes, entry.dtype)
    except (ImportError, AttributeError):
        raise Unsupported(
            f"{entry.name!r} is {entry.dtype}, which NumPy has only with a recent ml_dtypes. "
            "Install that, or pass framework='torch'"
        ) from None


def _torch_dtype(entry: Entry) -> Any:
    import torch

    if entry.bits >= 8 and not hasattr(torch, entry.dtype):
        raise Unsupported(f"{entry.name!r} is {entry.dtype}, which this PyTorch does not have")
    return getattr(torch, entry.dtype, torch.uint8)


def _torch_bytes(buffer: Buffer) -> Any:
    import torch

    return torch.from_dlpack(buffer)


#: How each gets its dtype for an entry, and a buffer's bytes.
_FRAMEWORKS = {"numpy": (_numpy_dtype, Buffer.map), "torch": (_torch_dtype, _torch_bytes)}
