"""Reading and writing .tflite models, and running them in the real TFLite Micro."""

import io
import struct
import zipfile

import pytest
from bench.planner import tflm
from unit.planner.planning import lifetimes, plan, refusal, run_plan, tensors
from unit.planner.tflite_models import (
    Graph,
    control_flow,
    greedy_trap,
    new_model,
    pack,
    parse,
    resize,
    table,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def planned_and_run(path, *flags):
    """The report, and the planned model's run, which must agree with the original's."""
    output = path.with_name("planned.tflite")
    result = plan(path, "-o", output, *flags)
    before, after = tflm.run(path.read_bytes(), 4), tflm.run(output.read_bytes(), 4)
    assert before is not None
    assert after.outputs == before.outputs
    assert before.head_bytes == result["with_scratch"]["greedy_bytes"]
    assert after.head_bytes == min(before.head_bytes, result["with_scratch"]["arena_bytes"])
    return result, after


def offline_plans(model):
    entries = [entry for entry in model.metadata if entry.name == b"OfflineMemoryAllocation"]
    return [model.buffers[entry.buffer].data.view("<i4").tolist() for entry in entries]


def test_lifetimes_follow_the_rules(path):
    graph = new_model()
    early, late = graph.input([4]), graph.input([4])
    weights, state = graph.tensor([4], data=1), graph.tensor([5], isVariable=True)
    first = graph.op("ADD", [early, weights], graph.tensor([4]))
    second = graph.op("ADD", [first, state, -1, graph.tensor([0])], graph.tensor([4]))
    graph.output(first, graph.op("ADD", [second, late], graph.tensor([4])))
    graph.op("NEG", [second], graph.tensor([4]))
    result = plan(graph.save(path))
    assert lifetimes(result) == {
        **{"t0": (0, 1), "t1": (0, 3)},
        **{"t4": (0, 4), "t6": (1, 4), "t7": (2, 4), "t8": (3, 4)},
    }
    assert result["variable_bytes"] == 32
    assert result["peak"]["operator"] == {"type": "ADD", "subgraph": 0, "index": 2}
    assert result["peak"]["buffers"] == ["t1", "t4", "t6", "t7"]


def test_types_shapes_and_quantization_reach_the_layout(path):
    graph = new_model()
    graph.input([2, 3], "int8", scale=[0.5, 0.25, 2], zero=[1, -2, 3], axis=1, name="image")
    graph.input([], "complex64")
    graph.input([7], "int4")
    graph.input([1], "string")
    result = plan(graph.save(path))
    image, scalar, narrow = tensors(result).values()
    assert (image["name"], image["dtype"], image["shape"]) == ("image", "int8", [2, 3])
    assert image["quantization"] == {"scales": [0.5, 0.25, 2], "zero_points": [1, -2, 3], "axis": 1}
    assert (scalar["shape"], scalar["bytes"], narrow["bytes"]) == ([], 8, 7)
    assert 'no size is known before a run for tensor "t3"' in result["warnings"][0]


def test_tflite_micro_needs_exactly_the_planned_size(path):
    result, run = planned_and_run(greedy_trap().save(path))
    assert (result["greedy_bytes"], result["arena_bytes"], run.head_bytes) == (880, 640, 640)
    assert "activations only" in run_plan(path).stdout


@pytest.mark.parametrize("flags", [(), ("--in-place",)])
def test_control_flow_and_state_survive_planning(path, flags):
    result, _ = planned_and_run(control_flow().save(path), *flags)
    assert result["output"]["plan_written"]
    live = lifetimes(result)
    assert {name.split(".")[0] for name in live if "." in name} == {"s2", "s3", "s4", "s5"}
    for name, (lower, upper) in live.items():
        assert live["t0"][0] <= lower < upper <= live["t0"][1], name


UNARY = "ABS NEG EXP LOG SQRT RSQRT SQUARE SIN COS FLOOR CEIL ROUND RELU RELU6 ELU LOGISTIC TANH"
BINARY = "ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE PRELU"


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "float32") for name in [*UNARY.split(), *BINARY.split(), "HARD_SWISH", "LEAKY_RELU"]]
    + [
        (name, "int8") for name in [*BINARY.split(), "QUANTIZE", "RELU", "HARD_SWISH", "LEAKY_RELU"]
    ],
)
def test_each_elementwise_kernel_is_right_in_place(path, name, dtype):
    graph = new_model()
    scale = {"scale": 0.05} if dtype == "int8" else {}
    shape = [1, 4, 4, 8]
    inputs = [graph.input(shape, dtype, **scale)]
    if name in BINARY.split():
        inputs.append(graph.tensor([8], dtype, data=range(1, 9), **scale))
    options = {"options": "LeakyReluOptions", "alpha": 0.2} if name == "LEAKY_RELU" else {}
    graph.output(graph.op(name, inputs, graph.tensor(shape, dtype, **scale), **options))
    result, _ = planned_and_run(graph.save(path), "--in-place")
    assert 2 * result["arena_bytes"] == result["greedy_bytes"]


