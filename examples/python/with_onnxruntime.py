"""Runs a model on shared buffers.  tensorheap run -- python with_onnxruntime.py MODEL.onnx"""

import sys

import onnxruntime

import tensorheap as th
from tensorheap.onnxruntime import Session


def main(path: str) -> None:
    model = Session(onnxruntime.InferenceSession(path))
    with th.connect() as client:
        inputs = model.allocate_inputs(client, zero=True)
        outputs = model.allocate_outputs(client)
        model.run(inputs, outputs)
        for name, buffer in outputs.items():
            with client.open(buffer.share()).read() as array:  # In any process.
                print(name, array.shape, "peaks at", array.argmax())


if __name__ == "__main__":
    main(sys.argv[1])
