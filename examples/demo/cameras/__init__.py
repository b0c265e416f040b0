"""Many cameras share two detectors. The pipeline itself is in stages.py. See docs/demo.md."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

#: Height, width and RGB.
Pixels: TypeAlias = NDArray[Any]
#: The fields of a record.
Fields: TypeAlias = dict[str, NDArray[Any]]

#: A frame's largest size.
WIDTH, HEIGHT = 640, 480
MAX_OBJECTS = 100
