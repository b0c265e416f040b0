"""What a camera sees: a photograph, over which it pans from side to side."""

import ctypes
import itertools
import math
import time
from collections.abc import Iterator
from multiprocessing.synchronize import Barrier
from pathlib import Path

import numpy
from examples.demo.cameras import HEIGHT, WIDTH, Pixels
from examples.demo.cameras.processes import FORK
from examples.demo.pictures import read_picture

#: How far it pans, in pixels, and how many frames it takes to get there and back.
PAN = 32
_PERIOD = 48
_MIN_SIDE = 64


class Shutter:
    """Starts and stops all the cameras together."""

    def __init__(self, cameras: int, fps: float, frames: int) -> None:
        """An `fps` or `frames` of 0 is no limit."""
        self._interval = 1 / fps if fps else 0
        self._frames = frames
        # A shared stream ends with its last publisher, so none may finish before all have begun.
        self._start: Barrier = FORK.Barrier(cameras)
        self._stopped = FORK.RawValue(ctypes.c_bool)

    def stop(self) -> None:
        self._stopped.value = True

    def ticks(self) -> Iterator[int]:
        self._start.wait()
        due = time.monotonic()
        for number in range(self._frames) if self._frames else itertools.count():
            while not self._stopped.value and (left := due - time.monotonic()) > 0:
                time.sleep(min(left, 0.1))
            if self._stopped.value:
                return
            due = max(due, time.monotonic() - self._interval) + self._interval
            yield number


class Scene:
    def __init__(self, path: Path, shutter: Shutter) -> None:
        picture = read_picture(path)
        scale = min((WIDTH + PAN) / picture.width, HEIGHT / picture.height)
        self.name = path.name
        self.width = max(round(picture.width * scale) - PAN, _MIN_SIDE)
        self.height = max(round(picture.height * scale), _MIN_SIDE)
        self._pixels = numpy.asarray(picture.resize((self.width + PAN, self.height)))
        self._shutter = shutter
        self._filmed = FORK.RawValue(ctypes.c_uint64)

    @property
    def filmed(self) -> int:
        """How many frames so far. Any process may ask."""
        return int(self._filmed.value)

    def view(self, number: int) -> Pixels:
        left = round(PAN / 2 * (1 + math.sin(2 * math.pi * number / _PERIOD)))
        return self._pixels[:, left : left + self.width]

    def film(self) -> Iterator[Pixels]:
        for number in self._shutter.ticks():
            self._filmed.value += 1
            yield self.view(number)
