"""Work for a GPU, through the driver's own calls. All but read() only queue it."""

import contextlib
import ctypes
import functools
from ctypes import byref, c_size_t, c_ubyte, c_uint64, c_void_p


@functools.cache
def library():
    return ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    status = getattr(library(), name)(*arguments)
    assert status == 0, f"{name} failed with {status}"


@contextlib.contextmanager
def on(device):
    context = c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        call("cuCtxPopCurrent_v2", byref(context))


def size_of(array):
    return array.shape[0] * array.strides[0]


def fill(array, value):
    with on(array.device):
        size = c_size_t(size_of(array))
        call("cuMemsetD8Async", c_uint64(array.address), c_ubyte(value), size, None)


def copy(target, source, size, device=0):
    with on(device):
        call("cuMemcpyAsync", c_uint64(target), c_uint64(source), c_size_t(size), None)


def read(array):
    """The set of its bytes' values."""
    data = ctypes.create_string_buffer(size_of(array))
    with on(array.device):
        call("cuMemcpyDtoH_v2", data, c_uint64(array.address), c_size_t(len(data)))
    return set(data.raw)
