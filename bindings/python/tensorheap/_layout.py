"""What a buffer holds, and what its users need. Plain values, which are checked where used."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeVar, cast

import numpy

from tensorheap import _native
from tensorheap._errors import Error, InvalidArgument
from tensorheap._values import field_of

_Self = TypeVar("_Self", bound="Layout")


@dataclass(frozen=True)
class UpTo:
    """A length that each frame chooses, from 0 to `most`: a tensor's axis, or an image's side."""

    most: int

    def __repr__(self) -> str:
        return f"UpTo({self.most!r})"


class Layout:
    """A Blob, Tensor, Image or Record. Two arrays are equal if they mean the same memory."""

    @property
    def nbytes(self) -> int:
        """The bytes that it spans, at its largest."""
        return _native.byte_size(self)

    def complete(self: _Self) -> _Self:
        """Checks it, and fills in what it leaves open with packed strides and planes."""
        return cast(_Self, _native.complete(self))

    def matches(self, expected: "Layout | int") -> bool:
        """Compares strides, planes and quantization only where `expected` states them."""
        return _native.matches(self, expected)

    def _key(self) -> tuple[object, ...]:
        try:
            return tuple(vars(self.complete()).values())
        except Error:
            return tuple(vars(self).values())

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


@dataclass(frozen=True, eq=False)
class Blob(Layout):
    """Plain bytes. Wherever a layout is asked for, an integer stands for one of these."""

    size: int


@dataclass(frozen=True, init=False)
class Quantization:
    """real = scale * (stored - zero_point), for the whole tensor or each index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int

    def __init__(
        self,
        scales: float | Sequence[float],
        zero_points: int | Sequence[int] = (),
        *,
        axis: int = 0,
    ) -> None:
        vars(self).update(
            scales=tuple(numpy.asarray(scales, numpy.float32).ravel().tolist()),
            zero_points=_integers(zero_points),
            axis=axis,
        )


@dataclass(frozen=True, eq=False, init=False)
class Tensor(Layout):
    """`dtype` is a name such as "float32", or a NumPy or PyTorch dtype. Strides count bytes."""

    # Those of a frame or a buffer are all integers.
    shape: tuple[int | Any, ...]
    dtype: str
    strides: tuple[int, ...]
    quantization: Quantization | None

    def __init__(
        self,
        shape: int | UpTo | Iterable[int | UpTo],
        dtype: object = "uint8",
        *,
        strides: Iterable[int] | None = None,
        quantization: Quantization | None = None,
    ) -> None:
        vars(self).update(
            shape=_lengths(shape),
            dtype=_dtype_name(dtype),
            strides=() if strides is None else _integers(strides),
            quantization=quantization,
        )


class Plane(NamedTuple):
    offset: int
    stride: int


