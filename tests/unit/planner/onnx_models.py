"""Small ONNX models."""

import numpy
from onnx import TensorProto, helper, numpy_helper

node = helper.make_node


def value(name, shape=None, dtype="FLOAT"):
    return helper.make_tensor_value_info(name, getattr(TensorProto, dtype), shape)


def graph(nodes, inputs, outputs, **constants):
    stored = [
        numpy_helper.from_array(numpy.asarray(data), name) for name, data in constants.items()
    ]
    return helper.make_graph(nodes, "graph", inputs, [value(name) for name in outputs], stored)


def save(path, main, opset=13, **fields):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("custom", 1)]
    path.write_bytes(helper.make_model(main, opset_imports=opsets, **fields).SerializeToString())
    return path


def computed_reshape():
    """As PyTorch exports `x.view(x.size(0), -1)`."""
    nodes = [
        node("Conv", ["x", "weights"], ["features"], strides=[2, 2]),
        node("Shape", ["features"], ["shape"]),
        node("Gather", ["shape", "zero"], ["batch"]),
        node("Unsqueeze", ["batch", "axes"], ["batch_list"]),
        node("Concat", ["batch_list", "rest"], ["flat_shape"], axis=0),
        node("Reshape", ["features", "flat_shape"], ["flat"]),
        node("Relu", ["flat"], ["y"]),
    ]
    weights = numpy.ones((4, 3, 2, 2), "float32")
    inputs = [value("x", ["batch", 3, 8, 8])]
    return graph(nodes, inputs, ["y"], weights=weights, zero=0, axes=[0], rest=[-1])


def loop():
    """The body reads `bias` from outside, in its first node."""
    nodes = [
        node("Add", ["state", "bias"], ["sum"]),
        node("Relu", ["sum"], ["next"]),
        node("Neg", ["next"], ["slice"]),
    ]
    body = graph(nodes, [value("turn"), value("go"), value("state")], ["go", "next", "slice"])
    nodes = [
        node("Abs", ["x"], ["bias"]),
        node("Loop", ["turns", "", "x"], ["y", "all"], body=body),
    ]
    return graph(nodes, [value("x", [16])], ["y", "all"], turns=5)
