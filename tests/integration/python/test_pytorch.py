import importlib
import os

import pytest

import tensorheap as th

pytestmark = pytest.mark.full


@pytest.fixture
def torch():
    return importlib.import_module("torch")


def test_tensors_of_every_dtype_go_in_by_one_copy_and_come_out_by_none(client, torch, inode_behind):
    for dtype in ("bool", "uint8", "int64", "float16", "bfloat16", "float32", "complex64"):
        original = torch.arange(6).reshape(2, 3).T.to(getattr(torch, dtype))
        buffer = client.from_dlpack(original)
        assert buffer.layout == th.Tensor((3, 2), original.dtype) == th.Tensor((3, 2), dtype)
        shared = torch.from_dlpack(buffer)
        assert shared.dtype == original.dtype and torch.equal(shared, original)
        assert inode_behind(shared.data_ptr()) == os.fstat(buffer.fileno()).st_ino


def test_a_module_gives_the_same_bits_on_frames_and_another_process_reads_them(
    client, torch, read_elsewhere
):
    torch.manual_seed(1)
    module, image = torch.nn.Conv2d(3, 4, 3), torch.rand(1, 3, 16, 16)
    publisher = client.publish("s", th.Tensor(image.shape, image.dtype))
    subscriber = client.subscribe("s")
    with publisher.acquire() as frame:
        torch.from_dlpack(frame).copy_(image)
        frame.send()
    result = client.from_dlpack(module(torch.from_dlpack(subscriber.receive())))
    expected = module(image).detach().numpy().tobytes()
    assert read_elsewhere(result) == (os.fstat(result.fileno()).st_ino, expected)


def test_a_tensor_keeps_its_frame_on_loan(client, torch):
    publisher, subscriber = client.publish("s", 8), client.subscribe("s", hold=1)
    for _ in range(2):
        publisher.acquire().send()
    with subscriber.receive() as frame:
        tensor = torch.from_dlpack(frame)
    with pytest.raises(th.HoldLimit):
        subscriber.receive()
    del tensor
    assert subscriber.receive().sequence == 1


def test_pytorch_example(example):
    assert example("with_pytorch") == ["[4.0, 4.0, 4.0]"]
