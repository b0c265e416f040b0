"""Tells what kind of thing a crop shows, more finely than a detector does."""

import math
from pathlib import Path

import numpy
from examples.demo import DemoError
from examples.demo.cameras import Pixels
from examples.demo.cameras.onnx_model import OnnxModel
from examples.demo.labels import labels_for
from numpy.typing import NDArray


class Classifier:
    def __init__(self, path: Path) -> None:
        self.name = path.name
        self._model = OnnxModel(path, open_side=224)
        shape = self._model.shapes[0]
        if math.prod(shape) != max(shape, default=0) or 0 in shape:
            raise DemoError(
                f"{path} is not a classifier: its first output is {[1, *shape]}, not [1, classes]"
            )
        self.labels = labels_for(max(shape), None)

    def classify(self, crop: Pixels) -> NDArray[numpy.int32]:
        scores = self._model.run([crop])[0][0]
        return numpy.array([scores.argmax()], numpy.int32)
