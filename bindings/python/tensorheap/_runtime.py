"""What the adapters for inference runtimes share: checking arguments, and their scopes."""

import abc
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy
from numpy.typing import NDArray

from tensorheap._errors import InvalidArgument, LayoutMismatch, NotFound, ReadOnly
from tensorheap._layout import Tensor
from tensorheap._native import Buffer, Client, Frame, OutgoingFrame

Array: TypeAlias = NDArray[Any]
Argument: TypeAlias = Buffer | Frame | OutgoingFrame | Array
#: By name. A model with one input, or one output, also takes it bare.
Arguments: TypeAlias = Mapping[str, Argument] | Argument


@dataclass(frozen=True)
class Port:
    """One input or output of a model. A dimension that is not an integer is left open."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...]

    def __str__(self) -> str:
        lengths = ",".join("?" if length is None else str(length) for length in self.shape)
        return f"{self.name!r} ({self.dtype}[{lengths}])"

    def layout(self) -> Tensor:
        fixed = [length for length in self.shape if isinstance(length, int)]
        if len(fixed) != len(self.shape):
            raise InvalidArgument(
                f"{self} has open dimensions. State them in `dims`, or make its Tensor yourself"
            )
        return Tensor(fixed, self.dtype)

    def fit(self, array: Array | tuple[Array, ...]) -> Array:
        """The same memory in this port's shape. It may lack a batch dimension of 1."""
        if isinstance(array, tuple):
            raise LayoutMismatch(f"{self} cannot be a planar image. Convert it into a Tensor")
        fitted = array[numpy.newaxis] if array.ndim == len(self.shape) - 1 else array
        if (
            str(array.dtype) != self.dtype
            or fitted.ndim != len(self.shape)
            or any(
                isinstance(wanted, int) and wanted != actual
                for wanted, actual in zip(self.shape, fitted.shape, strict=True)
            )
        ):
            raise LayoutMismatch(f"{self} was given {array.dtype}{list(array.shape)}")
        if not array.flags.c_contiguous:
            raise LayoutMismatch(
                f"{self} was given padded or reordered memory (strides {array.strides}), which "
                "would have to be copied. Ask for Needs(packed_rows=True)"
            )
        return fitted


class Model(abc.ABC):
    """A model that reads and writes shared memory in place."""

    def __init__(self, inputs: list[Port], outputs: list[Port]) -> None:
        self._inputs = {port.name: port for port in inputs}
        self._outputs = {port.name: port for port in outputs}

    def input_layout(self, name: str | None = None) -> Tensor:
        """`name` may be left out if there is only one."""
        return _find(self._inputs, name, "input").layout()

    def output_layout(self, name: str | None = None) -> Tensor:
        return _find(self._outputs, name, "output").layout()

    def allocate_inputs(self, client: Client, **options: Any) -> dict[str, Buffer]:
        """A buffer for each input, named after it. Options as Client.allocate()."""
        return _allocate(client, self._inputs, options)

    def allocate_outputs(self, client: Client, **options: Any) -> dict[str, Buffer]:
        return _allocate(client, self._outputs, options)

    def run(self, inputs: Arguments, outputs: Arguments | None = None) -> dict[str, Array]:
        """Runs once, within read and write scopes. Returns the outputs that were not given."""
        with contextlib.ExitStack() as scopes:
            read = self._open(scopes, self._inputs, inputs, "input")
            written = self._open(
                scopes, self._outputs, {} if outputs is None else outputs, "output"
            )
            if missing := [str(port) for name, port in self._inputs.items() if name not in read]:
                raise InvalidArgument(f"the model also needs the input {', '.join(missing)}")
            return self._run(read, written, [name for name in self._outputs if name not in written])

    def _open(
        self, scopes: contextlib.ExitStack, ports: dict[str, Port], given: Arguments, kind: str
    ) -> dict[str, Array]:
        named = given if isinstance(given, Mapping) else {_find(ports, None, kind).name: given}
        arrays = {}
        for name, argument in named.items():
            port = _find(ports, name, kind)
            if isinstance(argument, numpy.ndarray):
                array = argument
            else:
                array = scopes.enter_context(
                    argument.read() if kind == "input" else argument.write()
                )
            arrays[name] = port.fit(array)
            if kind == "output" and not array.flags.writeable:
                raise ReadOnly(f"the output {port} was given a read-only array")
            self._check(port, argument, arrays[name])
        return arrays

    @abc.abstractmethod
    def _check(self, port: Port, argument: Argument, array: Array) -> None:
        """Raises if the runtime could not use `array` in place."""

    @abc.abstractmethod
    def _run(
        self, inputs: dict[str, Array], outputs: dict[str, Array], others: list[str]
    ) -> dict[str, Array]:
        """Returns the outputs that `others` names."""


def _find(ports: dict[str, Port], name: str | None, kind: str) -> Port:
    if name is None and len(ports) == 1:
        return next(iter(ports.values()))
    if name is not None and name in ports:
        return ports[name]
    known = ", ".join(map(str, ports.values()))
    if name is None:
        raise InvalidArgument(f"say which {kind} by name. The model has: {known}")
    raise NotFound(f"the model has no {kind} {name!r}. It has: {known}")


def _allocate(client: Client, ports: dict[str, Port], options: dict[str, Any]) -> dict[str, Buffer]:
    def shortened(name: str) -> str:  # Converters make names longer than a buffer's may be.
        return name.encode()[-255:].decode(errors="ignore")

    return {
        name: client.allocate(port.layout(), **{"name": shortened(name), **options})
        for name, port in ports.items()
    }
