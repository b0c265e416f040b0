import subprocess
from contextlib import ExitStack

import pytest
from integration.ort.programs import model_writer, program, reference_scores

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
    early = start("example_model_client", "left", "0.01")
    server = start("example_model_server", model, "left", "right")
    late = start("example_model_client", "right", "-0.02")
    check_scores(early, model, 0.01)
    check_scores(late, model, -0.02)
    assert server.wait() == 0


def test_a_client_that_sends_nonsense_and_leaves_costs_the_next_nothing(start, model):
    import tensorheap as th

    server = start("example_model_server", model, "left")
    with th.connect() as client:
        replies = client.subscribe("left/replies")
        calls = client.publish("left/calls", 65536)
        calls.wait_for_subscribers(timeout=60)
        for used, complaint in [(10, b"not a serialised request"), (0, b"is not bound")]:
            calls.acquire().send(used=used)
            with replies.receive(timeout=60) as reply, reply.read() as text:
                assert complaint in bytes(text[: reply.used])
    check_scores(start("example_model_client", "left", "1"), model, 1)
    assert server.wait() == 0


def test_a_client_hears_why_its_request_does_not_suit_the_model(start, tmp_path):
    graph = "other (float[2] x) => (float[2] y) { y = Neg(x) }"
    start("example_model_server", model_writer().write(tmp_path / "other.onnx", graph), "left")
    _, errors = start("example_model_client", "left", "1").communicate()
    assert 'the model has no input "image"' in errors
