"""What every detector has in common."""

import copy
import ctypes
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy
from examples.demo.cameras import MAX_OBJECTS, Fields, Pixels
from examples.demo.cameras.processes import FORK
from numpy.typing import NDArray

#: Of two boxes of one class that overlap by more than this, the better one stays.
_SAME_OBJECT = 0.45


class Candidates(NamedTuple):
    #: Left, top, right and bottom, as fractions of the picture.
    boxes: NDArray[Any]
    #: For each box, a probability for each class.
    scores: NDArray[Any]


class Detector(ABC):
    def __init__(self, name: str, labels: dict[int, str], threshold: float) -> None:
        self.name = name
        self.labels = labels
        self._threshold = threshold
        #: Any process may read these.
        self.frames = FORK.RawValue(ctypes.c_uint64)
        self.batches = FORK.RawValue(ctypes.c_uint64)

    def another(self) -> Self:
        """The same model, with counts of its own."""
        other = copy.copy(self)
        Detector.__init__(other, self.name, self.labels, self._threshold)
        return other

    def detect(self, pictures: Sequence[Pixels]) -> list[Fields]:
        """For each picture: `boxes` in its pixels, `scores` and `classes`, with the best first."""
        found = list(map(self._select, self._run(pictures), pictures))
        self.frames.value += len(pictures)
        self.batches.value += 1
        return found

    @abstractmethod
    def _run(self, pictures: Sequence[Pixels]) -> list[Candidates]: ...

    def _select(self, candidates: Candidates, picture: Pixels) -> Fields:
        height, width = picture.shape[:2]
        boxes = candidates.boxes.astype(numpy.float32).clip(0, 1) * [width, height, width, height]
        scores, classes = candidates.scores.max(axis=1), candidates.scores.argmax(axis=1)
        visible = (boxes[:, 2:] - boxes[:, :2] >= 1).all(axis=1)
        left = numpy.flatnonzero(visible & (scores >= self._threshold))
        left = left[numpy.argsort(-scores[left], kind="stable")]
        kept: list[int] = []
        while left.size and len(kept) < MAX_OBJECTS:
            best, left = left[0], left[1:]
            kept.append(best)
            apart = overlaps(boxes[best], boxes[left]) <= _SAME_OBJECT
            left = left[apart | (classes[left] != classes[best])]
        return {
            "boxes": boxes[kept].astype(numpy.float32),
            "scores": scores[kept].astype(numpy.float32),
            "classes": classes[kept].astype(numpy.int32),
        }


def corners(centres_and_sizes: NDArray[Any]) -> NDArray[Any]:
    centres, sizes = centres_and_sizes[:, :2], centres_and_sizes[:, 2:]
    return numpy.hstack([centres - sizes / 2, centres + sizes / 2])


def overlaps(box: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
    """Intersection over union, with each of the others."""
    sides = numpy.minimum(box[2:], others[..., 2:]) - numpy.maximum(box[:2], others[..., :2])
    shared = sides.clip(0).prod(axis=-1)
    areas = (box[2:] - box[:2]).prod() + (others[..., 2:] - others[..., :2]).prod(axis=-1)
    return numpy.asarray(shared / (areas - shared))
