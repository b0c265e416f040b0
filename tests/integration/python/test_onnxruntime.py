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


def images(count):
    return np.random.default_rng(count).integers(0, 2, (count, 2, 5, 3), np.uint8)


def received(client, name, layout, arrays):
    publisher, subscriber = client.publish(name, layout), client.subscribe(name, hold=4)
    for array in arrays:
        publisher.send(array)
    return subscriber.receive_batch(4)


def test_records_bind_by_name_and_outputs_take_their_sizes(client, model_file, inode_behind):
    session, seen = onnxruntime.InferenceSession(model_file), []

    def run_and_look(binding):
        type(session).run_with_iobinding(session, binding)
        seen.append(inode_behind(binding.get_outputs()[-1].data_ptr()))

    session.run_with_iobinding = run_and_look
    model = Session(session, dims={"batch": th.UpTo(3)})
    assert model.input_record() == th.Record(x=th.Tensor((th.UpTo(3), 2, 5, 3)))
    outputs = th.Record(y=model.output_layout("y"), where=th.Tensor((4, th.UpTo(90)), "int64"))
    results, reader = client.publish("out", outputs), client.subscribe("out")
    batches = [images(2), images(3), np.zeros((1, 2, 5, 3), np.uint8)]
    inputs = th.Record(model.input_record(), label=1)
    frames = received(client, "in", inputs, [{"x": x, "label": b"?"} for x in batches])
    for frame, x in zip(frames, batches, strict=True):
        with results.acquire() as result:
            assert model.run(frame, result) == {}
            result.send()
        with reader.receive() as result, result.read() as fields:
            assert np.array_equal(fields["y"], ~x)
            assert np.array_equal(fields["where"], np.nonzero(x))
            assert seen.pop() == os.fstat(result.fileno()).st_ino, "a size known before the run"


@pytest.mark.parametrize("dims", [{}, {"batch": 1}, {"batch": 3}, {"batch": 4}], ids=str)
def test_a_list_of_frames_is_a_batch(client, model_file, dims):
    model, x = Session(onnxruntime.InferenceSession(model_file), dims=dims), images(3)
    frames = received(client, "in", th.Image("RGB", 5, 2), x)
    results = client.publish("out", th.Tensor((th.UpTo(8), 2, 5, 3)), hold=4)
    whole, *each = (results.acquire() for _ in range(4))
    assert np.array_equal(model.run(frames)["y"], ~x)
    assert list(model.run({"x": frames}, {"y": whole})) == ["where"]
    assert np.array_equal(np.from_dlpack(whole), ~x)
    assert list(model.run(frames, {"y": each})) == ["where"]
    assert np.array_equal(np.concatenate(list(map(np.from_dlpack, each))), ~x)


def test_records_and_batches_that_do_not_fit_are_refused(client, model_file):
    session = onnxruntime.InferenceSession(model_file)
    model, one = Session(session), np.ones((2, 5, 3), np.uint8)
    small = client.publish("small", th.Tensor((4, th.UpTo(3)), "int64")).acquire()
    for call, error, message in [
        (lambda: model.run(client.allocate(th.Record(z=30))), th.InvalidArgument, "input 'x'"),
        (lambda: model.run(one, client.allocate(th.Record(z=30))), th.NotFound, "no output 'z'"),
        (lambda: model.run(one, {"where": small}), th.TooLarge, "30: its bound is 3"),
        (lambda: model.run([]), th.InvalidArgument, "at least one item"),
        (lambda: model.run([one, one], {"y": [one]}), th.InvalidArgument, "same length"),
        (lambda: model.run([one, images(2)]), th.LayoutMismatch, "each item"),
        (lambda: model.run([one, one], {"where": [small] * 2}), th.LayoutMismatch, "row for each"),
        (lambda: Session(session, dims={"batch": 2}).run([one] * 3), th.TooLarge, "takes 2"),
        (lambda: model.run([[1]]), TypeError, "not list"),
    ]:
        with pytest.raises(error, match=message):
            call()
