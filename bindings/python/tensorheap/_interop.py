"""What the extension asks of NumPy, DLPack producers and the interpreter."""

import os
import sys
from typing import Any

import numpy

from tensorheap import _native
from tensorheap._errors import Unsupported
from tensorheap._layout import Region, Tensor


def bfloat16() -> numpy.dtype[Any]:
    try:
        import ml_dtypes
    except ImportError:
        raise Unsupported(
            "NumPy has no bfloat16 of its own. Install ml_dtypes, or use DLPack: "
            "torch.from_dlpack(buffer)"
        ) from None
    dtype: numpy.dtype[Any] = numpy.dtype(ml_dtypes.bfloat16)
    return dtype


def from_dlpack(client: _native.Client, tensor: Any, **options: Any) -> _native.Buffer:
    # PyTorch refuses to export a tensor that records gradients, though a copy does it no harm.
    source, dtype = _native.import_dlpack(tensor.detach() if hasattr(tensor, "detach") else tensor)
    buffer = client.allocate(Tensor(source.shape, dtype), **options)
    layout = buffer.layout
    assert isinstance(layout, Tensor)
    bits = Region("", 0, Tensor(layout.shape, source.dtype, strides=layout.strides))
    with buffer.write(region=bits) as array:
        array[...] = source
    return buffer


def program_name() -> str:
    """The script's name, which tells an operator more than "python3". Empty if there is none."""
    script = sys.argv[0] if sys.argv else ""
    folder, name = os.path.split(script)
    if name == "__main__.py":
        name = os.path.basename(folder)
    return "" if name.startswith("-") else os.fsencode(name).decode(errors="ignore")
