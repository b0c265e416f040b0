import copy
import fcntl
import gc
import os
import sys

import ml_dtypes
import numpy as np
import pytest
from support.daemon import wait_until
from support.dlpack import writable_array

import tensorheap as th

DTYPES = [
    np.bool_,
    *map(np.dtype, ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]),
]


def held(daemon):
    return {buffer["id"] for buffer in daemon.buffers()}


def test_another_process_sees_the_same_pages(client, daemon, read_elsewhere):
    buffer = client.allocate(th.Tensor((2, 3), "float32"), name="input")
    with buffer.write() as array:
        array[:] = [[1, 2, 3], [4, 5, 6]]
    assert read_elsewhere(buffer) == (os.fstat(buffer.fileno()).st_ino, array.tobytes())
    assert (buffer.name, buffer.heap, buffer.size) == ("input", "host", 24)
    assert buffer.capacity >= 24 + 64 and buffer.traits.kind == "memfd"
    (listed,) = daemon.buffers()
    assert (listed["id"], listed["owner"]["name"]) == (buffer.id, "test")


def test_every_dtype_and_rank_has_its_view(client):
    for dtype in [*DTYPES, ml_dtypes.bfloat16]:
        for shape in [(), (5,), (2, 1, 1, 1, 1, 1, 1, 3)]:
            with client.allocate(th.Tensor(shape, dtype)).write() as array:
                assert (array.dtype, array.shape) == (np.dtype(dtype), shape)
                assert array.flags.c_contiguous and array.flags.aligned


