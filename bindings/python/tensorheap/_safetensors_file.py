"""A safetensors file, open for copying its tensors straight into other memory."""

import contextlib
import math
import os
import stat
from collections.abc import Iterator
from typing import Any, NamedTuple

import safetensors

from tensorheap._errors import BadFile, NotFound, PermissionDenied, SystemFailure, Unsupported

#: Each dtype of the format: its bits, and its name in NumPy or ml_dtypes, and in PyTorch.
DTYPES = {
    "BOOL": (8, "bool"),
    **{f"U{bits}": (bits, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"I{bits}": (bits, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": (bits, f"float{bits}") for bits in (16, 32, 64)},
    "BF16": (16, "bfloat16"),
    "C64": (64, "complex64"),
    "F8_E4M3": (8, "float8_e4m3fn"),
    "F8_E4M3FNUZ": (8, "float8_e4m3fnuz"),
    "F8_E5M2": (8, "float8_e5m2"),
    "F8_E5M2FNUZ": (8, "float8_e5m2fnuz"),
    "F8_E8M0": (8, "float8_e8m0fnu"),
    "F4": (4, "float4_e2m1fn_x2"),
    "F6_E2M3": (6, "float6_e2m3fn"),
    "F6_E3M2": (6, "float6_e3m2fn"),
}


class Entry(NamedTuple):
    name: str
    dtype: str
    bits: int
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.bits // 8


class File:
    def __init__(self, path: str, fd: int) -> None:
        self.path = path
        self._fd = fd
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            raise BadFile(f"{path!r} is not a regular file")
        #: Differs for any other file, and after any change to this one.
        self.version = _version(status)
        try:
            # By its fd, so that the header is of the same file as the data.
            with safetensors.safe_open(f"/proc/self/fd/{fd}", framework="numpy") as file:
                self.metadata: dict[str, str] = file.metadata() or {}
                #: In the file's order.
                self.entries = [self._entry(file, name) for name in file.offset_keys()]
        except (safetensors.SafetensorError, OSError) as error:
            raise BadFile(f"{path!r} is not a safetensors file: {error}") from None
        # The library tells no offsets, but has checked that the tensors fill the rest of the file.
        self._offsets = {}
        end = status.st_size
        for entry in reversed(self.entries):
            end = self._offsets[entry.name] = end - entry.size

    def _entry(self, file: Any, name: str) -> Entry:
        part = file.get_slice(name)
        if part.get_dtype() not in DTYPES:
            raise Unsupported(f"{name!r} of {self.path!r} has the unknown dtype {part.get_dtype()}")
        bits, dtype = DTYPES[part.get_dtype()]
        return Entry(name, dtype, bits, tuple(part.get_shape()))

    def read(self, entry: Entry, start: int, into: memoryview) -> None:
        """Fills `into` with the tensor's bytes from `start` on."""
        done = 0
        while done < len(into):
            with _explained(self.path):
                count = os.preadv(self._fd, [into[done:]], self._offsets[entry.name] + start + done)
            if count == 0:
                raise BadFile(f"{self.path!r} was cut short while it was being read")
            done += count

    def check_unchanged(self) -> None:
        if _version(os.fstat(self._fd)) != self.version:
            raise BadFile(f"{self.path!r} changed while it was being read")


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextlib.contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kinds = {FileNotFoundError: NotFound, PermissionError: PermissionDenied}
        kind = kinds.get(type(error), SystemFailure)
        raise kind(f"cannot read {path!r}: {error.strerror}") from None


@contextlib.contextmanager
def opened(path: str) -> Iterator[File]:
    with _explained(path):
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Opening a FIFO would wait.
    try:
        yield File(path, fd)
    finally:
        os.close(fd)
