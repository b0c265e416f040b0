"""DLPack consumers that do the same with every version of NumPy."""

import ctypes
from types import SimpleNamespace

import numpy as np

READ_ONLY = 1


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def plain(capsule):
    """What a consumer from before DLPack 1.0 sees, for as long as `capsule` lives."""
    return Tensor.from_address(_pointer_in(capsule, b"dltensor"))


def versioned(capsule):
    return VersionedTensor.from_address(_pointer_in(capsule, b"dltensor_versioned"))


def writable_array(producer):
    """As numpy.from_dlpack, which in older versions makes every array read-only."""
    capsule = producer.__dlpack__(max_version=(1, 0))
    assert not versioned(capsule).flags & READ_ONLY
    array = np.from_dlpack(producer)
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owners=(array, capsule)))
