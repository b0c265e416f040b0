"""Buffers and frames as the inputs and outputs of an ONNX Runtime session, without a copy."""

from collections.abc import Mapping
from typing import Any

import numpy
import onnxruntime

from tensorheap._errors import InvalidArgument, LayoutMismatch, Unsupported
from tensorheap._layout import UpTo
from tensorheap._ports import Array, Binding, Port, on_gpu
from tensorheap._runtime import Model

__all__ = ["Session", "SharedWeights"]

_ON_CUDA = {"CUDAExecutionProvider", "TensorrtExecutionProvider"}
#: ONNX's numbers for the types that NumPy has only through ml_dtypes.
_ONNX_ONLY = {
    "bfloat16": 16,
    "float8_e4m3fn": 17,
    "float8_e4m3fnuz": 18,
    "float8_e5m2": 19,
    "float8_e5m2fnuz": 20,
}
_DTYPES = {"float": "float32", "double": "float64"} | {n.replace("_", ""): n for n in _ONNX_ONLY}


class SharedWeights(onnxruntime.SessionOptions):  # type: ignore[misc]
    """Options for a session that uses these arrays in place, as its initializers of those names."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        super().__init__()
        # Each would give the session a rearranged copy of its own.
        self.add_session_config_entry("session.disable_prepacking", "1")
        self.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # The session keeps its options, and they must keep the memory.
        self._values = [(name, array, _borrow(name, array)) for name, array in weights.items()]
        for name, _, value in self._values:
            self.add_initializer(name, value)


def _borrow(name: str, array: Array) -> onnxruntime.OrtValue:
    if not (isinstance(array, numpy.ndarray) and array.flags.c_contiguous and array.flags.aligned):
        raise LayoutMismatch(f"the weight {name!r} is not an aligned, row-major NumPy array")
    if array.dtype.name in _ONNX_ONLY:
        bits = array.view(f"u{array.itemsize}")
        element = _ONNX_ONLY[array.dtype.name]
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, element)
    return onnxruntime.OrtValue.ortvalue_from_numpy(array)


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
        if on_gpu(array):
            if not _ON_CUDA & set(self.session.get_providers()):
                raise Unsupported(
                    f"{binding.port} was given memory on a GPU, and the session has no "
                    "CUDAExecutionProvider. Install onnxruntime-gpu, and name that provider"
                )
        elif not array.flags.aligned:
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
    # ONNX Runtime shows no shape for a scalar, and none for a rank that is not declared.
    return Port(node.name, _DTYPES.get(element, element), shape, bounds, any_rank=not shape)


def _place(array: Array) -> tuple[object, ...]:
    element = _ONNX_ONLY.get(str(array.dtype)) or numpy.dtype(array.dtype).type
    if on_gpu(array):
        return ("cuda", array.device, element, array.shape, array.address)
    return ("cpu", 0, element, array.shape, array.ctypes.data)
