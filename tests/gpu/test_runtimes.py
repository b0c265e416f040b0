"""PyTorch and ONNX Runtime, which need a real GPU."""

import pytest
import torch

import tensorheap as th

LAYOUT = th.Tensor((3, 1080, 1920), "float32")


def test_a_tensor_goes_from_one_pytorch_to_another_with_its_kernels_finished(client, python):
    subscriber = client.subscribe("s", policy="lossless")
    python("""
        import torch
        publisher = client.publish("s", th.Tensor((3, 1080, 1920), "float32"), heap="cuda:0")
        for value in range(20):
            frame = publisher.acquire()
            with torch.cuda.stream(torch.cuda.Stream()):
                tensor = torch.from_dlpack(frame).zero_()
                for _ in range(100):
                    tensor += value
            frame.send()
        input()
    """)
    for value in range(20):
        with subscriber.receive(timeout=120) as frame:
            tensor = torch.from_dlpack(frame)
            assert tensor.is_cuda and tensor.unique().tolist() == [100 * value]
            del tensor


def test_onnx_runtime_reads_and_writes_in_place(client, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnx")
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("onnxruntime-gpu is not installed")
    from support.models import save_model

    from tensorheap.onnxruntime import Session

    graph = "negate (float[3, 1080, 1920] x) => (float[3, 1080, 1920] y) { y = Neg(x) }"
    path = save_model(tmp_path / "model.onnx", graph)
    model = Session(onnxruntime.InferenceSession(path, providers=["CUDAExecutionProvider"]))
    x, y = (client.allocate(LAYOUT, heap="cuda:0") for _ in "xy")
    torch.from_dlpack(x).fill_(2)
    torch.cuda.synchronize()
    model.run(x, {"y": y})
    assert torch.from_dlpack(y).unique().tolist() == [-2]
