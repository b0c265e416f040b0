"""ONNX's own test cases of its operators. Each plan is right, or says that it is incomplete."""

import json
import math
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy
import onnx
import pytest
from unit.planner.planning import assert_sound, run_plan, tensors

pytestmark = [pytest.mark.full, pytest.mark.timeout(1200)]


def size_of(value):
    """Its shape and its bytes as ONNX packs them; nothing for what is not a tensor of numbers."""
    if isinstance(value, numpy.ndarray | numpy.generic) and value.dtype.kind not in "OUS":
        value = onnx.numpy_helper.from_array(numpy.asarray(value))
    if not isinstance(value, onnx.TensorProto) or value.data_type == onnx.TensorProto.STRING:
        return None
    packed = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(value))
    return list(value.dims), len(packed.raw_data)


def judge(case, folder):
    """Returns "right", "incomplete", or what is wrong."""
    graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
    names = [each.name for each in (*graph.input, *graph.output)]
    expected = dict(zip(names, map(size_of, [*inputs, *outputs]), strict=True))
    lengths = [
        f"--dim={each.name}:{axis}={expected[each.name][0][axis]}"
        for each in graph.input
        for axis, length in enumerate(each.type.tensor_type.shape.dim)
        if not length.HasField("dim_value")
    ]
    onnx.save(case.model, path := folder / f"{case.name}.onnx")
    done = run_plan(path, "--json", *lengths)
    path.unlink()
    if done.returncode != 0:
        return done.stderr
    assert_sound(result := json.loads(done.stdout))
    if result["incomplete"]:
        return "incomplete" if result["warnings"] and not result["optimal"] else "not marked"
    planned = tensors(result)
    for name, size in expected.items():
        if size is None:
            return f"{name} has no size that a plan could know"
        shape, size = size
        # What is small and known ahead is a constant.
        if name not in planned and (size == 0 or math.prod(shape) <= 256):
            continue
        found = planned.get(name, {})
        if (found.get("shape", shape), found.get("bytes")) != (shape, size):
            return f"{name} is {shape} in {size} bytes, and was planned as {found}"
    return "right"


def test_every_case(tmp_path):
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), numpy.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        verdicts = pool.map(lambda case: judge(case, tmp_path), cases)
    verdicts = dict(zip((case.name for case in cases), verdicts, strict=True))
    wrong = {name: said for name, said in verdicts.items() if said not in ("right", "incomplete")}
    right = list(verdicts.values()).count("right")
    print(f"{right} right and {len(cases) - right - len(wrong)} incomplete, of {len(cases)}")
    assert not wrong, "\n".join(f"{name}: {said.strip()}" for name, said in wrong.items())
    assert verdicts["test_scan_sum"] == "right" and right > 0.8 * len(cases)
