"""The default model and its labels, from the Hugging Face hub into the user's cache."""

import json
import os
import sys
from pathlib import Path

import numpy
import onnx
import safetensors.numpy
from examples.demo import CACHE, DemoError
from onnx import helper, numpy_helper

WEIGHTS = "timm/resnet18.a1_in1k"
# The weights come without the names of their classes. This model has the same ones.
LABELS = "microsoft/resnet-50"


def default_model() -> Path:
    path = CACHE / "resnet18.a1_in1k.onnx"
    if not path.exists():
        weights = safetensors.numpy.load_file(_download(WEIGHTS, "model.safetensors"))
        _save(path, _ResNet(weights).model().SerializeToString())
    return path


def imagenet_labels() -> Path:
    path = CACHE / "imagenet-labels.txt"
    if not path.exists():
        names = json.loads(_download(LABELS, "config.json").read_text())["id2label"]
        _save(path, "".join(f"{names[str(index)]}\n" for index in range(len(names))).encode())
    return path


def _download(repository: str, name: str) -> Path:
    import huggingface_hub  # Slow to import, and needed only once.

    print(f"demo: fetching {name} of {repository}", file=sys.stderr)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name, cache_dir=CACHE / "hub"))
    except OSError as error:
        raise DemoError(
            f"cannot fetch {name} of {repository} from the Hugging Face hub. Without a network, "
            f"pass --model and --labels. ({error})"
        ) from None


def _save(path: Path, content: bytes) -> None:
    partial = path.with_suffix(f".{os.getpid()}.partial")
    partial.write_bytes(content)
    partial.replace(path)


class _ResNet:
    """Builds ResNet-18's graph around timm's weights, so that nobody needs PyTorch to export it."""

    def __init__(self, weights: dict[str, numpy.typing.NDArray[numpy.float32]]) -> None:
        self._weights = weights
        self._nodes: list[onnx.NodeProto] = []

    def model(self) -> onnx.ModelProto:
        x = self._node("Relu", self._convolve("image", "conv1", "bn1", stride=2))
        x = self._node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for layer in range(1, 5):
            x = self._block(x, f"layer{layer}.0", stride=1 if layer == 1 else 2)
            x = self._block(x, f"layer{layer}.1", stride=1)
        x = self._node("Flatten", self._node("GlobalAveragePool", x))
        self._nodes.append(
            helper.make_node("Gemm", [x, "fc.weight", "fc.bias"], ["logits"], transB=1)
        )

        used = {name for node in self._nodes for name in node.input}
        graph = helper.make_graph(
            self._nodes,
            WEIGHTS,
            [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 224, 224])],
            [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, [1, 1000])],
            [numpy_helper.from_array(w, name) for name, w in self._weights.items() if name in used],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def _block(self, x: str, name: str, stride: int) -> str:
        y = self._node("Relu", self._convolve(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = self._convolve(y, f"{name}.conv2", f"{name}.bn2", stride=1)
        if stride > 1:
            x = self._convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self._node("Relu", self._node("Add", x, y))

    def _convolve(self, x: str, convolution: str, norm: str, stride: int) -> str:
        kernel = f"{convolution}.weight"
        padding = self._weights[kernel].shape[-1] // 2
        x = self._node("Conv", x, kernel, strides=[stride] * 2, pads=[padding] * 4)
        statistics = [
            f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")
        ]
        return self._node("BatchNormalization", x, *statistics)

    def _node(self, operator: str, *inputs: str, **attributes: list[int]) -> str:
        output = f"{operator}{len(self._nodes)}"
        node = helper.make_node(operator, inputs, [output])
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        self._nodes.append(node)
        return output
