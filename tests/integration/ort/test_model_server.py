import signal
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
from integration.ort.programs import model_writer, program, reference_scores

import tensorheap as th

pytestmark = pytest.mark.full


@pytest.fixture
def model(tmp_path):
    return model_writer().write_classifier(tmp_path / "classifier.onnx")


@pytest.fixture
def start(daemon):
    with ExitStack() as stack:

        def start(name, *arguments):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = stack.enter_context(subprocess.Popen([program(name), *arguments], **pipes))
            stack.callback(process.kill)
            return process

        yield start


def check_scores(client, model, gain):
    printed, errors = client.communicate()
    assert client.returncode == 0, errors
    for line, gray in zip(printed.splitlines(), (0, 100, 200), strict=True):
        expected = reference_scores(model, gray, gain)
        assert [float(word) for word in line.split()] == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_one_server_gives_two_clients_their_own_answers(start, model):
    early = start("example_model_client", "classify", "0.01")
    start("example_model_server", model, "classify")
    late = start("example_model_client", "classify", "-0.02")
    check_scores(early, model, 0.01)
    check_scores(late, model, -0.02)


def test_a_second_server_takes_over_from_a_dead_one(start, model):
    first = start("example_model_server", model, "classify")
    check_scores(start("example_model_client", "classify", "1"), model, 1)
    first.send_signal(signal.SIGSTOP)
    waiting = start("example_model_client", "classify", "0.5")
    start("example_model_server", model, "classify")
    first.kill()
    check_scores(waiting, model, 0.5)


def test_a_client_that_sends_nonsense_costs_the_next_nothing(start, model):
    server = start("example_model_server", model, "classify")
    image = th.Image("RGB", 224, 224)
    with th.connect() as client:
        classify = client.caller("classify")
        for layout, complaint in [
            (10, "is not a record"),
            (th.Record(image=image), 'input "gain" is not bound'),
            (th.Record(image=image, gain=th.Tensor((1,), "int8")), "the types differ"),
        ]:
            with pytest.raises(th.RequestFailed, match=complaint):
                classify.call(client.allocate(layout), timeout=60)
    check_scores(start("example_model_client", "classify", "1"), model, 1)
    assert server.poll() is None


def test_a_client_hears_why_its_request_does_not_suit_the_model(start, tmp_path):
    graph = "other (float[2] x) => (float[2] y) { y = Neg(x) }"
    start("example_model_server", model_writer().write(tmp_path / "other.onnx", graph), "other")
    _, errors = start("example_model_client", "other", "1").communicate()
    assert 'the model has no input "image"' in errors


def test_a_reply_has_the_size_that_the_run_gave_it(start, tmp_path):
    graph = "where (float[n] x) => (int64[1, k] y) { y = NonZero(x) }"
    start("example_model_server", model_writer().write(tmp_path / "where.onnx", graph), "where")
    with th.connect() as client:
        where = client.caller("where")
        for values in [0, 1, 0, 1], [0, 0], [1] * 256:
            inputs = client.allocate(th.Record(x=th.Tensor((len(values),), "float32")))
            with inputs.write() as fields:
                fields["x"][:] = values
            with where.call(inputs, timeout=60) as reply, reply.read() as fields:
                assert fields["y"].tolist() == [np.flatnonzero(values).tolist()]