def test_reshapes_share_one_buffer(path):
    graph = new_model()
    last = graph.op("SQUEEZE", [graph.input([1, 32])], graph.tensor([32]), "SqueezeOptions")
    last = graph.op(
        "EXPAND_DIMS", [last, graph.tensor([1], "int32", data=1)], graph.tensor([32, 1])
    )
    shape = graph.tensor([2], "int32", data=[4, 8])
    graph.output(graph.op("RESHAPE", [last, shape], graph.tensor([4, 8])))
    result, run = planned_and_run(graph.save(path), "--in-place")
    assert (len(result["buffers"]), run.head_bytes) == (1, 128)


def test_in_place_spares_what_is_still_needed(path):
    graph = new_model()
    x, row = graph.input([4, 16]), graph.input([16])
    kept = graph.op("NEG", [x], graph.tensor([4, 16]))  # x is read again.
    total = graph.op("ADD", [row, x], graph.tensor([4, 16]))  # Not the broadcast operand.
    product = graph.op("MUL", [kept, total], graph.tensor([4, 16]))  # Not the model's output.
    graph.output(kept, product)
    result, _ = planned_and_run(graph.save(path), "--in-place")
    groups = [[tensor["id"] for tensor in buffer["tensors"]] for buffer in result["buffers"]]
    assert groups == [["t0", "t3", "t4"], ["t1"], ["t2"]]


def test_scratch_buffers_are_foreseen(path):
    graph = new_model()
    scale = {"scale": 0.1}
    inputs = [
        graph.tensor([4], "int32", data=[1, 8, 8, 2]),
        graph.tensor([2, 2, 2, 2], "int8", data=3, **scale),
        graph.input([1, 4, 4, 2], "int8", **scale),
    ]
    grown = graph.tensor([1, 8, 8, 2], "int8", **scale)
    graph.op("TRANSPOSE_CONV", inputs, grown, "TransposeConvOptions", strideW=2, strideH=2)
    graph.output(grown)
    result, _ = planned_and_run(graph.save(path))
    assert result["with_scratch"]["arena_bytes"] == result["arena_bytes"] + 4 * 128


@pytest.mark.parametrize("name", ["MEAN", "SUM"])
@pytest.mark.parametrize(("dtype", "scratch"), [("int8", 4 * 40 + 32), ("float32", 32)])
def test_the_scratch_of_reductions_is_foreseen(path, name, dtype, scratch):
    graph = new_model()
    scale = {"scale": 0.1} if dtype == "int8" else {}
    inputs = [graph.input([1, 2, 40], dtype, **scale), graph.tensor([1], "int32", data=1)]
    graph.output(graph.op(name, inputs, graph.tensor([1, 40], dtype, **scale), "ReducerOptions"))
    result, _ = planned_and_run(graph.save(path))
    assert result["with_scratch"]["arena_bytes"] == result["arena_bytes"] + scratch


def test_a_model_that_gains_nothing_is_copied_unchanged(path, tmp_path):
    graph = new_model()
    graph.output(resize(graph, graph.input([8]), 16))
    done = run_plan(graph.save(path), "-o", tmp_path / "out.tflite")
    assert "unchanged: the plan gains nothing" in done.stdout
    assert (tmp_path / "out.tflite").read_bytes() == path.read_bytes()


