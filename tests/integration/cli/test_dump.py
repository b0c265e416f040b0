"""NumPy and Pillow read what `tensorheap dump` writes."""

import io
import os
import subprocess

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from support.daemon import BIN

import tensorheap as th

PADDED = th.Needs(stride_alignment=64, height_alignment=16)
DTYPES = "uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 float64 bool complex64"


@pytest.fixture
def dump(daemon, tmp_path):
    def run(source, name, *options):
        daemon.run("dump", getattr(source, "id", source), "-o", tmp_path / name, *options)
        return tmp_path / name

    return run


def noise(shape, dtype="uint8"):
    return numpy.random.default_rng(1).integers(0, 127, shape).astype(dtype)


def filled(client, layout, *arrays, **options):
    buffer = client.allocate(layout, **options)
    with buffer.write() as views:
        for view, array in zip(views if len(arrays) > 1 else [views], arrays, strict=True):
            view[...] = numpy.reshape(array, view.shape)
    return buffer


def pixels(path):
    with Image.open(path) as image:
        return numpy.asarray(image)


def test_tensors_of_every_type_and_rank(client, dump):
    cases = [((3, 5), dtype) for dtype in DTYPES.split()]
    for shape, dtype in [*cases, ((), "int32"), ((7,), "int32"), ((2,) * 8, "complex128")]:
        array = noise(shape, dtype)
        loaded = numpy.load(dump(filled(client, th.Tensor(shape, dtype), array), "x.NPY"))
        assert_array_equal(loaded, array, strict=True)


@pytest.mark.parametrize("strides", [(256, 32, 4), (4, 8, 24), (512, 128, 8)])
def test_strides_are_honoured(client, dump, strides):
    array = noise((2, 3, 5), "float32")
    buffer = filled(client, th.Tensor(array.shape, "float32", strides=strides), array)
    assert_array_equal(numpy.load(dump(buffer, "x.npy")), array)
    assert dump(buffer, "x.bin").read_bytes() == array.tobytes()
    as_it_lies = dump(buffer, "x.bin", "--format", "padded").read_bytes()
    assert_array_equal(numpy.ndarray(array.shape, "float32", as_it_lies, strides=strides), array)


def test_one_region_of_an_arena_and_bfloat16(client, dump):
    values = numpy.array([1.5, -2, 0.25], "float32")
    arena = client.allocate(256)
    arena.regions = [th.Region("logits", 64, th.Tensor(3, "bfloat16"))]
    with arena.write() as array:
        array[64:70] = (values.view("uint32") >> 16).astype("uint16").view("uint8")
    assert_array_equal(numpy.load(dump(arena, "x.npy", "--region", "logits")), values, strict=True)


def test_a_kept_blob_goes_to_standard_output_up_to_its_used_size(client):
    buffer = client.keep("note", 4096)
    with buffer.write() as array:
        array[:5] = list(b"hello")
    buffer.used = 5
    buffer.commit()
    command = [BIN / "tensorheap", "dump", "note", "-o", "-"]
    assert subprocess.check_output(command) == b"hello"
    as_npy = subprocess.check_output([*command, "--format", "npy"])
    assert numpy.load(io.BytesIO(as_npy)).tobytes() == b"hello"


def test_packed_images_in_every_byte_order(client, dump):
    for format in [name for name in th.pixel_formats() if set(name) <= set("RGBAX")]:
        array = noise((5, 7, len(format)))
        buffer = filled(client, th.Image(format, 7, 5), array, needs=PADDED)
        order = [format.index(channel) for channel in "RGBA" if channel in format]
        assert_array_equal(pixels(dump(buffer, "x.png")), array[..., order])
        assert_array_equal(numpy.load(dump(buffer, "x.npy")), array)


