"""What the tests of programs that link ONNX Runtime share."""

import importlib.util
import os

import pytest
from support.daemon import BIN, ROOT


def program(name):
    if not (BIN / name).exists():
        pytest.skip(f"{name} was not built, since ONNX Runtime's C library was not found")
    return os.fspath(BIN / name)


def model_writer():
    """The module examples/onnxruntime/make_model.py."""
    pytest.importorskip("onnx")
    path = ROOT / "examples/onnxruntime/make_model.py"
    spec = importlib.util.spec_from_file_location("make_model", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def reference_scores(model, gray, gain):
    """By the onnx package's own evaluator, which shares no code with ONNX Runtime."""
    import numpy as np
    from onnx.reference import ReferenceEvaluator

    inputs = {"image": np.full((1, 224, 224, 3), gray, np.uint8), "gain": np.float32([gain])}
    return ReferenceEvaluator(os.fspath(model)).run(None, inputs)[0][0]
