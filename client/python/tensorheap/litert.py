"""Buffers and frames as the inputs and outputs of a LiteRT model, without a copy."""

from typing import Any

import numpy
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.tensor_buffer import TensorBuffer

from tensorheap._errors import LayoutMismatch, NotFound
from tensorheap._runtime import Argument, Array, Model, Port

__all__ = ["Signature"]

# LiteRT silently copies an array that is aligned to less, so an output would never arrive.
_ALIGNMENT = 64
# XNNPACK reads this far past the end of a tensor.
_OVERREAD = 16


class Signature(Model):
    """Wraps one signature of a CompiledModel, by default its first."""

    def __init__(self, model: CompiledModel, key: str | None = None) -> None:
        self.model = model
        self.key: str = model.get_signature_by_index(0)["key"] if key is None else key
        if self.key not in (keys := model.get_signature_list()):
            raise NotFound(f"the model has no signature {self.key!r}. It has: {list(keys)}")
        super().__init__(
            _ports(model.get_input_tensor_details(self.key)),
            _ports(model.get_output_tensor_details(self.key)),
        )

    def _check(self, port: Port, argument: Argument, array: Array) -> None:
        if array.ctypes.data % _ALIGNMENT != 0:
            raise LayoutMismatch(
                f"{port} was given memory that is not aligned to {_ALIGNMENT} bytes, which LiteRT "
                "would copy. Use a buffer of its own, or align the region"
            )
        if not isinstance(argument, numpy.ndarray) and argument.capacity < array.nbytes + _OVERREAD:
            raise LayoutMismatch(
                f"{port} was given memory that ends with its data, and XNNPACK reads {_OVERREAD} "
                "bytes further. Use a Tensor layout, which is always padded"
            )

    def _run(
        self, inputs: dict[str, Array], outputs: dict[str, Array], others: list[str]
    ) -> dict[str, Array]:
        own = {name: self.model.create_output_buffer_by_name(self.key, name) for name in others}
        self.model.run_by_name(self.key, _wrap(inputs), _wrap(outputs) | own)
        return {name: _read(buffer) for name, buffer in own.items()}


def _ports(details: dict[str, Any]) -> list[Port]:
    return [
        Port(name, tensor["dtype"], tuple(n if n >= 0 else None for n in tensor["shape"]))
        for name, tensor in details.items()
    ]


def _wrap(arrays: dict[str, Array]) -> dict[str, TensorBuffer]:
    return {name: TensorBuffer.create_from_host_memory(array) for name, array in arrays.items()}


def _read(buffer: TensorBuffer) -> Array:
    details = buffer.get_tensor_details()
    values: Array = buffer.read(int(numpy.prod(details["shape"])), details["dtype"])
    return values.reshape(details["shape"])
