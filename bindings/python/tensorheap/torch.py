"""A collate_fn that brings a DataLoader's batches from its workers in reused buffers.

A worker holds each buffer until the main process has marked it as opened, and its token holds
nothing. So the batches that nobody came for, after a `break` or a crash, go when the worker does.
"""

import copy
import os
import threading
import weakref
from collections.abc import Mapping, MutableMapping, MutableSequence, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy
import torch
from numpy.typing import NDArray
from torch.utils.data import default_collate, get_worker_info

from tensorheap._native import Buffer, Client, connect

__all__ = ["collate"]

#: A tensor of up to this many bytes costs less in the queue's own message.
_MOST_INLINE = 16 * 1024


class _Stack(NamedTuple):
    """A buffer with a stacked tensor, and after that a byte which its receiver sets."""

    buffer: Buffer
    data: NDArray[Any]
    directory: str


class _Process:
    """What a child must not inherit."""

    def __init__(self) -> None:
        self.clients: dict[tuple[str | None, int], Client] = {}
        #: By address, for as long as a tensor is there.
        self.unsent: dict[int, _Stack] = {}
        self.sent: list[_Stack] = []
        #: For `sent`, since a queue pickles in a thread of its own.
        self.lock = threading.Lock()

    def client(self, directory: str | None, cache_bytes: int) -> Client:
        key = (directory, cache_bytes)
        if key not in self.clients:
            self.clients.setdefault(key, connect(dir=directory, cache_bytes=cache_bytes))
        return self.clients[key]


_process = _Process()
os.register_at_fork(after_in_child=lambda: _Process.__init__(_process))


class _WorkerTensor(torch.Tensor):  # type: ignore[misc]
    """A tensor that multiprocessing sends our way. It arrives as a plain one."""

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.as_subclass(torch.Tensor).__reduce_ex__(protocol)


def collate(samples: Sequence[Any], *, dir: str | None = None, cache_bytes: int = 512 << 20) -> Any:
    """As torch.utils.data.default_collate. The options are those of each worker's connect()."""
    if get_worker_info() is None:
        return default_collate(samples)
    with _process.lock:
        _process.sent = [stack for stack in _process.sent if not stack.data[-1]]
    return _collate(samples, _process.client(dir, cache_bytes))


def _collate(samples: Sequence[Any], client: Client) -> Any:
    first = samples[0]
    if isinstance(first, numpy.ndarray) and first.dtype.kind in "biufc":
        return _stack([torch.as_tensor(sample) for sample in samples], client)
    if isinstance(first, torch.Tensor):
        return _stack(samples, client) if _is_dense(first) else default_collate(samples)
    if isinstance(first, Mapping):
        return _like(first, {key: _collate([s[key] for s in samples], client) for key in first})
    if isinstance(first, Sequence) and not isinstance(first, str | bytes):
        if any(len(sample) != len(first) for sample in samples):
            raise RuntimeError("each element in list of batch should be of equal size")
        columns = [_collate(column, client) for column in zip(*samples, strict=True)]
        if isinstance(first, tuple):
            return type(first)(*columns) if hasattr(first, "_fields") else columns
        return _like(first, columns)
    return _mark(default_collate(samples))


def _like(sample: Any, parts: Any) -> Any:
    """`parts`, a dict or a list, in the sample's type if that can be made."""
    try:
        if not isinstance(sample, MutableMapping | MutableSequence):
            return type(sample)(parts)
        clone: Any = copy.copy(sample)  # It may have attributes of its own.
        for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
            clone[key] = part
        return clone
    except TypeError:
        return parts


def _is_dense(tensor: torch.Tensor) -> bool:
    special = tensor.is_nested or tensor.is_quantized or tensor.requires_grad
    return bool(tensor.is_cpu and tensor.layout == torch.strided and not special)


def _mark(value: Any) -> Any:
    return value.as_subclass(_WorkerTensor) if type(value) is torch.Tensor else value


def _stack(samples: Sequence[torch.Tensor], client: Client) -> Any:
    first = samples[0]
    shape = (len(samples), *first.shape)
    size = len(samples) * first.numel() * first.element_size()
    if size <= _MOST_INLINE:
        return _mark(torch.stack(samples, out=torch.empty(shape, dtype=first.dtype)))
    buffer = client.allocate(size + 1, name="batch", heap="host")
    data = buffer.map()
    data[-1] = 0
    contents = data[:-1]
    _process.unsent[data.ctypes.data] = _Stack(buffer, data, client.dir)
    weakref.finalize(contents, _process.unsent.pop, data.ctypes.data, None)
    return _mark(torch.stack(samples, out=torch.from_numpy(contents).view(first.dtype).view(shape)))


def _reduce(marked: _WorkerTensor) -> tuple[Any, ...]:
    """Code around collate() may have changed the tensor, or made this one from it."""
    tensor = marked.as_subclass(torch.Tensor)
    if not _is_dense(tensor) or tensor.is_conj() or tensor.is_neg():
        return _as_it_is, (tensor,)
    if stack := _process.unsent.pop(tensor.untyped_storage().data_ptr(), None):
        token = stack.buffer.share(writable=True)
        with _process.lock:
            _process.sent.append(stack)
        place = (tuple(tensor.shape), tensor.stride(), tensor.storage_offset())
        return _from_buffer, (stack.directory, token, tensor.dtype, place)
    if 0 < tensor.numel() * tensor.element_size() <= _MOST_INLINE:
        packed = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.reshape(-1))
        content = packed.view(torch.uint8).numpy().tobytes()
        return _from_bytes, (content, tensor.dtype, tuple(tensor.shape))
    return _as_it_is, (tensor,)


def _as_it_is(value: object) -> object:
    return value


def _from_bytes(content: bytes, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.frombuffer(bytearray(content), dtype=dtype).view(shape).clone()


def _from_buffer(
    directory: str, token: str, dtype: torch.dtype, place: tuple[Any, ...]
) -> torch.Tensor:
    # With no cache, this process has nothing left of a loader once its batches are gone.
    buffer = _process.client(directory, 0).open(token)
    data = buffer.map()
    data[-1] = 1
    contents = data[:-1]
    # The hold lasts as long as the tensor, so that the daemon counts what is really in use.
    weakref.finalize(contents, _as_it_is, buffer).atexit = False
    return torch.from_numpy(contents).view(dtype).as_strided(*place)


ForkingPickler.register(_WorkerTensor, _reduce)
