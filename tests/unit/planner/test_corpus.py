"""Real models and published packing problems, against their reference figures."""

import csv

import pytest
from bench.planner import tflm
from unit.planner.planning import lifetimes, plan, tensors


def rows(path, **options):
    with path.open() as file:
        return list(csv.DictReader(file, **options))


@pytest.mark.full
def test_every_problem_reaches_the_best_known_size(corpus):
    expected = rows(corpus / "expected.tsv", delimiter="\t")
    assert len(expected) > 30
    for row in expected:
        result = plan(corpus / row["file"])
        assert result["lower_bound"] == int(row["lower_bound"]), row
        assert row["tflm_greedy"] in ("NA", str(result["greedy_bytes"])), row
        assert result["arena_bytes"] <= int(row["best_known"]), row


def test_the_hard_problems_fit_their_capacity(corpus):
    paths = list(corpus.glob("minimalloc/*.1048576.csv"))
    assert paths
    for path in paths:
        assert plan(path, "--capacity", 1048576)["arena_bytes"] <= 1048576


def test_lifetimes_from_the_models_agree_with_their_files(corpus):
    paths = list(corpus.glob("lifetimes/*.csv"))
    assert paths
    for path in paths:
        result = plan(corpus / "models" / f"{path.stem}.tflite")
        columns = ("id", "lower", "upper", "size")
        assert [{key: str(buffer[key]) for key in columns} for buffer in result["buffers"]] == rows(
            path
        )
        # Two have placeholders for shapes.
        placeholders = path.stem in ("ultraface_rfb_320", "automl_video_traffic")
        assert (result["optimal"], result["incomplete"]) == (not placeholders, placeholders), path


def test_every_onnx_model_is_sized_in_full(corpus):
    for path in corpus.glob("models/*.onnx"):
        dims = ["--dim", "batch=1,sequence=512"] if "silero" in path.name else []
        result = plan(path, *dims)
        assert (result["warnings"], result["optimal"]) == ([], True), path.name
        assert len(lifetimes(result)) > 10
    assert tensors(plan(corpus / "models/ultraface_rfb_320.onnx"))["boxes"]["shape"] == [1, 4420, 4]


@pytest.mark.parametrize("name", ["ultraface_rfb_320", "automl_video_traffic"])
def test_placeholder_shapes_get_a_warning(corpus, name):
    assert "placeholder shape" in plan(corpus / "models" / f"{name}.tflite")["warnings"][0]


@pytest.mark.parametrize("name", ["kwt1_vela", "person_detect_vela"])
def test_an_npu_compilers_plan_is_left_alone(corpus, tmp_path, name):
    path = corpus / "models" / f"{name}.tflite"
    result = plan(path, "-o", tmp_path / "out.tflite", "--in-place")
    assert result["embedded_bytes"] < result["lower_bound"]
    assert "left alone" in result["warnings"][0]
    assert (tmp_path / "out.tflite").read_bytes() == path.read_bytes()


@pytest.mark.full
def test_tflite_micro_gives_the_same_outputs_and_never_needs_more(corpus, tmp_path):
    supported = 0
    for path in corpus.glob("models/*.tflite"):
        if (before := tflm.run(path.read_bytes())) is None:
            continue
        supported += 1
        for flags in ((), ("--in-place",)):
            result = plan(path, "-o", tmp_path / "out.tflite", *flags)
            after = tflm.run((tmp_path / "out.tflite").read_bytes())
            assert after.outputs == before.outputs, path.name
            assert before.head_bytes == result["with_scratch"]["greedy_bytes"], path.name
            assert (after.head_bytes < before.head_bytes) == result["output"]["plan_written"]
            assert after.head_bytes <= before.head_bytes
    assert supported >= 14
