"""Buffers and frames as the inputs and outputs of an OpenVINO model, without a copy."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy
import openvino

from tensorheap._errors import InvalidArgument, LayoutMismatch
from tensorheap._layout import UpTo
from tensorheap._ports import Array, Binding, Port
from tensorheap._runtime import Model

__all__ = ["Request"]


class Request(Model):
    """Wraps a CompiledModel, with one infer request. For each thread, make a Request of its own.

    OpenVINO does not name dimensions, so `dims` gives a length or an UpTo to an open one as
    "PORT:AXIS", such as {"images:0": UpTo(8)}.
    """

    def __init__(
        self, model: openvino.CompiledModel, *, dims: Mapping[str, int | UpTo] | None = None
    ) -> None:
        self.model = model
        self._request = model.create_infer_request()
        self._input_nodes = _by_name(model.inputs, "input")
        self._output_nodes = _by_name(model.outputs, "output")
        inputs, outputs = (
            [_port(name, node, {}) for name, node in nodes.items()]
            for nodes in (self._input_nodes, self._output_nodes)
        )
        named = {each for port in inputs + outputs for each in port.shape if isinstance(each, str)}
        if unknown := (dims or {}).keys() - named:
            raise InvalidArgument(
                f"the model has no open dimension {sorted(unknown)}. It has: {sorted(named)}"
            )
        super().__init__(
            [_port(name, node, dims or {}) for name, node in self._input_nodes.items()],
            [_port(name, node, dims or {}) for name, node in self._output_nodes.items()],
        )

    def _check(self, binding: Binding, array: Array) -> None:
        binding.require_cpu("OpenVINO does not run on CUDA")
        if not array.flags.aligned:
            raise LayoutMismatch(
                f"{binding.port} was given memory that is not aligned to its elements"
            )

    def _run(
        self, inputs: dict[str, Array], outputs: dict[str, Array], others: list[str]
    ) -> dict[str, Array]:
        request = self._request
        # Every tensor is replaced for each run, since the last run's memory may be gone.
        for nodes, arrays in (self._input_nodes, inputs), (self._output_nodes, outputs):
            for name, array in arrays.items():
                request.set_tensor(nodes[name], _share(array, nodes[name].get_element_type()))
        for node in (self._output_nodes[name] for name in others):
            shape = node.get_partial_shape().get_min_shape()
            request.set_tensor(node, openvino.Tensor(node.get_element_type(), shape))
        request.infer(share_outputs=True)
        return {name: _values(request.get_tensor(self._output_nodes[name])) for name in others}


def _by_name(nodes: list[Any], kind: str) -> dict[str, Any]:
    return {
        node.get_any_name() if node.get_names() else f"{kind}{index}": node
        for index, node in enumerate(nodes)
    }


def _dtype_name(element: Any) -> str:
    return "bfloat16" if element == openvino.Type.bf16 else str(element.to_dtype())


def _port(name: str, node: Any, dims: Mapping[str, int | UpTo]) -> Port:
    if node.get_partial_shape().rank.is_dynamic:
        raise InvalidArgument(f"{name!r} has no stated rank. Reshape the model before compiling it")
    shape: list[int | str | None] = []
    for axis, dimension in enumerate(node.get_partial_shape()):
        key = f"{name}:{axis}"
        length = dimension.get_length() if dimension.is_static else dims.get(key)
        shape.append(length if isinstance(length, int) else key)
    bounds = {key: length for key, length in dims.items() if isinstance(length, UpTo)}
    return Port(name, _dtype_name(node.get_element_type()), tuple(shape), bounds)


def _share(array: Array, element: Any) -> openvino.Tensor:
    """OpenVINO refuses a read-only array, though it does not write to its inputs."""
    interface = {
        "version": 3,
        "shape": (array.nbytes,),
        "typestr": "|u1",
        "data": (array.ctypes.data, False),
    }
    alias = numpy.asarray(SimpleNamespace(__array_interface__=interface))
    return openvino.Tensor(alias, openvino.Shape(array.shape), element)


def _values(tensor: openvino.Tensor) -> Array:
    values: Array = tensor.data
    if tensor.element_type == openvino.Type.bf16:
        from tensorheap._interop import numpy_dtype

        return values.view(numpy_dtype("bfloat16"))
    return values
