"""What the extension asks of NumPy, DLPack producers and the interpreter."""

import os
import sys
from typing import Any

import numpy
from numpy.typing import NDArray

from tensorheap import _native
from tensorheap._errors import LayoutMismatch, Unsupported
from tensorheap._layout import Region, Tensor

#: NumPy has these only through ml_dtypes.
_FOREIGN = ("bfloat16", "float8_")


def numpy_dtype(name: str) -> numpy.dtype[Any]:
    if name.startswith(_FOREIGN):
        try:
            import ml_dtypes  # noqa: F401  # Teaches NumPy the names.
        except ImportError:
            raise Unsupported(
                f"NumPy has no {name} of its own. Install ml_dtypes, or use DLPack: "
                "torch.from_dlpack(buffer)"
            ) from None
    return numpy.dtype(name)


def _check_plain(array: NDArray[Any] | numpy.generic) -> None:
    if not array.dtype.isnative:
        raise LayoutMismatch(
            f"the array's byte order ({array.dtype.str}) is not this machine's. Convert it: "
            "array.astype(array.dtype.newbyteorder('='))"
        )
    if type(array) is not numpy.ndarray and numpy.ma.is_masked(array):
        raise LayoutMismatch("a buffer has no place for the array's mask. Use array.filled()")


def _import_dlpack(tensor: Any) -> tuple[NDArray[Any], str]:
    if isinstance(tensor, numpy.ndarray):
        _check_plain(tensor)
        if (name := str(tensor.dtype)).startswith(_FOREIGN):
            return tensor.view(f"u{tensor.itemsize}"), name
    # PyTorch refuses to export a tensor that records gradients, though a copy does it no harm. And
    # it exports one that is lazily conjugated or negated as if it were not.
    for step in "detach", "resolve_conj", "resolve_neg":
        if hasattr(tensor, step):
            tensor = getattr(tensor, step)()
    return _native.import_dlpack(tensor)


def as_array(memory: Any, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
    """For numpy.asarray(). As with DLPack, CPU access lasts as long as the array."""
    array = (memory.write() if memory.writable else memory.read()).__enter__()
    if not isinstance(array, numpy.ndarray):
        raise TypeError(
            "a record or a planar image is several arrays. Enter read() or write(), and pick one"
        )
    if dtype is not None and numpy.dtype(dtype) != array.dtype:
        if copy is False:
            raise ValueError(f"{array.dtype} cannot become {numpy.dtype(dtype)} without a copy")
        return array.astype(dtype)
    return array.copy() if copy else array


def packed_array(value: Any, dtype: str, target: str) -> NDArray[Any]:
    """`value` in row-major order. It must have this dtype, unless it is plain numbers or empty."""
    if isinstance(value, numpy.ndarray | numpy.generic):
        _check_plain(value)
        array, actual = numpy.asarray(value), str(value.dtype)
    elif isinstance(value, list | tuple | range | int | float | complex):
        array, actual = _convert_numbers(value, dtype, target), dtype
    elif hasattr(value, "__dlpack__"):
        array, actual = _import_dlpack(value)
    else:
        array = numpy.asarray(value if _offers_array(value) else _view_of(value, target))
        actual = str(array.dtype)
    if actual != dtype and array.size > 0:
        raise LayoutMismatch(
            f"{target} was given {actual}, and nothing is cast unasked. Convert it to {dtype}"
        )
    return numpy.asarray(array, order="C")


def _offers_array(value: Any) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__array_interface__")


def _view_of(value: Any, target: str) -> memoryview:
    try:
        return memoryview(value)
    except TypeError:
        raise TypeError(f"{target} takes an array, not {type(value).__name__}") from None


def _convert_numbers(numbers: Any, dtype: str, target: str) -> NDArray[Any]:
    """Floating point rounds, as it does for any literal. No other value may change."""
    wanted = numpy_dtype(dtype)
    try:
        given = numpy.asarray(numbers)
    except ValueError as error:
        raise LayoutMismatch(f"{target} was given a list that is no array: {error}") from None
    if given.dtype.kind in ("biufc" if wanted.kind == "c" else "biuf"):
        with numpy.errstate(all="ignore"):
            converted = given.astype(wanted)
        if wanted.kind in "biu":
            # As Python's own numbers: NumPy holds a list's largest integers as floats.
            kept = converted.astype(object) == numpy.asarray(numbers, object)
        else:
            kept = numpy.isfinite(converted) == numpy.isfinite(given)
        if numpy.all(kept):
            return converted
    raise LayoutMismatch(f"{target} was given values that {dtype} cannot hold")


def from_dlpack(client: _native.Client, tensor: Any, **options: Any) -> _native.Buffer:
    source, dtype = _import_dlpack(tensor)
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
