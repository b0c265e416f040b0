"""Reading ONNX models."""

import platform

import numpy
import pytest
from onnx import helper
from unit.planner.onnx_models import computed_reshape, graph, loop, node, save, value
from unit.planner.planning import lifetimes, plan, refusal, tensors


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def shapes(result):
    assert result["warnings"] == []
    return {name: tensor["shape"] for name, tensor in tensors(result).items()}


def test_shapes_are_inferred_through_arithmetic_on_shapes(path):
    result = plan(save(path, computed_reshape()), "--dim", "batch=2")
    assert shapes(result) == {
        "x": [2, 3, 8, 8],
        "features": [2, 4, 4, 4],
        "flat": [2, 64],
        "y": [2, 64],
    }
    assert lifetimes(result) == {"x": (0, 1), "features": (0, 6), "flat": (5, 7), "y": (6, 7)}
    assert result["arena_bytes"] == 1536 + 512


def test_in_place_joins_a_reshape_and_an_activation(path):
    nodes = [node("Flatten", ["x"], ["flat"]), node("Relu", ["flat"], ["y"])]
    result = plan(save(path, graph(nodes, [value("x", [2, 4, 4])], ["y"])), "--in-place")
    assert (result["greedy_bytes"], result["arena_bytes"]) == (256, 128)


def test_padding_that_the_graph_computes(path):
    nodes = [
        node("ConstantOfShape", ["two"], ["floats"]),
        node("Cast", ["floats"], ["zeros"], to=7),
        node("Shape", ["x"], ["shape"]),
        node("Div", ["shape", "two"], ["halves"]),
        node("Concat", ["halves", "zeros"], ["list"], axis=0),
        node("Reshape", ["list", "pairs"], ["rows"]),
        node("Slice", ["rows", "last", "far", "first", "last"], ["reversed"]),
        node("Transpose", ["reversed"], ["columns"], perm=[1, 0]),
        node("Reshape", ["columns", "last"], ["pads"]),
        node("Pad", ["x", "pads"], ["y"]),
    ]
    constants = {"two": [2], "pairs": [-1, 2], "last": [-1], "far": [-(2**63) + 1], "first": [0]}
    result = plan(save(path, graph(nodes, [value("x", [5, 8])], ["y"], **constants)))
    assert shapes(result) == {"x": [5, 8], "y": [5, 8 + 2 + 4]}


def test_dynamic_sizes_must_be_given(path):
    save(path, graph([node("Relu", ["x"], ["y"])], [value("x", ["batch", None])], ["y"]))
    assert "--dim batch=N --dim x:1=N" in refusal(path)
    assert "NAME=N" in refusal(path, "--dim", "batch=none")
    result = plan(path, "--dim", "batch=2,x:1=3", "--dim", "bach=1")
    assert tensors(result)["y"]["shape"] == [2, 3]
    assert result["warnings"] == ['no input has a dynamic dimension named "bach"']


def test_what_a_loop_reads_from_outside_lives_through_every_turn(path):
    result = plan(save(path, loop()))
    assert shapes(result)["all"] == [5, 16]
    live = lifetimes(result)
    assert live["bias"] == (0, 5)
    assert live["s1.state"] == (2, 5)


def test_scan_slices_and_stacks(path):
    body = graph(
        [node("Add", ["sum", "row"], ["new"])], [value("sum"), value("row")], ["new", "new"]
    )
    scan = node(
        "Scan", ["start", "x"], ["y", "sums"], body=body, num_scan_inputs=1, scan_input_axes=[1]
    )
    result = plan(
        save(path, graph([scan], [value("start", [3]), value("x", [3, 7])], ["y", "sums"]))
    )
    assert (shapes(result)["y"], shapes(result)["sums"]) == ([3], [7, 3])


