"""Classifies a stream into a stream.  tensorheap run -- python with_litert.py MODEL.tflite"""

import sys

from ai_edge_litert.compiled_model import CompiledModel

import tensorheap as th
from tensorheap.litert import Signature


def main(path: str) -> None:
    model = Signature(CompiledModel.from_file(path))
    with th.connect() as client:
        source = client.publish("tensors", model.input_layout())
        tensors = client.subscribe("tensors", layout=model.input_layout())
        results = client.publish("scores", model.output_layout())
        reader = client.subscribe("scores")

        black = source.acquire()
        with black.write() as array:
            array[:] = 0
        black.send()

        with tensors.receive() as tensor, results.acquire() as scores:
            model.run(tensor, scores)
            scores.send()

        with reader.receive() as frame, frame.read() as array:
            print("scores", array.shape, "peak at", array.argmax())


if __name__ == "__main__":
    main(sys.argv[1])
