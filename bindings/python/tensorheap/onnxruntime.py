"""Buffers and frames as the inputs and outputs of an ONNX Runtime session, without a copy."""

from collections.abc import Mapping
from typing import Any

import onnxruntime

from tensorheap._errors import InvalidArgument, LayoutMismatch
from tensorheap._layout import UpTo
from tensorheap._ports import Array, Binding, Port
from tensorheap._runtime import Model

__all__ = ["Session"]

_DTYPES = {"float": "float32", "double": "float64"}
_ONNX_BFLOAT16 = 16


class Session(Model):
    """Wraps an InferenceSession. `dims` gives a length or an UpTo to dimensions, by name."""

    def __init__(
        self, session: onnxruntime.InferenceSession, *, dims: Mapping[str, int | UpTo] | None = None
    ) -> None:
        self.session = session
        dims = dims or {}
        inputs, outputs = session.get_inputs(), session.get_outputs()
        named = {d for node in inputs + outputs for d in node.shape if isinstance(d, str)}
        if unknown := dims.keys() - named:
            raise InvalidArgument(
                f"the model has no dimension named {sorted(unknown)}. It has: {sorted(named)}"
            )
        super().__init__([_port(n, dims) for n in inputs], [_port(n, dims) for n in outputs])

    def _check(self, binding: Binding, array: Array) -> None:
        if not array.flags.aligned:
            raise LayoutMismatch(
                f"{binding.port} was given memory that is not aligned to its elements"
            )

    def _run(
        self, inputs: dict[str, Array], outputs: dict[str, Array], others: list[str]
    ) -> dict[str, Array]:
        # A binding for each run costs microseconds, and none outlives the scopes of its memory.
        binding = self.session.io_binding()
        for name, array in inputs.items():
            binding.bind_input(name, *_place(array))
        for name in others:
            binding.bind_output(name)
        for name, array in outputs.items():
            binding.bind_output(name, *_place(array))
        self.session.run_with_iobinding(binding)
        values = binding.get_outputs() if others else []
        return {name: value.numpy() for name, value in zip(others, values, strict=False)}


def _port(node: Any, dims: Mapping[str, int | UpTo]) -> Port:
    element = node.type.removeprefix("tensor(").removesuffix(")")
    bounds = {name: length for name, length in dims.items() if isinstance(length, UpTo)}
    fixed = {name: length for name, length in dims.items() if not isinstance(length, UpTo)}
    shape = tuple(fixed.get(length, length) for length in node.shape)
    return Port(node.name, _DTYPES.get(element, element), shape, bounds)


def _place(array: Array) -> tuple[object, ...]:
    element = _ONNX_BFLOAT16 if array.dtype.name == "bfloat16" else array.dtype.type
    return ("cpu", 0, element, array.shape, array.ctypes.data)