def test_the_branches_of_an_if_share_memory_and_a_known_one_is_alone(path):
    branches = {
        "then_branch": graph([node("Neg", ["x"], ["out"])], [], ["out"]),
        "else_branch": graph([node("Abs", ["x"], ["out"])], [], ["out"]),
    }
    nodes = [node("If", ["flag"], ["y"], **branches)]
    result = plan(save(path, graph(nodes, [value("x", [64]), value("flag", [], "BOOL")], ["y"])))
    assert set(shapes(result)) == {"x", "flag", "y", "s1.out", "s2.out"}
    assert result["arena_bytes"] == 3 * 256 + 16
    result = plan(save(path, graph(nodes, [value("x", [64])], ["y"], flag=True)))
    assert set(shapes(result)) == {"x", "y", "s1.out"}


def test_quantization_comes_from_the_operators(path):
    nodes = [node("QuantizeLinear", ["x", "scale", "zero"], ["q"], axis=-1)]
    constants = {"scale": numpy.float32([0.5, 2]), "zero": numpy.int8([-1, 4])}
    q = tensors(plan(save(path, graph(nodes, [value("x", [3, 2])], ["q"], **constants))))["q"]
    assert q["dtype"] == "int8"
    assert q["quantization"] == {"scales": [0.5, 2], "zero_points": [-1, 4], "axis": 1}


def test_later_opsets_and_the_models_own_functions(path):
    opsets = [helper.make_opsetid("", 17)]
    twice = [node("Concat", ["a", "a"], ["b"], axis=0)]
    function = helper.make_function("custom", "Twice", ["a"], ["b"], twice, opsets)
    nodes = [
        node("Gelu", ["x"], ["g"]),
        node("ReduceMean", ["g", "axes"], ["m"]),
        node("Split", ["m"], ["a", "b"], num_outputs=2),
        node("Twice", ["a"], ["y"], domain="custom"),
    ]
    save(path, graph(nodes, [value("x", [4, 6])], ["y"], axes=[1]), 20, functions=[function])
    assert shapes(plan(path)) == {
        **{"x": [4, 6], "g": [4, 6], "m": [4, 1]},
        **{"a": [2, 1], "b": [2, 1], "y": [4, 1]},
    }


def test_axes_that_are_inputs_or_are_computed(path):
    nodes = [
        node("Pad", ["x", "pads", "", "last"], ["p"]),
        node("Range", ["zero", "two", "one"], ["axes"]),
        node("ReduceMean", ["p", "axes"], ["y"]),
    ]
    main = graph(
        nodes, [value("x", [2, 3, 4])], ["y"], pads=[1, 2], last=[-1], zero=0, one=1, two=2
    )
    assert shapes(plan(save(path, main, 18))) == {"x": [2, 3, 4], "p": [2, 3, 7], "y": [1, 1, 7]}


def test_a_size_that_only_a_run_can_tell_is_left_out_with_a_warning(path):
    main = graph([node("Magic", ["x"], ["y"], "spell", domain="custom")], [value("x", [4])], ["y"])
    result = plan(save(path, main))
    assert list(tensors(result)) == ["x"]
    assert 'tensor "y"' in result["warnings"][0]
    assert 'node "spell" (Magic): libonnx does not know' in result["warnings"][0]
    main.output[0].CopyFrom(value("y", [9]))
    assert shapes(plan(save(path, main)))["y"] == [9]


def test_malformed_models_are_refused_with_the_cause(path):
    nodes = [node("Neg", ["later"], ["y"]), node("Abs", ["x"], ["later"])]
    assert 'tensor "later" has an invalid lifetime' in refusal(
        save(path, graph(nodes, [value("x", [4])], ["y"]))
    )
    whole = save(path, computed_reshape()).read_bytes()
    for length in (2, 40, len(whole) // 2):
        path.write_bytes(whole[:length])
        assert "truncated" in refusal(path)
    path.write_text("<html>404</html>")
    assert "not an ONNX model" in refusal(path)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="a division by zero traps only there")
def test_a_model_that_crashes_libonnx_is_refused(path):
    main = graph(
        [node("Conv", ["x", "w"], ["y"], "conv", strides=[0])],
        [value("x", [1, 1, 4]), value("w", [1, 1, 2])],
        ["y"],
    )
    assert 'broke down at node "conv" (Conv)' in refusal(save(path, main))