@dataclass(frozen=True, eq=False, init=False)
class Image(Layout):
    """`format` goes by byte order in memory: see pixel_formats(). The size is the visible one.

    `color` is the matrix between YUV and RGB: "bt601", "bt709" or "bt2020", or None if unknown.
    With `full_range`, samples span 0 to 255. Both count for equality only if both images have a
    color, so that a program which states none goes on recognising its frames.
    """

    format: str
    width: int | Any
    height: int | Any
    planes: tuple[Plane, ...]
    modifier: int
    color: str | None = None
    full_range: bool = False

    def __init__(
        self,
        format: str,
        width: int | UpTo,
        height: int | UpTo,
        *,
        planes: Iterable[tuple[int, int]] = (),
        modifier: int = 0,
        color: str | None = None,
        full_range: bool = False,
    ) -> None:
        vars(self).update(
            format=format,
            width=width,
            height=height,
            planes=tuple(Plane(*plane) for plane in planes),
            modifier=modifier,
            color=color,
            full_range=full_range,
        )

    def _key(self) -> tuple[object, ...]:
        return super()._key()[:5]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Image) or not super().__eq__(other):
            return False
        if self.color is None or other.color is None:
            return True
        return Layout._key(self) == Layout._key(other)

    __hash__ = Layout.__hash__

    @property
    def drm_fourcc(self) -> int:
        return pixel_formats()[self.complete().format]


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Record(Layout, Mapping[str, Any]):
    """Several arrays in one buffer: a mapping from names to their layouts, in order.

    Two are equal if their fields are, wherever those lie: a resized frame keeps its offsets.
    """

    _fields: dict[str, Layout]
    #: Of each field, in bytes. Empty, and `size` 0, until they are stated or computed.
    offsets: tuple[int, ...]
    size: int

    def __init__(
        self, fields: Mapping[str, Layout | int] | None = None, /, **named: Layout | int
    ) -> None:
        given = dict(fields or {})
        if twice := given.keys() & named.keys():
            raise InvalidArgument(f"the record has two fields named {min(twice)!r}")
        layouts = {
            name: Blob(layout) if isinstance(layout, int) else layout
            for name, layout in (given | named).items()
        }
        vars(self).update(_fields=layouts, offsets=(), size=0)

    def at(self, offsets: Iterable[int], size: int) -> "Record":
        """The same fields at given places in `size` bytes, as in memory that is imported."""
        placed = Record(self)
        vars(placed).update(offsets=_integers(offsets), size=size)
        if len(placed.offsets) != len(self):
            raise InvalidArgument(f"{len(self)} fields were given {len(placed.offsets)} offsets")
        return placed

    @property
    def fields(self) -> Mapping[str, Any]:
        return MappingProxyType(self._fields)

    def __getitem__(self, name: str) -> Any:
        return field_of(self._fields, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def _key(self) -> tuple[object, ...]:
        return tuple(self._fields.items())

    def __repr__(self) -> str:
        placed = f".at({self.offsets}, {self.size})" if self.offsets else ""
        return f"Record({self._fields!r}){placed}"


@dataclass(frozen=True)
class Region:
    """A named part of a buffer, such as one tensor of an arena."""

    name: str
    offset: int
    layout: Layout | int


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What one user of a buffer requires. The defaults require nothing."""

    heaps: Sequence[str] = ()
    dma_buf: bool = False
    contiguous: bool = False
    below_4gib: bool = False
    caching: Literal["any", "cached", "uncached", "prefer_uncached"] = "any"
    cpu: Literal["unstated", "none", "read", "write", "read_write"] = "unstated"
    packed_rows: bool = False
    address_alignment: int = 0
    size_alignment: int = 0
    stride_alignment: int = 0
    width_alignment: int = 0
    height_alignment: int = 0
    ahwb_usage: int = 0
    small_pages: bool = False


@dataclass(frozen=True)
class Traits:
    """What a buffer's memory really is."""

    kind: Literal["memfd", "dma_buf", "hardware_buffer", "opaque_fd"]
    contiguous: bool
    below_4gib: bool
    cached: bool
    needs_sync: bool
    #: Of the GPU that an opaque fd is on, as nvidia-smi and vulkaninfo print it.
    device_uuid: str | None = None


def pixel_formats() -> dict[str, int]:
    """Each pixel format's name, and its DRM fourcc."""
    return _native.drm_fourccs()


def _integers(values: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, values if numpy.iterable(values) else [values]))


def _lengths(values: Any) -> tuple[int | UpTo, ...]:
    return tuple(
        length if isinstance(length, UpTo) else operator.index(length)
        for length in (values if numpy.iterable(values) else [values])
    )


def _dtype_name(dtype: Any) -> str:
    if type(dtype).__module__ == "torch":
        dtype = str(dtype)
    if isinstance(dtype, str):
        name = dtype.lower().removeprefix("torch.")
        if name in _native.DTYPES:
            return name
        # NumPy's other spellings, such as "<f4" and "double". The rest are refused where used.
        try:
            dtype = numpy.dtype(dtype)
        except (TypeError, ValueError, SyntaxError):
            return name
    dtype = numpy.dtype(dtype)
    # With its mark, so that it is refused.
    return str(dtype) if dtype.isnative else f"{dtype.str} (not this machine's byte order)"
