import os
import subprocess

import pytest
from integration.ort.programs import model_writer, program, reference_scores

pytestmark = pytest.mark.full

GRAPHS = {
    "square": "square (float[n] x) => (float[n] y) { y = Mul(x, x) }",
    "passthrough": "passthrough (float[2] x) => (float[2] x, float[2] c) <float[2] c = {7, 8}> {}",
    "pair": """pair (float[n] a, float[n] b) => (float[n] sum, float[1] top) {
        sum = Add(a, b)
        top = ReduceMax(sum)
    }""",
    "select": """select (float[n] x) => (float[k] y) <float zero = {0}> {
        positive = Greater(x, zero)
        y = Compress(x, positive)
    }""",
    "reverse": """reverse (float[4] x) => (float[4] y, float[4] z) <int64[4] order = {3, 2, 1, 0}> {
        y = Gather(x, order)
        z = Neg(x)
    }""",
    "gray": "gray (uint8[1, h, w, 1] x) => (uint8[1, h, w, 1] y) { y = Identity(x) }",
    "rows": """rows (float[b, n] x, float[b, 1] gain) => (float[b, n] y, float[b, 1] top) {
        y = Mul(x, gain)
        top = ReduceMax<axes = [1]>(y)
    }""",
    "three_rows": "three_rows (float[3, 2] x) => (float[3, 2] y) { y = Neg(x) }",
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    writer = model_writer()
    writer.write_classifier(folder / "classifier.onnx")
    for name, graph in GRAPHS.items():
        writer.write(folder / f"{name}.onnx", graph)
    return folder


def run_suite(suite, **variables):
    command = [program("onnxruntime_tests"), f"--gtest_filter={suite}.*"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0 and "[       OK ]" in done.stdout, done.stdout + done.stderr


def test_the_allocator_and_bindings(models):
    run_suite("Runtime", MODELS=str(models))


def test_records_varying_sizes_and_batches(models):
    run_suite("Frames", MODELS=str(models))


def test_a_generated_model_gives_the_same_bits(models):
    run_suite("AnyModel", MODELS=str(models), MODEL="classifier.onnx")


@pytest.mark.parametrize(
    "model", ["mnist", "fastestdet", "ultraface_rfb_320", "dtln_model_1", "squeezenet_fp16"]
)
def test_a_real_model_gives_the_same_bits(corpus, model):
    run_suite("AnyModel", MODELS=str(corpus / "models"), MODEL=f"{model}.onnx")


def test_python_reads_the_output_of_the_example(daemon, models):
    import tensorheap as th

    model = models / "classifier.onnx"
    done = subprocess.run([program("example_onnxruntime"), model], capture_output=True, text=True)
    assert "and 0 allocations leaked" in done.stderr
    with th.connect() as client, client.open(done.stdout.strip()).read() as scores:
        assert scores[0] == pytest.approx(reference_scores(model, gray=0, gain=0))
