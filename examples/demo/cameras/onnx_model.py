"""Runs an ONNX model on pictures of any size."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy
from examples.demo import DemoError
from examples.demo.cameras import Pixels
from examples.demo.model import ModelInput, open_session
from numpy.typing import NDArray
from PIL import Image


class Scaling(NamedTuple):
    """The model takes (pixel - mean) / std. None is the default for its type."""

    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    bgr: bool = False


class OnnxModel:
    def __init__(self, path: Path, open_side: int) -> None:
        self._path = path
        self._session = open_session(path)
        try:
            self.input = ModelInput.of(self._session, open_side)
        except DemoError as error:
            raise DemoError(f"{path}: {error}") from None
        self.scale(Scaling())
        #: The shapes of its outputs for one picture. A trial tells even those that it leaves open.
        self.shapes = [each.shape for each in self.run([numpy.zeros((8, 8, 3), numpy.uint8)])[0]]

    def scale(self, scaling: Scaling) -> None:
        self._table = numpy.frombuffer(self.input.table(*scaling), self.input.dtype).reshape(3, 256)
        self._channels = (2, 1, 0) if scaling.bgr else (0, 1, 2)

    def run(self, pictures: Sequence[Pixels]) -> list[list[NDArray[Any]]]:
        """Each picture's outputs, without their batch axis. One run, if the model takes a batch."""
        (wanted,) = self._session.get_inputs()
        if wanted.shape[0] == 1 and len(pictures) > 1:
            return [self.run([picture])[0] for picture in pictures]
        batch = numpy.stack([self._tensor(picture) for picture in pictures])
        try:
            outputs = list(map(numpy.asarray, self._session.run(None, {wanted.name: batch})))
        except Exception as error:  # Its errors have no common base.
            raise DemoError(f"{self._path} fails on an input of {batch.shape}: {error}") from None
        if any(
            each.shape[:1] != batch.shape[:1] or each.dtype.kind not in "fiu" for each in outputs
        ):
            found = ", ".join(f"{each.dtype} {list(each.shape)}" for each in outputs)
            raise DemoError(
                f"{self._path}: each output must be numbers, with the batch as its first axis. "
                f"For a batch of {len(batch)} it gives: {found}"
            )
        return [[each[index] for each in outputs] for index in range(len(batch))]

    def _tensor(self, picture: Pixels) -> NDArray[Any]:
        size = (self.input.width, self.input.height)
        pixels = numpy.asarray(Image.fromarray(picture).resize(size, Image.Resampling.BILINEAR))
        planes = list(map(numpy.take, self._table, (pixels[..., c] for c in self._channels)))
        return numpy.stack(planes, axis=0 if self.input.channels_first else -1)
