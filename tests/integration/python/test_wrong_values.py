"""What could pass for the right value and is not: each gives the right one, or is refused."""

import multiprocessing
import pickle
import resource
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import tensorheap as th
from tensorheap.onnxruntime import Session

FLOAT8 = [f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]


@pytest.mark.full
def test_lazily_conjugated_and_negated_tensors(client):
    import torch

    conjugated = torch.tensor([1 + 2j]).conj()
    assert client.from_dlpack(conjugated).map().tolist() == [1 - 2j]
    assert client.from_dlpack(conjugated.imag).map().tolist() == [-2]
    subscriber, publisher = client.subscribe("s"), client.publish("s", th.Tensor(1, "complex64"))
    publisher.send(conjugated)
    assert np.asarray(subscriber.receive()).tolist() == [1 - 2j]


@pytest.mark.full
@pytest.mark.parametrize("name", FLOAT8)
def test_8_bit_floats_go_to_pytorch_and_back(client, name):
    import torch

    tensor = torch.tensor([0.5, 2.0]).to(getattr(torch, name))
    buffer = client.from_dlpack(tensor)
    assert buffer.layout == th.Tensor(2, tensor.dtype)
    assert buffer.map().astype(float).tolist() == [0.5, 2]
    assert torch.from_dlpack(buffer).float().tolist() == [0.5, 2]


@pytest.mark.parametrize("name", [*FLOAT8, "bfloat16", "float16"])
def test_dump_gives_every_value_of_a_small_float(daemon, client, tmp_path, name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    values = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    buffer = client.from_dlpack(values)
    assert buffer.map().dtype == dtype
    daemon.run("dump", buffer.id, "-o", tmp_path / "x.npy")
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), values.astype("float32"))


def model(nodes, shape, outputs="y", **constants):
    def values(names):
        return [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, shape) for n in names]

    stored = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "g", values("x"), values(outputs), stored)
    made = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return Session(onnxruntime.InferenceSession(made.SerializeToString()))


@pytest.mark.parametrize("way", ["the same", "mapped twice", "an array of it"])
def test_one_buffer_as_a_models_input_and_output(client, way):
    values, rotation = np.arange(64, dtype="f4")[None], np.roll(np.eye(64, dtype="f4"), 1, 1)
    session = model([helper.make_node("MatMul", ["x", "w"], ["y"])], [1, 64], w=rotation)
    state = client.from_dlpack(values)
    with th.connect() as other:
        given = {"the same": state, "mapped twice": other.open(state.share())}.get(way)
        session.run(state.map() if given is None else given, state)
    assert np.array_equal(state.map(), np.roll(values, 1))


def test_one_buffer_as_two_outputs_is_refused(client):
    nodes = [helper.make_node("Relu", ["x"], ["y"]), helper.make_node("Neg", ["x"], ["z"])]
    both = client.allocate(th.Tensor(4, "float32"))
    with pytest.raises(th.InvalidArgument, match="'y' and 'z' were given one memory"):
        model(nodes, [4], "yz").run(np.ones(4, "f4"), {"y": both, "z": both})


def test_a_model_that_declares_no_rank(client):
    session = model([helper.make_node("Relu", ["x"], ["y"])], None)
    values = client.from_dlpack(np.array([[-1, 2, 3]], "f4"))
    fixed = client.allocate(th.Tensor((1, 3), "float32"))
    session.run(values, fixed)
    varying = client.publish("s", th.Tensor((th.UpTo(4), 3), "float32")).acquire()
    session.run(values, varying)
    assert fixed.map().tolist() == np.asarray(varying).tolist() == [[0, 2, 3]]


def test_numpy_asarray_gives_the_memory_itself(client):
    buffer = client.allocate(th.Tensor((2, 3), "int16"))
    np.asarray(buffer)[1] = 7
    np.array(buffer)[0] = 9
    assert np.asarray(buffer, "float32").tolist() == buffer.map().tolist() == [[0] * 3, [7] * 3]
    subscriber, publisher = client.subscribe("s", hold=1), client.publish("s", buffer.layout)
    publisher.send(buffer)
    array = np.asarray(subscriber.receive())
    assert array.sum() == 21 and not array.flags.writeable and subscriber.at_hold_limit
    with pytest.raises(TypeError, match="several arrays"):
        np.asarray(client.allocate(th.Image("NV12", 4, 4)))


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        *(("<f4", "float32"), ("f2", "float16"), ("double", "float64"), ("|u1", "uint8")),
        *(("?", "bool"), ("B", "uint8"), ("b", "int8"), (float, "float64")),
        *(("FLOAT32", "float32"), ("torch.bfloat16", "bfloat16")),
    ],
)
def test_spellings_of_a_type(client, spelling, name):
    assert client.allocate(th.Tensor(2, spelling)).layout.dtype == name


def test_a_big_endian_or_masked_array_is_refused_by_name(client):
    publisher = client.publish("s", th.Tensor(2, "float32"))
    masked = np.ma.masked_array(np.ones(2, "f4"), [True, False])
    for array, cause in (np.ones(2, ">f4"), "byte order"), (masked, "mask"):
        for give in client.from_dlpack, publisher.send:
            with pytest.raises(th.LayoutMismatch, match=cause):
                give(array)
    with pytest.raises(th.UnknownFormat, match="byte order"):
        client.allocate(th.Tensor(2, ">f4"))


def test_a_detector_that_finds_nothing(client):
    nothing = np.zeros((0, 6), "float32")
    assert pickle.loads(pickle.dumps(client.from_dlpack(nothing))).map().shape == (0, 6)
    subscriber, publisher = client.subscribe("s"), client.publish("s", th.Tensor((0, 6), "f4"))
    publisher.send(nothing)
    assert np.asarray(subscriber.receive()).shape == (0, 6)


def make_numbered(number):
    global worker_client
    worker_client = globals().get("worker_client") or th.connect()
    return worker_client.from_dlpack(np.array([number]))


def keep_many_results():
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        results = pool.map_async(make_numbered, range(300), chunksize=1).get(60)
    assert all(isinstance(each, th.Buffer) for each in results)
    with pytest.raises(th.OutOfFds):
        for buffer in results:
            buffer.map()
    for number, buffer in enumerate(results):
        with buffer:
            assert np.asarray(buffer).tolist() == [number]


def test_a_pool_with_more_results_than_descriptors_gives_them_all(daemon):
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert daemon.buffers() == []


if __name__ == "__main__":
    keep_many_results()
