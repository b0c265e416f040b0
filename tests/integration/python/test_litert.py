import fcntl
import importlib
import os

import numpy as np
import pytest

import tensorheap as th

pytestmark = pytest.mark.full
MOBILENET = "mobilenet_v1_0.25_128_quant"


@pytest.fixture
def load(corpus):
    adapter = importlib.import_module("tensorheap.litert")

    def signature(name, key=None):
        path = corpus / "models" / f"{name}.tflite"
        return adapter.Signature(adapter.CompiledModel.from_file(str(path)), key)

    return signature


def run_without_adapter(compiled, array):
    inputs, outputs = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
    inputs[0].write(array)
    compiled.run_by_index(0, inputs, outputs)
    details = [output.get_tensor_details() for output in outputs]
    return {
        name: output.read(int(np.prod(d["shape"])), d["dtype"])
        for name, output, d in zip(
            compiled.get_signature_by_index(0)["outputs"], outputs, details, strict=True
        )
    }


@pytest.mark.parametrize("name", [MOBILENET, "face_detection_short_range"])
def test_outputs_are_bit_identical_and_read_in_place_elsewhere(client, load, read_elsewhere, name):
    model, plain = load(name), load(name).model
    publisher, subscriber = client.publish("s", model.input_layout()), client.subscribe("s")
    # New memory each time: the runtime must not keep the pointers of an earlier run.
    for seed in range(2):
        with publisher.acquire() as frame, frame.write() as array:
            array[:] = np.random.default_rng(seed).integers(0, 100 * (seed + 1), array.shape)
            expected = run_without_adapter(plain, array.copy())
            frame.send()
        outputs = model.allocate_outputs(client)
        received = subscriber.receive()
        assert model.run(received, outputs) == {}
        for key, buffer in outputs.items():
            assert expected[key].any()
            inode = os.fstat(buffer.fileno()).st_ino
            assert read_elsewhere(buffer) == (inode, expected[key].tobytes())
        returned = model.run(received)
        assert all(returned[key].tobytes() == expected[key].tobytes() for key in expected)


def test_the_runtime_reads_an_input_in_place(client, load):
    model = load(MOBILENET)
    buffer = client.allocate(model.input_layout())
    run = model.model.run_by_name

    def change_and_run(*arguments):
        buffer.map()[:] = 200
        run(*arguments)

    (black,) = model.run(buffer).values()
    model.model.run_by_name = change_and_run
    (changed,) = model.run(buffer).values()
    (bright,) = model.run(buffer).values()
    assert np.array_equal(changed, bright) and not np.array_equal(changed, black)


def test_a_resized_input_gives_new_layouts(client, load):
    compiled = load("mlperf_resnet8_int8").model
    compiled.resize_input_tensor(0, [3, 32, 32, 3])
    model = importlib.import_module("tensorheap.litert").Signature(compiled)
    images = np.random.default_rng(1).integers(-128, 128, (3, 32, 32, 3), np.int8)
    scores = client.allocate(model.output_layout())
    model.run(client.from_dlpack(images), scores)
    (expected,) = run_without_adapter(compiled, images).values()
    assert scores.map().shape == (3, 10) and scores.map().tobytes() == expected.tobytes()


def test_memory_that_would_be_copied_or_read_past_is_refused(client, load):
    model = load(MOBILENET)
    layout = model.input_layout()
    large = client.allocate(2 * layout.nbytes)
    with large.read(region=th.Region("odd", 16, layout)) as unaligned:
        assert unaligned.ctypes.data % 64 == 16
        with pytest.raises(th.LayoutMismatch, match="not aligned to 64"):
            model.run(unaligned)
    with open(os.memfd_create("exact", os.MFD_ALLOW_SEALING), "wb") as exact:
        exact.truncate(layout.nbytes)
        fcntl.fcntl(exact, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        with pytest.raises(th.LayoutMismatch, match="XNNPACK"):
            model.run(client.import_fd(exact, th.Image("RGB", 128, 128)))
    with pytest.raises(th.NotFound, match="no signature 'train'"):
        load(MOBILENET, "train")


def test_litert_example(example, load, corpus):
    black = np.zeros((1, 128, 128, 3), np.uint8)
    (scores,) = run_without_adapter(load(MOBILENET).model, black).values()
    lines = example("with_litert", corpus / "models" / f"{MOBILENET}.tflite")
    assert lines == [f"scores (1, 1001) peak at {scores.argmax()}"]


def resnet_scores(load, images):
    plain = load("mlperf_resnet8_int8").model
    return np.stack([run_without_adapter(plain, x[None])["Identity_int8"] for x in images])


def test_records_of_varying_sizes_resize_the_model_and_its_output(client, load):
    model = load("mlperf_resnet8_int8")
    inputs = th.Record(input_1_int8=th.Tensor((th.UpTo(4), 32, 32, 3), "int8"))
    outputs = th.Record(Identity_int8=th.Tensor((th.UpTo(4), 10), "int8"))
    publisher, subscriber = client.publish("in", inputs), client.subscribe("in")
    results = client.publish("out", outputs)
    for count in (3, 1, 4, 2):
        images = np.random.default_rng(count).integers(-128, 128, (count, 32, 32, 3), np.int8)
        publisher.send({"input_1_int8": images})
        with subscriber.receive() as frame, results.acquire() as result:
            assert model.run(frame, result) == {}
            with result.read() as fields:
                assert np.array_equal(fields["Identity_int8"], resnet_scores(load, images))
    assert model.output_record() == th.Record(Identity_int8=th.Tensor((1, 10), "int8"))
    with pytest.raises(th.LayoutMismatch, match=r"given int8\[1, 16, 32, 3\]"):
        model.run(client.allocate(th.Tensor((16, 32, 3), "int8")))


@pytest.mark.parametrize("rows", [1, 4])
def test_a_list_of_frames_is_a_batch(client, load, rows):
    compiled = load("mlperf_resnet8_int8").model
    compiled.resize_input_tensor(0, [rows, 32, 32, 3])
    model = importlib.import_module("tensorheap.litert").Signature(compiled)
    images = np.random.default_rng(1).integers(-128, 128, (3, 32, 32, 3), np.int8)
    publisher = client.publish("in", th.Tensor((32, 32, 3), "int8"))
    subscriber = client.subscribe("in", hold=3)
    for image in images:
        publisher.send(image)
    frames, expected = subscriber.receive_batch(3), resnet_scores(load, images)
    assert np.array_equal(model.run(frames)["Identity_int8"], expected)
    scores = [client.allocate(th.Tensor(10, "int8")) for _ in frames]
    assert model.run(frames, scores) == {}
    assert np.array_equal([each.map() for each in scores], expected)
