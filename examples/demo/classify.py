"""The third stage: the runtime reads each tensor in place, and writes into a scores frame."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy
from examples.demo.model import ModelInput, open_session
from examples.demo.trace import Trace

import tensorheap as th
from tensorheap.onnxruntime import Session

if TYPE_CHECKING:
    from tensorheap.openvino import Request


def open_with_openvino(model_file: Path, layout: th.Tensor) -> "Request":
    import openvino

    from tensorheap.openvino import Request

    core = openvino.Core()
    graph = core.read_model(model_file)
    graph.reshape(list(layout.shape))
    # On some CPUs it would otherwise compute in 16 bits.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    return Request(core.compile_model(graph, "CPU", settings))


def classify(model_file: Path, policy: Literal["latest", "lossless"], runtime: str) -> None:
    session = open_session(model_file)
    layout = ModelInput.of(session).layout
    model = open_with_openvino(model_file, layout) if runtime == "openvino" else Session(session)
    # A trial run warms the session, and tells the output's shape even if the model leaves it open.
    output, trial = next(iter(model.run(numpy.zeros(layout.shape, layout.dtype)).items()))

    with th.connect(name="classify", timeout=None) as client:
        results = client.publish("scores", th.Tensor(trial.shape, trial.dtype), hold=1)
        results.wait_for_subscribers()
        tensors = client.subscribe("tensors", policy=policy, depth=1, hold=1, layout=layout)
        while True:
            scores = results.acquire()
            asked = time.monotonic_ns()
            with tensors.receive() as tensor:
                received = time.monotonic_ns()
                model.run(tensor, {output: scores})
                trace = Trace.unpack(tensor.metadata)._replace(
                    handoff_to_classify=received - tensor.timestamp
                    if tensor.timestamp > asked
                    else -1,
                    inference=time.monotonic_ns() - received,
                )
            scores.send(metadata=trace.pack())


if __name__ == "__main__":
    try:
        classify(
            Path(sys.argv[2]), "latest" if sys.argv[1] == "latest" else "lossless", sys.argv[3]
        )
    except th.Error as error:
        sys.exit(f"classify: {error}")
