"""A detector from an ONNX file. The shapes of its outputs tell which family it is of."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy
from examples.demo import DemoError
from examples.demo.cameras import Pixels
from examples.demo.cameras.detector import Candidates, Detector, corners
from examples.demo.cameras.onnx_model import OnnxModel, Scaling
from examples.demo.labels import labels_for
from examples.demo.model import ModelInput
from numpy.typing import NDArray

_COCO = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,"
    "backpack,umbrella,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,"
    "baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,"
    "banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,"
    "potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,"
    "oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
)


def _fastestdet(outputs: list[NDArray[Any]], _: ModelInput) -> Candidates:
    """Each cell of a grid has its objectness, an offset, a size, and then the classes."""
    channels, rows, columns = outputs[0].shape
    cells = outputs[0].reshape(channels, -1).T
    row, column = numpy.divmod(numpy.arange(len(cells)), columns)
    centres = (numpy.c_[column, row] + numpy.tanh(cells[:, 1:3])) / [columns, rows]
    sizes = (1 + numpy.tanh(cells[:, 3:5] / 2)) / 2  # The logistic function, without overflow.
    return Candidates(corners(numpy.hstack([centres, sizes])), cells[:, :1] * cells[:, 5:])


def _yolo(outputs: list[NDArray[Any]], image: ModelInput) -> Candidates:
    """Each column has a centre and a size in the input's pixels, and then the classes."""
    anchors = outputs[0].T
    return Candidates(corners(anchors[:, :4]) / ([image.width, image.height] * 2), anchors[:, 4:])


def _ultraface(outputs: list[NDArray[Any]], _: ModelInput) -> Candidates:
    """The scores of background and face, and the corners."""
    scores, boxes = outputs
    return Candidates(boxes, scores[:, 1:])


class _Family(NamedTuple):
    decode: Callable[[list[NDArray[Any]], ModelInput], Candidates]
    scaling: Scaling
    threshold: float


def _family(model: OnnxModel, path: Path) -> _Family:
    match model.shapes:
        case [(channels, rows, columns)] if channels > 5 and (
            (rows * 16, columns * 16) == (model.input.height, model.input.width)
        ):
            return _Family(_fastestdet, Scaling([0], [255], bgr=True), threshold=0.5)
        case [(channels, anchors)] if 4 < channels < anchors:
            return _Family(_yolo, Scaling([0], [255]), threshold=0.4)
        case [(anchors, 2), (boxes, 4)] if anchors == boxes:
            return _Family(_ultraface, Scaling([127], [128]), threshold=0.7)
    found = ", ".join(str([1, *shape]) for shape in model.shapes)
    raise DemoError(
        f"{path} is not a detector that the demo can read. It gives {found}, where FastestDet "
        "gives [1, 5 + classes, height / 16, width / 16], YOLOv8 [1, 4 + classes, boxes], and "
        "UltraFace [1, boxes, 2], [1, boxes, 4]"
    )


class OnnxDetector(Detector):
    def __init__(self, path: Path, labels: dict[int, str] | None, scaling: Scaling) -> None:
        """`labels` and `scaling` override what is usual for the model's family."""
        self._model = OnnxModel(path, open_side=640)
        self._decode, usual, threshold = _family(self._model, path)
        if numpy.dtype(self._model.input.dtype).kind != "f":
            usual = Scaling(bgr=usual.bgr)
        self._model.scale(
            Scaling(scaling.mean or usual.mean, scaling.std or usual.std, scaling.bgr or usual.bgr)
        )
        (trial,) = self._run([numpy.zeros((8, 8, 3), numpy.uint8)])
        classes = trial.scores.shape[1]
        if labels is None and self._decode is _ultraface:
            labels = {0: "face"}
        elif labels is None and classes == 80:
            labels = dict(enumerate(_COCO.split(",")))
        super().__init__(path.name, labels_for(classes, labels), threshold)

    def _run(self, pictures: Sequence[Pixels]) -> list[Candidates]:
        return [self._decode(outputs, self._model.input) for outputs in self._model.run(pictures)]
