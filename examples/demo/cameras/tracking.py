"""Follows objects from frame to frame, by the overlap of their boxes."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy
from examples.demo.cameras import Fields, Pixels
from examples.demo.cameras.detector import overlaps
from numpy.typing import NDArray

_MIN_OVERLAP = 0.3
#: An object that is missed in more frames than this is new when it comes back.
_MAX_MISSES = 15


@dataclass(eq=False)
class Track:
    number: int
    box: NDArray[Any]
    score: float
    #: What the detector calls it, and what the classifier does.
    label: int
    kind: int = -1
    misses: int = 0

    def crop(self, picture: Pixels) -> Pixels:
        left, top, right, bottom = self.box
        return picture[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]


class Tracks:
    def __init__(self) -> None:
        self._tracks: list[Track] = []
        self._numbers = itertools.count(1)

    def update(self, detections: Mapping[str, NDArray[Any]]) -> list[Track]:
        """Takes the next frame's detections, and gives the tracks that begin with it."""
        for track in self._tracks:
            track.misses += 1
        new = []
        boxes, scores, labels = (detections[name] for name in ("boxes", "scores", "classes"))
        for box, score, label in zip(boxes.copy(), scores.tolist(), labels.tolist(), strict=True):
            free = [track for track in self._tracks if track.misses and track.label == label]
            nearest = max(free, key=lambda track: float(overlaps(box, track.box)), default=None)
            if nearest and overlaps(box, nearest.box) >= _MIN_OVERLAP:
                nearest.box, nearest.score, nearest.misses = box, score, 0
            else:
                new.append(Track(next(self._numbers), box, score, label))
        self._tracks = [track for track in self._tracks if track.misses <= _MAX_MISSES] + new
        return new

    def in_view(self) -> Fields:
        seen = [track for track in self._tracks if not track.misses]
        return {
            "boxes": numpy.array([track.box for track in seen], numpy.float32).reshape(-1, 4),
            "scores": numpy.array([track.score for track in seen], numpy.float32),
            "classes": numpy.array([track.label for track in seen], numpy.int32),
            "tracks": numpy.array([track.number for track in seen], numpy.int32),
            "kinds": numpy.array([track.kind for track in seen], numpy.int32),
        }
