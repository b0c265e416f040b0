"""A plan never passes for more than it is."""

import random
import resource

import numpy
import pytest
from unit.planner.onnx_models import graph, node, save, value
from unit.planner.planning import plan, refusal, run_plan, tensors


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def test_a_plan_that_leaves_a_tensor_out_is_never_optimal_and_fits_no_capacity(path):
    nodes = [
        node("Upsample1000", ["x"], ["big"], domain="custom"),
        node("ReduceSum", ["big"], ["y"], keepdims=0),
    ]
    result = plan(save(path, graph(nodes, [value("x", [1, 64])], ["y"])))
    assert (result["incomplete"], result["optimal"]) == (True, False)
    text = run_plan(path).stdout
    assert "incomplete" in text and "optimal" not in text
    assert "the plan is incomplete" in refusal(path, "--capacity", "1G")


def test_what_is_computed_from_constants_alone_is_outside_the_plan(path):
    nodes = [node("Transpose", ["stored"], ["weights"]), node("MatMul", ["x", "weights"], ["y"])]
    stored = numpy.ones((64, 512), "float32")
    result = plan(save(path, graph(nodes, [value("x", [1, 512])], ["y"], stored=stored)))
    assert tensors(result).keys() == {"x", "y"}
    assert (result["folded_bytes"], result["incomplete"]) == (stored.nbytes, False)


@pytest.mark.parametrize(("dtype", "size"), [("INT4", 501), ("FLOAT8E4M3FN", 1001)])
def test_narrow_types_are_packed(path, dtype, size):
    result = plan(save(path, graph([], [value("x", [1001], dtype)], ["x"]), opset=21))
    assert tensors(result)["x"]["bytes"] == size


def test_each_dim_counts(path):
    save(path, graph([node("Relu", ["x"], ["y"])], [value("x", ["a", "b"])], ["y"]))
    assert tensors(plan(path, "--dim", "a=2", "--dim", "b=3"))["y"]["shape"] == [2, 3]


def test_onnx_runtimes_own_format_is_named(path):
    path.write_bytes(b"\x14\0\0\0ORTM" + bytes(64))
    assert ".ort" in refusal(path)


def write_csv(path, rows):
    lines = ["id,lower,upper,size,alignment", *(",".join(map(str, row)) for row in rows)]
    path.write_text("\n".join(lines))
    return path


def test_the_budget_ends_a_search_among_buffers_that_are_all_live_at_once(tmp_path):
    chance = random.Random(1)
    rows = [(index, 0, 1, chance.randint(1, 1000), 64) for index in range(100)]
    result = plan(write_csv(tmp_path / "flat.csv", rows), "--steps", 10**6)
    assert result["steps"] < 2 * 10**6


def test_too_little_memory_is_an_error_and_no_abort(tmp_path):
    path = write_csv(tmp_path / "many.csv", ((n, n, n + 5, 64, 1) for n in range(1_000_000)))
    cap = (150 << 20,) * 2
    done = run_plan(path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, cap))
    assert (done.returncode, "not enough memory" in done.stderr) == (1, True), done.stderr
