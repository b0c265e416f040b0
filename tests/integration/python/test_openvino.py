import os

import numpy as np
import pytest
from support.models import save_model

import tensorheap as th

pytestmark = pytest.mark.full

GRAPH = """both (float[batch, 4] x) => (float[batch, 4] y, int64[2, found] where) {
    y = Neg(x)
    where = NonZero(x)
}"""


@pytest.fixture
def request_for():
    openvino = pytest.importorskip("openvino")
    from tensorheap.openvino import Request

    def make(path, **options):
        settings = {"INFERENCE_PRECISION_HINT": "f32"}
        return Request(openvino.Core().compile_model(path, "CPU", settings), **options)

    return make


def test_it_reads_received_frames_and_writes_sent_ones_in_place(
    client, tmp_path, request_for, inode_behind
):
    sizes = {"x:0": th.UpTo(8), "y:0": th.UpTo(8)}
    model = request_for(save_model(tmp_path / "model.onnx", GRAPH), dims=sizes)
    camera, frames = client.publish("in", model.input_layout()), client.subscribe("in")
    results, reader = client.publish("out", th.Tensor((3, 4), "float32")), client.subscribe("out")
    for value in range(1, 10):
        array = np.zeros((3, 4), np.float32)
        array[2, 1] = value
        camera.send(array)
        with frames.receive() as frame, results.acquire() as result:
            assert model.run(frame, {"y": result})["where"].tolist() == [[2], [1]]
            for name, memory in (("x", frame), ("y", result)):
                address = model._request.get_tensor(name).data.ctypes.data
                assert inode_behind(address) == os.fstat(memory.fileno()).st_ino
            result.send()
        with reader.receive() as frame, frame.read() as negated:
            np.testing.assert_array_equal(negated, -array)


def test_a_real_model_gives_what_it_gives_on_private_memory(client, corpus, request_for):
    model = request_for(corpus / "models" / "fastestdet.onnx")
    inputs, outputs = model.allocate_inputs(client), model.allocate_outputs(client)
    for buffer in inputs.values():
        with buffer.write() as array:
            array[:] = np.random.default_rng(1).random(array.shape)
    assert model.run(inputs, outputs) == {}
    plain = model.model({name: buffer.map().copy() for name, buffer in inputs.items()})
    for name, buffer in outputs.items():
        assert plain[name].any()
        np.testing.assert_array_equal(buffer.map(), plain[name])


def test_what_does_not_fit_is_named(client, tmp_path, request_for):
    path = save_model(tmp_path / "model.onnx", GRAPH)
    with pytest.raises(th.InvalidArgument, match=r"no open dimension.*x:0"):
        request_for(path, dims={"batch": 1})
    with pytest.raises(th.LayoutMismatch, match="int32"):
        request_for(path).run(client.allocate(th.Tensor((1, 4), "int32")))