def test_bfloat16_without_ml_dtypes_says_what_to_install(client, monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(th.Unsupported, match="Install ml_dtypes"):
        client.allocate(th.Tensor(4, "bfloat16")).read()


def test_strides_and_quantization_travel_with_a_token(client):
    scales = th.Quantization([0.1, 0.2], [-3, 4], axis=1)
    layout = th.Tensor((3, 2), "int8", strides=(1, 4), quantization=scales)
    buffer = client.allocate(layout)
    with th.connect() as other, other.open(buffer.share()) as same, same.read() as array:
        assert same.layout == layout and same.layout.quantization == scales
        assert array.strides == (1, 4)


@pytest.mark.parametrize(
    ("format", "shapes"),
    [
        ("RGB", (5, 7, 3)),
        ("GRAY8", (5, 7, 1)),
        ("YUYV", (5, 8, 2)),
        ("NV12", [(5, 7), (3, 4, 2)]),
        ("I420", [(5, 7), (3, 4), (3, 4)]),
    ],
)
def test_a_packed_image_is_one_array_and_a_planar_one_a_tuple(client, format, shapes):
    image = client.allocate(th.Image(format, 7, 5), needs=th.Needs(stride_alignment=64))
    with image.write() as view:
        planes = view if isinstance(view, tuple) else (view,)
        assert shapes == ([p.shape for p in planes] if isinstance(view, tuple) else view.shape)
        places = [(p.ctypes.data - planes[0].ctypes.data, p.strides[0]) for p in planes]
        assert tuple(places) == image.layout.planes and places[-1][1] == 64
    assert not any(plane.flags.writeable for plane in planes)


def test_leaving_a_write_scope_makes_its_array_read_only_even_by_exception(client):
    buffer = client.allocate(16)
    with pytest.raises(KeyError), buffer.write() as array:
        array[:] = 3
        raise KeyError
    with pytest.raises(ValueError, match="read-only"):
        array[0] = 4
    with pytest.raises(ValueError):
        array.flags.writeable = True
    assert array.tolist() == [3] * 16


def test_a_token_is_read_only_unless_it_says_otherwise(client):
    buffer = client.allocate(8)
    with th.connect() as reader, pytest.raises(th.ReadOnly):
        reader.open(buffer.share()).write()
    with th.connect() as writer, writer.open(buffer.share(writable=True)).write() as array:
        array[:] = 9
    assert buffer.map().tolist() == [9] * 8


def test_a_view_outlives_its_buffer_and_client_and_is_never_reused(client):
    with client.allocate(4096) as buffer, buffer.write() as array:
        array[:] = 1
    with client.allocate(4096).write() as other:
        other[:] = 2
    client.close()
    gc.collect()
    assert array.sum() == 4096


def test_dropping_handles_releases_and_a_buffer_keeps_its_client(daemon):
    buffer = th.connect(cache_bytes=0).allocate(64)
    gc.collect()
    assert buffer.share() and held(daemon) == {buffer.id}
    del buffer
    wait_until(lambda: not held(daemon) and not daemon.json("clients")["clients"])


def test_a_released_buffer_keeps_its_id_and_refuses_the_rest(client, daemon):
    buffer = client.allocate(64)
    token, id = buffer.share(), buffer.id
    buffer.release()
    buffer.release()
    assert buffer.closed and buffer.id == id and repr(buffer) == "<Buffer, closed>"
    for use in (buffer.read, buffer.share, buffer.fileno, lambda: buffer.size):
        with pytest.raises(th.Closed):
            use()
    with pytest.raises(th.UnknownToken):
        client.open(token)


def test_release_all_closes_every_buffer(client, daemon):
    buffers = [client.allocate(64) for _ in range(3)]
    client.release_all()
    assert not held(daemon)
    with pytest.raises(th.Closed):
        buffers[0].read()


def test_a_kept_token_holds_its_buffer_until_it_is_opened(client):
    with th.connect() as sender, sender.allocate(64) as buffer:
        buffer.used = 10
        token = buffer.share(keep=60)
    assert client.open(token).used == 10


def test_reused_memory_is_zeroed_on_request(client):
    with client.allocate(4096) as buffer, buffer.write() as array:
        array[:] = 255
    del array
    assert not client.allocate(4096, zero=True).map().any()


def test_regions_have_views_of_their_own(client):
    buffer = client.allocate(128)
    buffer.regions = [th.Region("boxes", 64, th.Tensor((2, 4), "int32"))]
    with buffer.write(region="boxes") as boxes:
        boxes[:] = -1
    assert buffer.map().tolist() == [0] * 64 + [255] * 32 + [0] * 32
    assert buffer.regions == (th.Region("boxes", 64, th.Tensor((2, 4), "int32")),)
    with pytest.raises(th.NotFound, match="scores"):
        buffer.read(region="scores")
    for offset in (121, 2**64 - 4):
        with pytest.raises(th.InvalidArgument, match="does not fit"):
            buffer.read(region=th.Region("past the end", offset, 8))


def test_a_kept_buffer_outlives_its_creator_until_it_is_removed(client):
    with th.connect() as creator:
        weights = creator.keep("weights", th.Tensor(4))
        assert weights.created
        with weights.write() as array:
            array[:] = 5
        weights.commit(seal=True)
    again = client.keep("weights", th.Tensor(4))
    assert not again.created and not again.writable and again.map().tolist() == [5] * 4
    assert client.open_kept("weights").id == client.open_id(again.id).id
    client.remove("weights")
    with pytest.raises(th.NotFound):
        client.open_kept("weights")


def test_imported_planes_are_read_from_their_own_fds(client):
    def memfd(content):
        fd = os.memfd_create("plane", os.MFD_ALLOW_SEALING)
        os.write(fd, content.ljust(4096, b"\0"))
        fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        return open(fd, "rb")

    with memfd(b"\1" * 8) as luma, memfd(b"\0\0\2\3\2\3") as chroma:
        assert client.import_fd(luma, 4).map().tolist() == [1] * 4
        image = client.import_fds([luma, chroma], th.Image("NV12", 4, 2, planes=[(0, 4), (2, 4)]))
        fd, offset = image.locate(image.layout.planes[1].offset)
        assert os.path.sameopenfile(fd, chroma.fileno()) and offset == 2
    with image.read() as (y, uv):
        assert (y.tolist(), uv.tolist()) == ([[1] * 4] * 2, [[[2, 3], [2, 3]]])


def test_numpy_takes_buffers_by_dlpack_and_keeps_them_read_only(client):
    buffer = client.from_dlpack(np.arange(6, dtype=np.int16).reshape(2, 3).T, name="copy")
    assert (buffer.name, buffer.layout) == ("copy", th.Tensor((3, 2), "int16"))
    writable_array(buffer)[0, 0] = 7
    with th.connect() as reader:
        array = np.from_dlpack(reader.open(buffer.share()))
    assert array.tolist() == [[7, 3], [1, 4], [2, 5]] and not array.flags.writeable
    with pytest.raises(BufferError, match="planar"):
        np.from_dlpack(client.allocate(th.Image("NV12", 2, 2)))
    with pytest.raises(TypeError, match="share its memory"):
        copy.deepcopy(buffer)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda c: c.allocate(0), th.InvalidArgument, "size 0"),
        (lambda c: c.allocate(2**45), th.Exhausted, "host"),
        (lambda c: c.allocate((2, 3)), TypeError, "a Tensor, an Image"),
        (lambda c: c.allocate(8, "name"), TypeError, "incompatible"),
        (lambda c: c.allocate(8, heap="tape"), th.UnknownHeap, "tape"),
        (lambda c: c.allocate(8, devices="radar"), th.UnknownDevice, "radar"),
        (lambda c: c.allocate(8, name="\udcff"), th.InvalidArgument, "UTF-8"),
        (lambda c: c.allocate(8, needs=th.Needs(caching="hot")), th.InvalidArgument, "uncached"),
        (lambda c: c.allocate(8, timeout=float("nan")), th.InvalidArgument, "NaN"),
        (lambda c: c.open("nonsense"), th.UnknownToken, "token"),
        (lambda c: c.subscribe("s", policy="newest"), th.InvalidArgument, "latest, lossless"),
        (lambda c: c.subscribe("s", depth=-1), th.InvalidArgument, "depth"),
        (lambda c: c.publish("s", 8, pool=[8]), TypeError, "Buffers"),
        (lambda c: c.from_dlpack([1]), TypeError, "DLPack"),
        (lambda c: th.connect(dir=f"{c.dir}/none", timeout=0), th.NoDaemon, "none"),
    ],
)
def test_bad_calls_name_their_cause_and_leave_the_client_usable(client, call, error, message):
    with pytest.raises(error, match=message):
        call(client)
    assert client.allocate(8).size == 8
