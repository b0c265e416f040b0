"""Writes a small image classifier with random weights, for the examples.

python examples/onnxruntime/make_model.py model.onnx
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
CLASSIFIER = """
classifier (uint8[1, 224, 224, 3] image, float[1] gain) => (float[1, 10] scores) {
    real = Cast<to = 1>(image)
    scaled = Mul(real, gain)
    planar = Transpose<perm = [0, 3, 1, 2]>(scaled)
    a = Conv<strides = [2, 2]>(planar, w0)
    b = Relu(a)
    c = Conv<strides = [2, 2]>(b, w1)
    d = Relu(c)
    e = Conv<strides = [2, 2]>(d, w2)
    f = GlobalAveragePool(e)
    features = Flatten(f)
    scores = Gemm(features, w3, bias)
}
"""
WEIGHTS = {
    "w0": (16, 3, 3, 3),
    "w1": (32, 16, 3, 3),
    "w2": (64, 32, 3, 3),
    "w3": (64, 10),
    "bias": (10,),
}


def write(path: Path, graph: str, weights: dict[str, tuple[int, ...]] | None = None) -> Path:
    """`graph` is in ONNX's text syntax. `weights` gives the shapes of its random constants."""
    model = onnx.parser.parse_model(HEADER + graph)
    random = np.random.default_rng(0)
    for name, shape in (weights or {}).items():
        values = random.normal(scale=0.1, size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    path.write_bytes(model.SerializeToString())
    return path


def write_classifier(path: Path) -> Path:
    return write(path, CLASSIFIER, WEIGHTS)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    write_classifier(Path(sys.argv[1]))
