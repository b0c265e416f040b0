"""What DLPack consumers and producers of any age get, whichever NumPy is installed."""

import ctypes
import signal

import numpy as np
import pytest
from support import dlpack

import tensorheap as th

#: DLPack's type codes.
CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5}
SIZES = {"int": (8, 16, 32, 64), "uint": (8, 16, 32, 64), "float": (16, 32, 64)}
SIZES |= {"bfloat": (16,), "complex": (64, 128)}
TYPES = {f"{kind}{bits}": (CODES[kind], bits) for kind in SIZES for bits in SIZES[kind]}
TYPES["bool"] = (6, 8)


@pytest.fixture
def read_only(client):
    with th.connect() as reader, client.from_dlpack(np.arange(4, dtype="int32")) as buffer:
        yield reader.open(buffer.share())


def test_every_dtype_is_exported_in_place_with_its_strides(client):
    for dtype, (code, bits) in TYPES.items():
        buffer = client.allocate(th.Tensor((2, 3), dtype, strides=(bits, bits // 8)))
        old, new = buffer.__dlpack__(), buffer.__dlpack__(max_version=(1, 0))
        for tensor in dlpack.plain(old), dlpack.versioned(new).tensor:
            assert (tensor.code, tensor.bits, tensor.lanes) == (code, bits, 1)
            assert (tensor.ndim, tensor.shape[:2], tensor.strides[:2]) == (2, [2, 3], [8, 1])
            assert tensor.data + tensor.byte_offset == buffer.map().ctypes.data
        assert dlpack.versioned(new).flags == 0


def test_read_only_memory_is_flagged_for_those_that_know_the_flag(read_only):
    capsule = read_only.__dlpack__(max_version=(1, 0), stream=None, dl_device=(1, 0), copy=False)
    assert dlpack.versioned(capsule).version[0] == 1
    assert dlpack.versioned(capsule).flags == dlpack.READ_ONLY
    array = np.from_dlpack(read_only)
    assert array.tolist() == [0, 1, 2, 3] and not array.flags.writeable


def test_an_older_consumer_gets_read_only_memory_and_cannot_change_it(client, python):
    script = """
        import ctypes
        pointer_in = ctypes.pythonapi.PyCapsule_GetPointer
        pointer_in.restype = ctypes.POINTER(ctypes.POINTER(ctypes.c_int32))
        capsule = th.connect().open(sys.argv[1]).__dlpack__()
        data = pointer_in(ctypes.py_object(capsule), b"dltensor")[0]
        print(data[:2])
        data[0] = 9
    """
    buffer = client.from_dlpack(np.array([5, 6], "int32"))
    consumer = python(script, buffer.share())
    assert (consumer.communicate()[0], consumer.returncode) == ("[5, 6]\n", -signal.SIGSEGV)
    assert buffer.map().tolist() == [5, 6]


def test_a_copy_is_made_when_it_is_asked_for_and_may_be_written(read_only):
    capsule = read_only.__dlpack__(max_version=(1, 0), copy=True)
    copy = dlpack.versioned(capsule)
    assert not copy.flags & dlpack.READ_ONLY and copy.tensor.data != read_only.map().ctypes.data
    assert ctypes.string_at(copy.tensor.data, 16) == read_only.map().tobytes()


def test_a_capsule_keeps_its_frame_on_loan_until_it_goes(client):
    publisher, subscriber = client.publish("s", 8), client.subscribe("s", hold=1)
    for _ in range(2):
        publisher.acquire().send()
    with subscriber.receive(timeout=30) as frame:
        capsule = frame.__dlpack__()
    assert subscriber.at_hold_limit
    del capsule
    assert subscriber.receive(timeout=30).sequence == 1


def test_what_dlpack_cannot_give_is_refused(read_only):
    with pytest.raises(BufferError, match="dl_device"):
        read_only.__dlpack__(dl_device=(2, 0))
    with pytest.raises(TypeError, match="colour"):
        read_only.__dlpack__(colour=1)


@pytest.mark.parametrize("dtype", ["bool", "float16", "complex64", "uint64"])
def test_arrays_that_an_older_numpy_will_not_export_are_taken_all_the_same(client, dtype):
    source = np.arange(12).astype(dtype).reshape(3, 4)[::2, 1:]
    source.flags.writeable = False
    copy = client.from_dlpack(source).map()
    assert copy.dtype == source.dtype and np.array_equal(copy, source)
