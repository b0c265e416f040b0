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
    buffer = client.allocate(th.Tensor(4))
    with buffer.read() as array:
        wrapped = importlib.import_module("tensorheap.litert")._wrap({"x": array})["x"]
        buffer.map()[:] = 7
        assert wrapped.read(4, np.uint8).tolist() == [7] * 4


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
