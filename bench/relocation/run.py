"""A request to the example model server beside the same bytes in a gRPC message."""

import tempfile
from pathlib import Path

from bench import report
from bench.onnxruntime.run import require
from bench.pool.interleave import medians
from examples.onnxruntime import make_model

TEN_SAMPLES = """
ten_samples (uint8[1, h, w, c] image, float[1] gain) => (float[1, 10] scores)
<int64[1] start = {0}, int64[1] end = {10}, int64[1] axis = {1}> {
    flat = Flatten(image)
    first = Slice(flat, start, end, axis)
    real = Cast<to = 1>(first)
    scores = Mul(real, gain)
}
"""
METHOD = """
From the client's call to its having the answer, with the server in another process and asleep. Ours
is a call to `example_model_server`, a service, with a record of the image and a gain that is
written each time. Its model only scales ten samples; "inference aside" takes off the time that
the server reports for `Binding::run`. The peer is a synchronous grpc++ server on a Unix socket that
parses the message and runs nothing. Neither side's time includes filling the image. The ratio is
the median of 200 rounds, each of which times both.
"""


def main() -> None:
    require("bench_relocation")
    with tempfile.TemporaryDirectory() as folder:
        model = make_model.write(Path(folder, "model.onnx"), TEN_SAMPLES)
        times = medians("bench_relocation", report.BIN / "example_model_server", model)
    rows = [
        report.compare(what, ours / 1000, "gRPC", peer / 1000, unit="us", at_most=1 / 20)
        for what, (ours, peer) in times.items()
    ]
    report.publish("relocation", rows, title="A request to a model server", method=METHOD)


if __name__ == "__main__":
    main()
