"""What an ONNX model of images wants as its input."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy
import onnxruntime
from examples.demo import DemoError

import tensorheap as th

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
_USUAL_SIDE = 224
_DTYPES = {
    "tensor(float)": "float32",
    "tensor(float16)": "float16",
    "tensor(double)": "float64",
    "tensor(uint8)": "uint8",
    "tensor(int8)": "int8",
}


def open_session(path: Path) -> onnxruntime.InferenceSession:
    if not path.is_file():
        raise DemoError(f"there is no model file {path}")
    options = onnxruntime.SessionOptions()
    # The other stages need a core too.
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no common base.
        raise DemoError(f"{path} is not an ONNX model that can be run: {error}") from None


@dataclass(frozen=True)
class ModelInput:
    dtype: str
    channels_first: bool
    width: int
    height: int

    @classmethod
    def of(cls, session: onnxruntime.InferenceSession, open_side: int = _USUAL_SIDE) -> Self:
        inputs = session.get_inputs()
        shape = inputs[0].shape if len(inputs) == 1 and inputs[0].type in _DTYPES else []
        lengths = [length if isinstance(length, int) else None for length in shape]
        if len(lengths) != 4 or lengths[0] not in (1, None) or 3 not in lengths[1::2]:
            found = ", ".join(f"{each.type} {each.shape}" for each in inputs)
            raise DemoError(
                "the model must take one image, as [1, 3, height, width] or [1, height, width, 3] "
                f"of floats or 8-bit integers. It takes: {found}"
            )
        channels_first = lengths[1] == 3
        height, width = lengths[2:4] if channels_first else lengths[1:3]
        dtype = _DTYPES[inputs[0].type]
        return cls(dtype, channels_first, width or open_side, height or open_side)

    @property
    def layout(self) -> th.Tensor:
        size = (self.height, self.width)
        return th.Tensor((1, 3, *size) if self.channels_first else (1, *size, 3), self.dtype)

    def table(self, mean: Sequence[float] | None, std: Sequence[float] | None, bgr: bool) -> bytes:
        """For each channel of the model, (pixel - mean) / std for each value of a pixel."""
        dtype = numpy.dtype(self.dtype)
        order = -1 if bgr else 1
        if mean is None:
            mean = {"f": IMAGENET_MEAN[::order], "u": (0,), "i": (128,)}[dtype.kind]
        if std is None:
            std = IMAGENET_STD[::order] if dtype.kind == "f" else (1,)
        values = (numpy.arange(256) - numpy.c_[list(mean)]) / numpy.c_[list(std)]
        if dtype.kind != "f":
            values = values.round().clip(numpy.iinfo(dtype).min, numpy.iinfo(dtype).max)
        return numpy.broadcast_to(values, (3, 256)).astype(dtype).tobytes()