def test_writing_keeps_everything_else(path):
    graph = greedy_trap()
    model = graph.model
    graph.tensor([3], isVariable=True)
    model.description = "a description"
    model.signatureDefs = [table("SignatureDef", signatureKey="serve")]
    model.buffers += [table("Buffer", data=[1, 2, 3]), table("Buffer", offset=4096, size=7)]
    model.metadata = [table("Metadata", name="licence", buffer=len(model.buffers) - 2)]
    model.metadataBuffer = [len(model.buffers) - 2]
    vars(graph.stored.operators[0]).update(largeCustomOptionsOffset=4103, largeCustomOptionsSize=7)
    archive = io.BytesIO(pack(model).ljust(4096, b"\0") + b"weightsoptions")
    with zipfile.ZipFile(archive, "a") as attached:
        attached.writestr("labels.txt", "cat")
    path.write_bytes(archive.getvalue())

    result = plan(path, "-o", path)
    data = path.read_bytes()
    written = parse(data)
    offsets = {name: tensor["offset"] for name, tensor in tensors(result).items()}
    count = len(graph.stored.tensors)
    assert offline_plans(written) == [
        [0, 1, count, *(offsets.get(f"t{i}", -1) for i in range(count))]
    ]
    assert zipfile.ZipFile(path).read("labels.txt") == b"cat"
    external, op = written.buffers[-2], written.subgraphs[0].operators[0]
    assert data[external.offset :][:7] == b"weights"
    assert data[op.largeCustomOptionsOffset :][:7] == b"options"
    assert external.offset % 64 == 0

    external.offset, op.largeCustomOptionsOffset = 4096, 4103
    del written.buffers[-1], written.metadata[-1]
    assert pack(written) == pack(parse(archive.getvalue()))


def with_offline_plan(graph, offsets):
    every = [offsets.get(index, -1) for index in range(len(graph.stored.tensors))]
    words = struct.pack(f"<{3 + len(every)}i", 0, 1, len(every), *every)
    graph.model.metadata = [
        table("Metadata", name="OfflineMemoryAllocation", buffer=len(graph.model.buffers))
    ]
    graph.model.buffers.append(table("Buffer", data=list(words)))
    return graph


def test_a_worse_plan_is_replaced_and_one_that_overlaps_is_kept(path):
    ids = [int(name[1:]) for name in lifetimes(plan(greedy_trap().save(path)))]
    with_offline_plan(greedy_trap(), {index: 400 * index for index in ids}).save(path)
    assert plan(path, "-o", path)["output"]["plan_written"]
    assert len(offline_plans(parse(path.read_bytes()))) == 1
    assert plan(path)["embedded_bytes"] == 640

    original = with_offline_plan(greedy_trap(), dict.fromkeys(ids, 1024)).save(path).read_bytes()
    assert "left alone" in plan(path, "-o", path)["warnings"][0]
    assert path.read_bytes() == original


def test_a_tensor_that_is_read_before_it_is_made_is_named(path):
    graph = new_model()
    early = graph.tensor([4], name="too early")
    graph.op("NEG", [early], graph.tensor([4]))
    graph.op("ABS", [graph.input([4])], early)
    assert 'tensor "t0" ("too early") has an invalid lifetime' in refusal(graph.save(path))


def test_malformed_models_are_refused_with_the_cause(path):
    graph = new_model()
    graph.op("NEG", [9], graph.tensor([4]))
    assert "uses tensor 9, but has only 1" in refusal(graph.save(path))

    graph = new_model()
    graph.input([1 << 30] * 3)
    assert '"t0" is larger than' in refusal(graph.save(path))

    graph = new_model()
    graph.op("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=0)
    assert "subgraph 0 calls itself" in refusal(graph.save(path))

    graph = new_model()
    for callee in range(1, 30):
        graph.op("IF", [], [], "IfOptions", thenSubgraphIndex=callee, elseSubgraphIndex=callee)
        graph = Graph(graph.model)
    assert "more than 1000000 operators" in refusal(graph.save(path))

    whole = pack(greedy_trap().model)
    for length in (5, 20, len(whole) // 2, len(whole) - 8):
        path.write_bytes(whole[:length])
        assert ".tflite" in refusal(path).split(": ", 2)[2]
