"""Buffers and frames of a `cuda:N` heap as arrays on the GPU, and pinning of `host` memory.

Work that is queued on the GPU is waited for before such memory is sent, shared or released.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

from tensorheap import _native
from tensorheap._layout import Image, Layout, Record, Tensor
from tensorheap._values import Fields

__all__ = ["DeviceArray", "pin", "view"]

_DLPACK_CUDA = 2
_DLPACK_CODES = {
    "int": 0,
    "uint": 1,
    "float": 2,
    "bfloat": 4,
    "complex": 5,
    "bool": 6,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """For torch.from_dlpack() and its like. It and its tensors keep a frame on loan."""

    shape: tuple[int, ...]
    dtype: str
    #: In bytes.
    strides: tuple[int, ...]
    writable: bool
    _scope: _native._CudaScope
    _offset: int

    @property
    def address(self) -> int:
        """The CUdeviceptr of its first element."""
        return self._scope.address + self._offset

    @property
    def device(self) -> int:
        """The GPU's number in this process."""
        return self._scope.device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        return Tensor((), self.dtype).nbytes

    @property
    def is_row_major(self) -> bool:
        return all(
            length < 2 or stride == self.itemsize * math.prod(self.shape[axis + 1 :])
            for axis, (length, stride) in enumerate(zip(self.shape, self.strides, strict=True))
        )

    def with_batch_axis(self) -> "DeviceArray":
        whole = self.itemsize * math.prod(self.shape)
        return replace(self, shape=(1, *self.shape), strides=(whole, *self.strides))

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self.device

    def __dlpack__(self, *, stream: object = None, **options: Any) -> Any:
        # No stream has to wait for anything: the sender's work was done before the frame came.
        size = self.itemsize
        if any(stride % size for stride in self.strides):
            raise BufferError(f"DLPack counts strides in elements, and {self.strides} are in bytes")
        export = self._scope.writable if self.writable else self._scope.read_only
        code = _DLPACK_CODES.get(self.dtype) or _DLPACK_CODES[self.dtype.rstrip("0123456789")]
        steps = [stride // size for stride in self.strides]
        return export(self._offset, self.shape, steps, code, 8 * size).__dlpack__(**options)


def view(memory: _native.Memory, *, timeout: float | None = None) -> Any:
    """A DeviceArray, a tuple of them for a planar image, or a mapping of these for a record.

    `timeout` is for a frame's fence.
    """
    scope = _native._cuda_scope(memory, timeout)
    return _arrays(memory.layout, scope, 0, memory.writable)


def pin(memory: _native.Memory, device: int = 0) -> int:
    """Pins `host` memory, once for each buffer, so that copies to and from a GPU are direct.

    Returns the address at which kernels on `device` can use it in place.
    """
    return _native._cuda_pin(memory, device)


def _arrays(layout: Layout, scope: _native._CudaScope, offset: int, writable: bool) -> Any:
    if isinstance(layout, Record):
        places = zip(layout.items(), layout.offsets, strict=True)
        return Fields({name: _arrays(part, scope, at, writable) for (name, part), at in places})
    if isinstance(layout, Tensor):
        return DeviceArray(layout.shape, layout.dtype, layout.strides, writable, scope, offset)
    if not isinstance(layout, Image) or layout.modifier:
        return DeviceArray((layout.nbytes,), "uint8", (1,), writable, scope, offset)
    planes = []
    for (*shape, dtype), plane in zip(_native._plane_shapes(layout), layout.planes, strict=True):
        size = Tensor((), dtype).nbytes
        rank = 2 if shape[2] == 1 and len(layout.planes) > 1 else 3
        strides = (plane.stride, size * shape[2], size)[:rank]
        planes.append(
            DeviceArray(tuple(shape[:rank]), dtype, strides, writable, scope, offset + plane.offset)
        )
    return planes[0] if len(planes) == 1 else tuple(planes)


def _export(memory: _native.Memory, options: dict[str, Any]) -> Any:
    if isinstance(array := view(memory), DeviceArray):
        return array.__dlpack__(**options)
    raise BufferError(
        "a record or a planar image is several tensors. Export each of tensorheap.cuda.view(frame)"
    )
