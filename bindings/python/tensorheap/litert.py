"""Buffers and frames as the inputs and outputs of a LiteRT model, without a copy."""

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import c_char_p, c_void_p, py_object
from pathlib import Path
from typing import Any

import ai_edge_litert
import numpy
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.tensor_buffer import TensorBuffer

from tensorheap._errors import LayoutMismatch, NotFound, SystemFailure
from tensorheap._ports import Array, Binding, Port
from tensorheap._runtime import ALIGNMENT, Model

__all__ = ["Signature"]

# XNNPACK reads this far past the end of a tensor.
_OVERREAD = 16

_C_API = ctypes.CDLL(str(Path(ai_edge_litert.__file__).with_name("libLiteRt.so")))
_CAPSULE = b"LiteRtTensorBuffer"
_pack = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_unpack = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Signature(Model):
    """Wraps one signature of a CompiledModel, by default its first."""

    def __init__(self, model: CompiledModel, key: str | None = None) -> None:
        self.model = model
        self.key: str = model.get_signature_by_index(0)["key"] if key is None else key
        if self.key not in (keys := model.get_signature_list()):
            raise NotFound(f"the model has no signature {self.key!r}. It has: {list(keys)}")
        self._read_shapes()
        super().__init__(list(self._sized_inputs.values()), list(self._sized_outputs.values()))

    def _read_shapes(self) -> None:
        """Notes the sizes that the model has at present."""
        self._sized_inputs = _ports(self.model.get_input_tensor_details(self.key))
        self._sized_outputs = _ports(self.model.get_output_tensor_details(self.key))
        self._input_types = {
            name: _type_of(self.model.create_input_buffer_by_name(self.key, name))
            for name in self._sized_inputs
        }
        self._output_types = {
            name: _type_of(self._own_output(name)) for name in self._sized_outputs
        }

    def _ports_for(self, inputs: dict[str, Array]) -> tuple[dict[str, Port], dict[str, Port]]:
        changed = [name for name, a in inputs.items() if a.shape != self._sized_inputs[name].shape]
        for name in changed:
            # LiteRT refuses if the model does not let that axis vary, and Port.fit() then says so.
            with contextlib.suppress(RuntimeError):
                self.model.resize_input_tensor_by_name(self.key, name, inputs[name].shape)
        if changed:
            self._read_shapes()
        return self._sized_inputs, self._sized_outputs

    def _own_output(self, name: str) -> TensorBuffer:
        return self.model.create_output_buffer_by_name(self.key, name)

    def _check(self, binding: Binding, array: Array) -> None:
        binding.require_cpu("LiteRT runs on the CPU here")
        port, argument, end = binding.port, binding.argument, binding.offset + array.nbytes
        if array.ctypes.data % ALIGNMENT != 0:
            raise LayoutMismatch(
                f"{port} was given memory that is not aligned to {ALIGNMENT} bytes, as LiteRT "
                "requires. Use a buffer of its own, or align the region"
            )
        if not isinstance(argument, numpy.ndarray) and argument.capacity < end + _OVERREAD:
            raise LayoutMismatch(
                f"{port} was given memory that ends with its data, and XNNPACK reads {_OVERREAD} "
                "bytes further. Use a Tensor layout, which is always padded"
            )

    def _run(
        self, inputs: dict[str, Array], outputs: dict[str, Array], others: list[str]
    ) -> dict[str, Array]:
        own = {name: self._own_output(name) for name in others}
        with contextlib.ExitStack() as wrapped:
            read, written = (
                {name: wrapped.enter_context(_wrap(arrays[name], types[name])) for name in arrays}
                for arrays, types in [(inputs, self._input_types), (outputs, self._output_types)]
            )
            self.model.run_by_name(self.key, read, written | own)
        return {name: _read(buffer) for name, buffer in own.items()}


def _ports(details: dict[str, Any]) -> dict[str, Port]:
    return {name: Port(name, each["dtype"], tuple(each["shape"])) for name, each in details.items()}


def _call(function: Any, *arguments: object) -> None:
    if (status := function(*arguments)) != 0:
        raise SystemFailure(f"{function.__name__} failed with LiteRtStatus {status}")


def _type_of(buffer: TensorBuffer) -> bytes:
    """Its LiteRtRankedTensorType, which stays opaque so that its fields may change."""
    room = ctypes.create_string_buffer(1024)
    _call(_C_API.LiteRtGetTensorBufferTensorType, c_void_p(_unpack(buffer.capsule, _CAPSULE)), room)
    return room.raw


@contextlib.contextmanager
def _wrap(array: Array, tensor_type: bytes) -> Iterator[TensorBuffer]:
    """TensorBuffer.create_from_host_memory() loses the shape, and a model then refuses it."""
    handle = c_void_p()
    memory = c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
    create = _C_API.LiteRtCreateTensorBufferFromHostMemory
    _call(create, tensor_type, *memory, None, ctypes.byref(handle))
    try:
        yield TensorBuffer(_pack(handle, _CAPSULE, None))
    finally:
        _C_API.LiteRtDestroyTensorBuffer(handle)


def _read(buffer: TensorBuffer) -> Array:
    details = buffer.get_tensor_details()
    values: Array = buffer.read(int(numpy.prod(details["shape"])), details["dtype"])
    return values.reshape(details["shape"])
