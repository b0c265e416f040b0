"""A model's inputs and outputs, and the memory that is given for them."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeGuard, cast

import numpy
from numpy.typing import NDArray

from tensorheap import cuda
from tensorheap._errors import InvalidArgument, LayoutMismatch, NotFound, ReadOnly, Unsupported
from tensorheap._layout import Image, Record, Tensor, UpTo
from tensorheap._native import Buffer, Frame, Memory, OutgoingFrame

Array: TypeAlias = NDArray[Any]
Argument: TypeAlias = Buffer | Frame | OutgoingFrame | Array
#: By name. A record stands for its fields, and a model's only input or output may be given bare.
Item: TypeAlias = Mapping[str, Argument] | Argument
#: A list is a batch.
Arguments: TypeAlias = Item | list[Any] | Mapping[str, Argument | list[Any]]


def on_gpu(array: object) -> TypeGuard[cuda.DeviceArray]:
    """Memory of a `cuda:N` heap passes for an Array, as far as its shape and type go."""
    return isinstance(array, cuda.DeviceArray)


@dataclass(frozen=True)
class Port:
    """One input or output of a model. A dimension that is not an integer is left open."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...]
    #: For open dimensions, by name.
    bounds: Mapping[str, UpTo] = field(default_factory=dict)
    #: The model may not have said what its shape is, so the runtime judges what it is given.
    any_rank: bool = False

    def __str__(self) -> str:
        lengths = ",".join("?" if length is None else str(length) for length in self.shape)
        return f"{self.name!r} ({self.dtype}[{lengths}])"

    def layout(self) -> Tensor:
        lengths = [self.bounds.get(each) if isinstance(each, str) else each for each in self.shape]
        stated = [length for length in lengths if length is not None]
        if len(stated) != len(self.shape):
            raise InvalidArgument(
                f"{self} has open dimensions. State them in `dims`, or make its Tensor yourself"
            )
        return Tensor(stated, self.dtype)

    def fixed_shape(self) -> tuple[int, ...] | None:
        fixed = tuple(length for length in self.shape if isinstance(length, int))
        return fixed if len(fixed) == len(self.shape) and not self.any_rank else None

    def with_batch_axis(self, array: Array | tuple[Array, ...]) -> Array:
        """The same memory, which may have lacked a batch dimension of 1."""
        if isinstance(array, tuple):
            raise LayoutMismatch(f"{self} cannot be a planar image. Convert it into a Tensor")
        fitted: Any = array
        if array.ndim == len(self.shape) - 1:
            fitted = fitted.with_batch_axis() if on_gpu(array) else array[numpy.newaxis]
        if str(array.dtype) != self.dtype or (fitted.ndim != len(self.shape) and not self.any_rank):
            raise LayoutMismatch(f"{self} was given {array.dtype}{list(array.shape)}")
        return cast(Array, fitted)

    def fit(self, array: Array | tuple[Array, ...]) -> Array:
        """The same memory in this port's shape."""
        fitted = self.with_batch_axis(array)
        if any(
            isinstance(wanted, int) and wanted != actual
            for wanted, actual in zip(self.shape, fitted.shape, strict=False)
        ):
            raise LayoutMismatch(f"{self} was given {fitted.dtype}{list(fitted.shape)}")
        if not (fitted.is_row_major if on_gpu(fitted) else fitted.flags.c_contiguous):
            raise LayoutMismatch(
                f"{self} was given padded or reordered memory (strides {fitted.strides}), which "
                "would have to be copied. Ask for Needs(packed_rows=True)"
            )
        return fitted


def find_port(ports: dict[str, Port], name: str | None, kind: str) -> Port:
    if name is None and len(ports) == 1:
        return next(iter(ports.values()))
    if name is not None and name in ports:
        return ports[name]
    known = ", ".join(map(str, ports.values()))
    if name is None:
        raise InvalidArgument(f"say which {kind} by name. The model has: {known}")
    raise NotFound(f"the model has no {kind} {name!r}. It has: {known}")


