"""`tensorheap dump` of records, of sizes that vary, and of retained frames."""

import io
import subprocess
import zipfile

import numpy
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from support.daemon import BIN, wait_until

import tensorheap as th

BOXES = th.Tensor((th.UpTo(100), 6), "float32")
MASK = th.Image("GRAY8", th.UpTo(64), th.UpTo(48))
RESULT = th.Record(boxes=BOXES, mask=MASK)


def ramp(shape, dtype="uint8"):
    return numpy.arange(numpy.prod(shape)).reshape(shape).astype(dtype)


@pytest.fixture
def retained(client):
    """Publishes one frame, which stays for late subscribers."""
    publishers = []

    def publish(layout, contents):
        publishers.append(client.publish(f"out-{len(publishers)}", layout, retain=1))
        publishers[-1].send(contents, timeout=30)
        return publishers[-1].name

    return publish


def dumped(source, *options):
    command = [BIN / "tensorheap", "dump", source, "-o", "-", *options]
    return io.BytesIO(subprocess.check_output(command))


@pytest.mark.parametrize("shape", [(3, 5), (0, 5), (3, 0), (4, 7)])
def test_a_tensor_is_written_at_its_actual_size(retained, shape):
    array = ramp(shape, "int16")
    name = retained(th.Tensor((th.UpTo(4), th.UpTo(7)), "int16"), array)
    assert_array_equal(numpy.load(dumped(name, "-f", "npy")), array, strict=True)
    assert_array_equal(numpy.load(dumped(name, "-f", "npz"))["arr_0"], array, strict=True)
    assert dumped(name).read() == array.tobytes()


@pytest.mark.parametrize(("height", "width"), [(4, 6), (0, 6), (4, 0)])
def test_a_planar_image_is_written_at_its_actual_size(client, height, width):
    publisher = client.publish("crops", th.Image("NV12", th.UpTo(64), th.UpTo(48)), retain=1)
    frame = publisher.acquire()
    frame.resize((height, width))
    with frame.write() as (luma, chroma):
        luma[...], chroma[...] = 1, 2
    frame.send()
    expected = [1] * (height * width) + [2] * (height * width // 2)
    assert list(dumped("crops").read()) == expected
    assert list(numpy.load(dumped("crops", "-f", "npy")).flat) == expected


@pytest.mark.parametrize("count", [0, 3])
def test_a_record_is_written_whole_or_by_field(daemon, retained, tmp_path, count):
    fields = {"boxes": ramp((count, 6), "float32"), "mask": ramp((5, 7))}
    name = retained(RESULT, fields)
    daemon.run("dump", name, "-o", tmp_path / "all.NPZ")
    with zipfile.ZipFile(tmp_path / "all.NPZ") as archive:
        assert archive.testzip() is None
    with numpy.load(tmp_path / "all.NPZ") as arrays:
        assert list(arrays) == ["boxes", "mask"]
        assert_array_equal(arrays["boxes"], fields["boxes"], strict=True)
        assert_array_equal(arrays["mask"][..., 0], fields["mask"])
    assert dumped(name).read() == fields["boxes"].tobytes() + fields["mask"].tobytes()
    boxes = numpy.load(dumped(name, "--field", "boxes", "-f", "npy"))
    assert_array_equal(boxes, fields["boxes"], strict=True)
    with Image.open(dumped(name, "--field", "mask", "-f", "png")) as picture:
        assert_array_equal(numpy.asarray(picture), fields["mask"])


def test_buffers_that_are_records_or_empty(client):
    large = ramp(100_000, "int32")
    record = client.allocate(th.Record(large=th.Tensor(100_000, "int32"), none=th.Tensor((0, 2))))
    with record.write() as fields:
        fields["large"][:] = large
    with numpy.load(dumped(record.id, "-f", "npz")) as arrays:
        assert_array_equal(arrays["large"], large, strict=True)
        assert arrays["none"].shape == (0, 2)
    empty = client.allocate(th.Tensor((2, 0), "float32"))
    assert numpy.load(dumped(empty.id, "-f", "npy")).shape == (2, 0)


def test_a_pool_buffer_is_written_at_its_largest(daemon, client):
    _publisher = client.publish("results", RESULT)
    with numpy.load(dumped(daemon.buffers()[0]["id"], "-f", "npz")) as arrays:
        assert (arrays["boxes"].shape, arrays["mask"].shape) == ((100, 6), (48, 64, 1))


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ("-f npy", 2, "--field"),
        ("-f png", 2, "--field"),
        ("--field score", 4, "boxes"),
        ("--field mask -f png", 1, "a PNG cannot be 7x0"),
    ],
)
def test_what_cannot_be_written_says_why(daemon, retained, tmp_path, options, status, cause):
    name = retained(RESULT, {"boxes": ramp((1, 6), "float32"), "mask": ramp((0, 7))})
    done = daemon.run("dump", name, "-o", tmp_path / "x", *options.split(), check=False)
    assert (done.returncode, list(tmp_path.iterdir())) == (status, [])
    assert cause in done.stderr


def test_a_service_is_no_stream(daemon, client):
    _service = client.serve("detect", reply=BOXES)
    done = daemon.run("dump", "detect", "-o", "-", check=False)
    assert done.returncode == 4
    assert "is a service" in done.stderr


def test_it_gets_the_last_retained_frame_of_a_finished_publisher(client):
    publisher = client.publish("counts", th.Tensor(1), retain=3)
    for count in range(5):
        publisher.send(numpy.uint8([count]), timeout=30)
    publisher.finish()
    assert [dumped("counts").read() for _ in range(2)] == [b"\4", b"\4"]


def test_it_takes_nothing_from_a_group(daemon, client):
    member = client.subscribe("counts", policy="lossless", group="crew")
    publisher = client.publish("counts", th.Tensor(1))
    command = [BIN / "tensorheap", "dump", "counts", "-o", "-", "--timeout", "30"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as dump:
        wait_until(lambda: len(daemon.json("streams")["streams"][0]["subscribers"]) == 2)
        publisher.send(numpy.uint8([7]), timeout=30)
        assert dump.stdout.read() == b"\7"
    with member.receive(timeout=30) as frame, frame.read() as array:
        assert (array[0], frame.redelivered) == (7, False)
