"""Inference on the pool beside ONNX Runtime's own allocator."""

import sys
import tempfile
from pathlib import Path

from bench import report
from bench.pool.interleave import medians
from examples.onnxruntime import make_model

CORPUS = report.ROOT.parent / "shared" / "corpus" / "models"
REAL_MODELS = ("mnist", "dtln_model_1", "ultraface_rfb_320", "fastestdet", "squeezenet_fp16")
METHOD = """
One inference on one thread, in a session whose allocator is a pool, beside a session of the same
model with ONNX Runtime's default arena. The ratio is the median of 200 rounds, each of which times
both, over 10 fresh pairs of sessions. `classifier` is the examples' model. The others are public
models, measured where they are found in `../shared/corpus/models`.
"""


def require(program: str) -> None:
    if not (report.BIN / program).exists():
        sys.exit(f"{program} was not built, since ONNX Runtime's C library was not found")


def main() -> None:
    require("bench_onnxruntime")
    real = [path for name in REAL_MODELS if (path := CORPUS / f"{name}.onnx").exists()]
    with tempfile.TemporaryDirectory() as folder:
        generated = make_model.write_classifier(Path(folder, "classifier.onnx"))
        times = medians("bench_onnxruntime", generated, *real)
    rows = [
        report.compare(model, ours / 1000, "own arena", peer / 1000, unit="us", at_most=1.02)
        for model, (ours, peer) in times.items()
    ]
    report.publish("onnxruntime", rows, title="ONNX Runtime on the pool", method=METHOD)


if __name__ == "__main__":
    main()