class Binding:
    """What is given for one port: an array, a buffer or frame, or a record's field of its name."""

    def __init__(self, port: Port, argument: Argument) -> None:
        if not isinstance(argument, Memory | numpy.ndarray):
            kind = type(argument).__name__
            raise TypeError(f"{port} takes a buffer, a frame or a NumPy array, not {kind}")
        self.port, self.argument = port, argument
        self._bounds = None if isinstance(argument, numpy.ndarray) else argument.bounds
        self._is_field = isinstance(self._bounds, Record)
        #: From the start of its buffer.
        self.offset = 0
        if isinstance(record := self._bounds, Record):
            self._bounds = record[port.name]
            self.offset = record.offsets[list(record).index(port.name)]

    def _lengths(self) -> tuple[object, ...]:
        if isinstance(self._bounds, Image):
            return self._bounds.height, self._bounds.width, "channels"
        return self._bounds.shape if isinstance(self._bounds, Tensor) else ()

    @property
    def varies(self) -> bool:
        return isinstance(self.argument, OutgoingFrame) and any(
            isinstance(length, UpTo) for length in self._lengths()
        )

    @property
    def on_cuda(self) -> bool:
        return isinstance(self.argument, Memory) and self.argument.heap.startswith("cuda:")

    def overlaps(self, array: Array, other: "Binding", other_array: Array) -> bool:
        """The arrays are what the two have opened. One buffer may be mapped twice."""
        if (
            isinstance(self.argument, Memory)
            and isinstance(other.argument, Memory)
            and self.argument.id == other.argument.id
        ):
            return self.offset == other.offset and 0 not in (*array.shape, *other_array.shape)
        if on_gpu(array) or on_gpu(other_array):
            return False
        return bool(numpy.may_share_memory(array, other_array))

    def require_cpu(self, why: str) -> None:
        if self.on_cuda:
            raise Unsupported(f"{self.port} was given memory on a GPU, and {why}")

    def resize(self, shape: tuple[int, ...]) -> None:
        assert isinstance(self.argument, OutgoingFrame)
        if shape[:1] == (1,) and len(shape) == len(self._lengths()) + 1:
            shape = shape[1:]
        if self._is_field:
            self.argument.resize(**{self.port.name: shape})
        else:
            self.argument.resize(shape)

    def open(self, scopes: contextlib.ExitStack, *, write: bool) -> Array:
        view: Any = self.argument
        if self.on_cuda:
            view = cuda.view(view)
        elif not isinstance(view, numpy.ndarray):
            view = scopes.enter_context(view.write() if write else view.read())
        array = self.port.with_batch_axis(view[self.port.name] if self._is_field else view)
        if write and not (array.writable if on_gpu(array) else array.flags.writeable):
            raise ReadOnly(f"the output {self.port} was given a read-only array")
        return array

    def store(self, values: Array) -> None:
        """For an output that the runtime could not write in place."""
        self.require_cpu("its shape is known only after the run. Give `host` memory for it")
        if self.varies:
            self.resize(values.shape)
        with contextlib.ExitStack() as scopes:
            array = self.open(scopes, write=True)
            if array.shape != values.shape:
                raise LayoutMismatch(
                    f"{self.port} came out as {list(values.shape)}, and was given "
                    f"{list(array.shape)}"
                )
            array[...] = values


Bindings: TypeAlias = dict[str, Binding]


def bind(
    ports: dict[str, Port], given: Arguments, kind: str
) -> tuple[Bindings, dict[str, list[Binding]]]:
    """Those that are given once, and those that are given for each item of a batch."""
    named: Mapping[str, Any]
    if isinstance(given, list):
        items = [_by_name(ports, item, kind) for item in given]
        if not items or any(item.keys() != items[0].keys() for item in items):
            raise InvalidArgument(f"a batch needs at least one item, and the same {kind}s in each")
        named = {name: [item[name] for item in items] for name in items[0]}
    else:
        named = _by_name(ports, given, kind)
    single, batched = {}, {}
    for name, argument in named.items():
        port = find_port(ports, name, kind)
        if isinstance(argument, list):
            batched[name] = [Binding(port, item) for item in argument]
        else:
            single[name] = Binding(port, argument)
    return single, batched


def _by_name(ports: dict[str, Port], given: Any, kind: str) -> Mapping[str, Any]:
    if isinstance(given, Mapping):
        return given
    if isinstance(given, Memory) and isinstance(record := given.layout, Record):
        # A model need not read every field, but one that it does not write would be sent stale.
        return {name: given for name in record if name in ports or kind == "output"}
    return {find_port(ports, None, kind).name: given}
