"""The settings under which ONNX Runtime uses shared weights in place, and that each is needed."""

import gc

import ml_dtypes
import numpy
import onnx
import onnxruntime
import pytest
import safetensors.numpy
from onnx.helper import make_node

import tensorheap as th
from tensorheap.onnxruntime import SharedWeights
from tensorheap.safetensors import load

#: The nodes, and the shapes of the input and the weight. With an input of ones, y is 32 * w.
GRAPHS = {
    "matmul": ([make_node("MatMul", ["x", "w"], ["y"])], (1, 32), (32, 32)),
    "conv": ([make_node("Conv", ["x", "w"], ["y"])], (1, 32, 1, 1), (32, 32, 1, 1)),
    "folded": (
        [make_node("Transpose", ["w"], ["t"]), make_node("MatMul", ["x", "t"], ["y"])],
        (1, 32),
        (32, 32),
    ),
    "bfloat16": (
        [make_node("Cast", ["w"], ["t"], to=1), make_node("MatMul", ["x", "t"], ["y"])],
        (1, 32),
        (32, 32),
    ),
}


def start(graph, weight, options):
    """Gives a function that tells the value that the session's weight now has."""
    nodes, shape, _ = GRAPHS[graph]
    x, y = (onnx.helper.make_tensor_value_info(*each) for each in [("x", 1, shape), ("y", 1, None)])
    own = onnx.numpy_helper.from_array(numpy.ones_like(weight), "w")
    model = onnx.helper.make_model(
        onnx.helper.make_graph(nodes, graph, [x], [y], [own]),
        opset_imports=[onnx.helper.make_opsetid("", 17)],
        ir_version=9,
    )
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, {"x": numpy.ones(shape, "float32")})[0].flat[0] / 32


@pytest.mark.parametrize("graph", GRAPHS)
def test_a_session_reads_the_very_memory_at_each_run(graph):
    dtype = ml_dtypes.bfloat16 if graph == "bfloat16" else "float32"
    weight = numpy.full(GRAPHS[graph][2], 2, dtype)
    weight_now = start(graph, weight, SharedWeights({"w": weight}))
    assert weight_now() == 2
    weight[...] = 3
    assert weight_now() == 3


def test_prepacking_would_copy_a_weight():
    weight = numpy.full((32, 32), 2, "float32")
    options, value = onnxruntime.SessionOptions(), onnxruntime.OrtValue.ortvalue_from_numpy(weight)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_initializer("w", value)
    weight_now = start("matmul", weight, options)
    weight[...] = 3
    assert weight_now() == 2


def test_an_optimisation_would_use_the_models_own_values():
    weight = numpy.full((32, 32), 2, "float32")
    options = SharedWeights({"w": weight})
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    assert start("folded", weight, options)() == 1


def test_a_session_keeps_loaded_weights_and_borrows_them_though_read_only(daemon, tmp_path):
    weight = numpy.full((32, 32), 5, "float32")
    safetensors.numpy.save_file({"w": weight, "unused": weight[0]}, tmp_path / "weights")
    with th.connect() as client:
        weights = load(client, tmp_path / "weights", name="weights")
        options = SharedWeights(weights)
        assert [value.data_ptr() for *_, value in options._values] == [
            array.ctypes.data for array in weights.values()
        ]
        weight_now = start("matmul", weight, options)
        client.remove("weights")
    del weights, options
    gc.collect()
    assert weight_now() == 5


def test_a_weight_that_would_be_copied_is_refused():
    with pytest.raises(th.LayoutMismatch, match="'w' is not an aligned, row-major"):
        SharedWeights({"w": numpy.ones((4, 4), "float32").T})
