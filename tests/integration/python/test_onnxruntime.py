import os

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import tensorheap as th
from tensorheap.onnxruntime import Session


@pytest.fixture
def model_file(tmp_path):
    """Negates an image of any batch size, and also lists where it is not zero."""
    image = ["batch", 2, 5, 3]
    graph = helper.make_graph(
        [
            helper.make_node("BitwiseNot", ["x"], ["y"]),
            helper.make_node("NonZero", ["x"], ["where"]),
        ],
        "negative",
        [helper.make_tensor_value_info("x", onnx.TensorProto.UINT8, image)],
        [
            helper.make_tensor_value_info("y", onnx.TensorProto.UINT8, image),
            helper.make_tensor_value_info("where", onnx.TensorProto.INT64, [4, None]),
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("name", ["squeezenet_fp16", "fastestdet", "ultraface_rfb_320"])
def test_outputs_are_bit_identical_and_read_in_place_elsewhere(
    client, corpus, read_elsewhere, name
):
    session = onnxruntime.InferenceSession(corpus / "models" / f"{name}.onnx")
    model = Session(session)
    inputs, outputs = model.allocate_inputs(client), model.allocate_outputs(client)
    for buffer in inputs.values():
        with buffer.write() as array:
            array[:] = np.random.default_rng(1).random(array.shape)
    assert model.run(inputs, outputs) == {}
    plain = session.run(list(outputs), {name: b.map().copy() for name, b in inputs.items()})
    for buffer, expected in zip(outputs.values(), plain, strict=True):
        assert expected.any()
        assert read_elsewhere(buffer) == (os.fstat(buffer.fileno()).st_ino, expected.tobytes())


def test_the_runtime_holds_the_frames_own_pages_throughout(client, model_file, inode_behind):
    session = onnxruntime.InferenceSession(model_file)
    seen = []

    def run_and_look(binding):
        type(session).run_with_iobinding(session, binding)
        seen.append(inode_behind(binding.get_outputs()[-1].data_ptr()))

    session.run_with_iobinding = run_and_look
    model = Session(session, dims={"batch": 1})
    camera, frames = client.publish("in", th.Image("RGB", 5, 2)), client.subscribe("in")
    results, reader = client.publish("out", model.output_layout("y")), client.subscribe("out")
    for value in range(1, 10):
        with camera.acquire() as frame, frame.write() as pixels:
            pixels[:] = 0
            pixels[1, 4, 2] = value
            frame.send()
        with frames.receive() as frame, results.acquire() as result:
            others = model.run(frame, {"y": result})
            result.send()
        assert others["where"].T.tolist() == [[0, 1, 4, 2]]
        with reader.receive() as frame, frame.read() as array:
            assert array.ravel().tolist() == [255] * 29 + [255 - value]
            assert seen.pop() == os.fstat(frame.fileno()).st_ino


def test_arguments_that_would_need_a_copy_or_do_not_fit_are_refused(client, model_file):
    session = onnxruntime.InferenceSession(model_file)
    model = Session(session)
    good = client.allocate(th.Tensor((2, 2, 5, 3)))
    padded = client.allocate(th.Image("RGB", 5, 2), needs=th.Needs(stride_alignment=64))
    with good.read() as frozen:
        pass
    for call, error, message in [
        (lambda: model.run(padded), th.LayoutMismatch, "packed_rows"),
        (lambda: model.run(client.allocate(th.Image("NV12", 2, 2))), th.LayoutMismatch, "planar"),
        (lambda: model.run(np.zeros((1, 2, 5, 3))), th.LayoutMismatch, "given float64"),
        (lambda: model.run(client.allocate(30)), th.LayoutMismatch, r"uint8\[batch,2,5,3\]"),
        (lambda: model.run({"z": good}), th.NotFound, "no input 'z'. It has: 'x'"),
        (lambda: model.run({}), th.InvalidArgument, "also needs the input 'x'"),
        (lambda: model.run(good, good), th.InvalidArgument, "say which output"),
        (lambda: model.run(good, {"y": frozen}), th.ReadOnly, "output 'y'"),
        (lambda: model.input_layout(), th.InvalidArgument, "open dimensions"),
        (lambda: Session(session, dims={"n": 1}), th.InvalidArgument, "batch"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert model.run(good)["y"].shape == (2, 2, 5, 3)


def test_onnxruntime_example(example, corpus):
    path = corpus / "models" / "mnist.onnx"
    session = onnxruntime.InferenceSession(path)
    (scores,) = session.run(None, {"Input3": np.zeros((1, 1, 28, 28), np.float32)})
    assert example("with_onnxruntime", path) == [
        f"Plus214_Output_0 (1, 10) peaks at {scores.argmax()}"
    ]
