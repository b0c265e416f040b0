"""Arenas: many tensors in one piece of memory, at planned offsets."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy

from tensorheap import _native  # noqa: F401  # Loading it is what makes _arena importable.
from tensorheap._arena import Arena, ArenaGroup
from tensorheap._interop import numpy_dtype
from tensorheap._layout import Blob, Layout, Region, Tensor

__all__ = ["Arena", "ArenaGroup", "ArenaUsage", "Placement"]


@dataclass(frozen=True)
class Placement:
    """Where a tensor is. It holds until the arena is deallocated."""

    #: Borrowed. None for memory that has none.
    fd: int | None
    #: Within `fd` if there is one, else from the start of the memory.
    offset: int
    #: With no cache sync. None for memory that cannot be mapped.
    address: int | None
    size: int
    layout: Layout
    writable: bool


@dataclass(frozen=True)
class ArenaUsage:
    """In bytes, with each size rounded up to the alignment. str() gives a line for each kind."""

    #: What these two would take if none shared memory.
    activation_bytes: int
    scratch_bytes: int
    #: What they take as planned: the most that any one model needs.
    head_bytes: int
    lower_bound: int
    optimal: bool
    persistent_bytes: int
    variable_bytes: int
    #: The head and the tail: the least that aligned memory must have.
    total_bytes: int
    #: What the memory has, once aligned. 0 while there is none.
    available_bytes: int
    _report: str = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self._report


def _model_bytes(source: str | os.PathLike[str] | bytes | bytearray | memoryview) -> bytes:
    if isinstance(source, str | os.PathLike):
        return Path(source).read_bytes()
    return bytes(memoryview(source))


def _pin(memory: Any) -> tuple[memoryview, object, object]:
    """A flat view, which keeps the memory from moving, and the fd and offset that go with it."""
    data, fd, offset = memory if isinstance(memory, tuple) else (memory, None, 0)
    view = memoryview(data)
    if view.readonly or not view.c_contiguous:
        raise TypeError("an arena's memory must be writable and contiguous")
    return view.cast("B"), fd, offset


@contextmanager
def _scope(memory: memoryview, region: Region, writable: bool) -> Iterator[Any]:
    layout = region.layout
    if isinstance(layout, Blob):
        layout = Tensor(layout.size).complete()
    assert isinstance(layout, Tensor)
    # Unlike ndarray() alone, frombuffer() keeps the memory pinned for as long as the array lives.
    flat = numpy.frombuffer(memory if writable else memory.toreadonly(), numpy.uint8)
    array: Any = numpy.ndarray(
        layout.shape, numpy_dtype(layout.dtype), flat, region.offset, layout.strides
    )
    try:
        yield array
    finally:
        array.flags.writeable = False