@pytest.mark.parametrize(("format", "dtype"), [("GRAY8", "uint8"), ("GRAY16", "uint16")])
def test_gray_images_keep_every_bit(client, dump, format, dtype):
    array = noise((5, 7), dtype) * (numpy.iinfo(dtype).max // 127)
    buffer = filled(client, th.Image(format, 7, 5), array, needs=PADDED)
    assert_array_equal(pixels(dump(buffer, "x.png")), array)


def yuv_planes(format, y, u, v):
    """`u` and `v` have half the rows and columns of `y`, rounded up."""
    tall_u, tall_v = (plane.repeat(2, 0)[: len(y)] for plane in (u, v))
    even_y = numpy.pad(y, [(0, 0), (0, y.shape[1] % 2)])
    chroma = numpy.dstack([tall_u, tall_v]).reshape(even_y.shape)
    return {
        "NV12": [y, numpy.dstack([u, v])],
        "NV21": [y, numpy.dstack([v, u])],
        "NV16": [y, chroma],
        "I420": [y, u, v],
        "YV12": [y, v, u],
        "P010": [y.astype("uint16") << 8, numpy.dstack([u, v]).astype("uint16") << 8],
        "YUYV": [numpy.dstack([even_y, chroma])],
        "UYVY": [numpy.dstack([chroma, even_y])],
    }[format]


@pytest.mark.parametrize("format", ["NV12", "NV21", "NV16", "I420", "YV12", "P010", "YUYV", "UYVY"])
def test_yuv_images_of_odd_size_convert_as_pillow_does(client, dump, format):
    y, (u, v) = noise((5, 7)) * 2, noise((2, 3, 4)) * 2
    buffer = filled(client, th.Image(format, 7, 5), *yuv_planes(format, y, u, v), needs=PADDED)
    whole = [y, *(plane.repeat(2, 0).repeat(2, 1)[:5, :7] for plane in (u, v))]
    expected = Image.frombytes("YCbCr", (7, 5), numpy.dstack(whole).tobytes()).convert("RGB")
    got = pixels(dump(buffer, "x.png", "--yuv", "jpeg"))
    assert_allclose(got.astype(int), numpy.asarray(expected), atol=1)


@pytest.mark.parametrize(
    ("options", "red"), [([], (81, 90, 240)), (["--yuv", "bt709"], (63, 102, 240))]
)
def test_the_red_of_each_standard_is_red(client, dump, options, red):
    planes = [numpy.full((2, 2), red[0]), red[1:]]
    got = pixels(dump(filled(client, th.Image("NV12", 2, 2), *planes), "x.png", *options))
    assert_allclose(got[1, 1].astype(int), (255, 0, 0), atol=1)


def test_planes_follow_one_another_or_come_singly(client, dump):
    y, uv = noise((4, 6)), noise((2, 3, 2))
    buffer = filled(client, th.Image("NV12", 6, 4), y, uv, needs=PADDED)
    assert_array_equal(numpy.load(dump(buffer, "x.npy")), numpy.vstack([y, uv.reshape(2, 6)]))
    assert_array_equal(numpy.load(dump(buffer, "x.npy", "--plane", 1)), uv)
    assert_array_equal(pixels(dump(buffer, "x.png", "--plane", 0)), y)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_a_channels_first_tensor_is_stretched_to_a_picture(client, dump, dtype):
    array = noise((1, 3, 5, 7), dtype) - 60
    got = pixels(dump(filled(client, th.Tensor(array.shape, dtype), array), "x.png"))
    exact = array[0].transpose(1, 2, 0).astype(float)
    assert_allclose(got, (exact - exact.min()) / numpy.ptp(exact) * 255, atol=0.5)


def test_a_stream_gives_one_whole_frame(daemon, dump, stage):
    code = """
        publisher = client.publish("camera", th.Image("RGB", 320, 240))
        ready()
        for count in range(10**9):
            frame = publisher.acquire()
            with frame.write() as array:
                array[:] = count % 255 + 1
            frame.send()
    """
    stage("camera", code)
    got = pixels(dump("camera", "x.png"))
    assert got.shape == (240, 320, 3)
    assert got.min() == got.max() > 0


def test_it_fits_beside_a_default_subscriber_in_a_drivers_pool_of_four(client, dump, stage):
    code = """
        layout = th.Image("GRAY8", 32, 24)
        pool = [client.allocate(layout) for _ in range(4)]
        publisher = client.publish("camera", layout, pool=pool)
        ready()
        for count in range(10**9):
            frame = publisher.acquire()
            with frame.write() as array:
                array[:] = count % 255 + 1
            frame.send()
            time.sleep(0.005)
    """
    stage("camera", code)
    viewer = client.subscribe("camera")
    held = [viewer.receive(timeout=60) for _ in range(2)]
    got = pixels(dump("camera", "x.png", "--timeout", "60s"))
    assert got.min() == got.max() > 0
    last = held.pop()
    sequence = last.sequence
    last.release()
    assert viewer.receive(timeout=60).sequence > sequence


def test_a_failure_names_its_cause_and_leaves_the_old_file(daemon, client, tmp_path):
    blob, vector = client.allocate(64), client.allocate(th.Tensor(9))
    idle = client.publish("idle", 64)
    output = tmp_path / "old.png"
    output.write_text("old")
    for arguments, status, cause in [
        ([blob.id], 1, "no width and height"),
        ([vector.id], 1, "uint8[9] is no picture"),
        ([blob.id, "--plane", 0], 2, "no plane 0"),
        ([blob.id, "--region", "x"], 4, 'no region "x"'),
        (["999"], 4, "999"),
        (["absent", "--timeout", 0], 4 if os.geteuid() == 0 else 1, '"absent"'),
        ([idle.name, "--timeout", "10ms"], 1, "no frame came"),
        ([blob.id, "-f", "raw", "-o", "/dev/full"], 1, "No space left"),
    ]:
        done = daemon.run("dump", "-o", output, *arguments, check=False)
        assert done.returncode == status
        assert cause in done.stderr
    assert list(tmp_path.iterdir()) == [output]
    assert output.read_text() == "old"
