"""Sizes that vary, empty tensors and records."""

import copy
import pickle

import numpy as np
import pytest
from integration.faults.probes import refused
from integration.pipelines.helpers import BOXES, RESULT, boxes, contents, next_contents
from support.dlpack import writable_array

import tensorheap as th


@pytest.mark.parametrize("layout", [BOXES, RESULT, RESULT.complete(), RESULT["mask"]], ids=repr)
def test_layouts_with_bounds_are_values(layout):
    for same in (
        pickle.loads(pickle.dumps(layout)),
        copy.deepcopy(layout),
        layout.complete(),
        eval(repr(layout), vars(th)),
    ):
        assert same == layout and hash(same) == hash(layout) and same.nbytes == layout.nbytes


def test_a_bound_is_not_a_length_and_admits_what_is_within_it():
    assert th.Tensor((100, 6), "float32") != BOXES and BOXES.nbytes == 2400
    assert th.Tensor(th.UpTo(3)).shape == (th.UpTo(3),)
    assert th.Tensor((3, 6), "float32").matches(BOXES)
    assert not th.Tensor((101, 6), "float32").matches(BOXES)


def test_a_record_is_an_ordered_mapping_that_cannot_change():
    assert list(RESULT) == ["boxes", "mask"] and RESULT["boxes"] == BOXES and len(RESULT) == 2
    assert "label" not in RESULT and RESULT.get("label") is None
    assert th.Record({"a/b": 4}, size=BOXES) == th.Record({"a/b": th.Blob(4), "size": BOXES})
    assert th.Record(a=1, b=2) != th.Record(b=2, a=1)
    with refused("not_found", "'label'", "'boxes', 'mask'"):
        RESULT["label"]
    with pytest.raises(TypeError):
        RESULT["boxes"] = BOXES


@pytest.mark.parametrize(
    ("layout", "error", "message"),
    [
        (th.Record(), th.InvalidArgument, "at least one field"),
        (th.Record({f"f{n}": 1 for n in range(33)}), th.TooLarge, "limit is 32"),
        (th.Record({"x" * 64: 1}), th.TooLarge, "limit is 63"),
        (th.Record({"": 1}), th.InvalidArgument, "cannot name a field"),
        (th.Record(inner=RESULT), th.InvalidArgument, "is a record"),
        (th.Record(x="float32"), TypeError, "a layout must be"),
        (th.Record(a=64, b=64).at([0, 0], 128), th.InvalidArgument, "overlap"),
        (
            th.Record({f"f{n}": th.Tensor([th.UpTo(1)] * 8) for n in range(9)}),
            th.TooLarge,
            "limit is 64",
        ),
        (th.Tensor(th.UpTo(-1)), th.InvalidArgument, "negative"),
        (th.Tensor(th.UpTo(2**62)), th.TooLarge, "."),
        (th.Tensor(2**63 + 5), th.TooLarge, "overflows"),
        (th.Image("RGB", 2**31 + 5, 1), th.TooLarge, "width"),
        (th.Blob(th.UpTo(5)), TypeError, "not UpTo"),
    ],
)
def test_bad_layouts_are_refused_with_their_cause(layout, error, message):
    with pytest.raises(error, match=message):
        layout.complete()


def test_another_process_sees_the_sizes_that_a_record_was_given(client, spawn):
    def read():
        subscriber = th.connect().subscribe("results")
        yield
        with subscriber.receive(timeout=30) as frame:
            yield frame.layout, frame.bounds, contents(frame)

    results, reader = client.publish("results", RESULT), spawn(read)
    reader.result()
    frame = results.acquire(timeout=30)
    assert frame.layout == th.Record(
        boxes=th.Tensor((100, 6), "float32"), mask=th.Image("GRAY8", 640, 640)
    )
    frame.resize(boxes=(3, 6), mask=(120, 160))
    with frame.write() as fields:
        fields["boxes"][:] = boxes(3)
        fields["mask"][:] = 8
        fields["mask"] += 1
    frame.send()
    layout, bounds, fields = reader.step()
    assert layout == th.Record(boxes=th.Tensor((3, 6), "float32"), mask=th.Image("GRAY8", 160, 120))
    assert bounds == RESULT == results.layout
    assert np.array_equal(fields["boxes"], boxes(3))
    assert fields["mask"].shape == (120, 160, 1) and (fields["mask"] == 9).all()


def test_views_dlpack_and_the_layout_follow_each_frame_in_the_same_buffers(client):
    layout = th.Tensor((th.UpTo(5), 2, th.UpTo(7)), "int16")
    publisher, subscriber = client.publish("s", layout), client.subscribe("s", depth=1, hold=1)
    sizes = {}
    for rows, columns in [(5, 7), (1, 3), (0, 7), (4, 0), (2, 6)] * 8:
        sent = np.arange(rows * 2 * columns, dtype="int16").reshape(rows, 2, columns)
        frame = publisher.acquire()
        assert frame.layout.shape == (5, 2, 7)
        frame.resize(sent.shape)
        writable_array(frame)[...] = sent
        frame.send()
        with subscriber.receive(timeout=30) as frame:
            assert frame.layout == th.Tensor(sent.shape, "int16") and frame.used == sent.nbytes
            assert np.array_equal(contents(frame), sent)
            assert np.array_equal(np.from_dlpack(frame), sent)
            sizes.setdefault(frame.id, set()).add(sent.shape)
    assert max(map(len, sizes.values())) > 1


def test_shortening_the_first_axis_keeps_the_contents(client):
    publisher, subscriber = client.publish("s", BOXES), client.subscribe("s")
    frame = publisher.acquire()
    with frame.write() as array:
        array[:] = boxes(100)
        frame.resize((3, 6))
        assert array.shape == (100, 6)
    frame.send()
    assert np.array_equal(next_contents(subscriber), boxes(3))


@pytest.mark.parametrize(("height", "width"), [(2, 4), (5, 7), (0, 8), (48, 64)])
def test_a_planar_image_varies_plane_by_plane(client, height, width):
    publisher = client.publish("s", th.Image("NV12", th.UpTo(64), th.UpTo(48)))
    subscriber = client.subscribe("s", needs=th.Needs(stride_alignment=128))
    chance = np.random.default_rng(1)
    shapes = (height, width), ((height + 1) // 2, (width + 1) // 2, 2)
    planes = [chance.integers(256, size=shape, dtype="uint8") for shape in shapes]
    publisher.send(planes)
    with subscriber.receive(timeout=30) as frame, frame.read() as seen:
        assert (frame.layout.width, frame.layout.height) == (width, height)
        assert all(map(np.array_equal, seen, planes))


def test_a_size_that_does_not_fit_is_refused_and_changes_nothing(client):
    frame = client.publish("s", RESULT).acquire()
    frame.resize(mask=(2, 2))
    before = frame.layout
    for sizes, code, words in [
        ({"mask": (9, 9), "boxes": (101, 6)}, "too_large", ["boxes", 101, 100]),
        ({"mask": (9, 641)}, "too_large", ["mask", "width", 640]),
        ({"boxes": (3, 5)}, "layout_mismatch", ["fixed at 6"]),
        ({"boxes": 3}, "layout_mismatch", ["2 lengths"]),
        ({"boxes": (-1, 6)}, "invalid_argument", ["negative"]),
        ({"boxes": (2**63 + 1, 6)}, "too_large", ["bound is 100"]),
        ({"mask": (9, 9), "label": (1,)}, "not_found", ["label", "boxes", "mask"]),
    ]:
        with refused(code, *words):
            frame.resize(**sizes)
        assert frame.layout == before
    with refused("invalid_argument", "Name one of its fields"):
        frame.resize((3, 6))
    with pytest.raises(TypeError):
        frame.resize()
    with refused("not_found", "not a record"):
        client.publish("t", BOXES).acquire().resize(boxes=(3, 6))
    frame.send()
    with refused("closed"):
        frame.resize(boxes=(3, 6))


def test_a_records_views_are_a_mapping_that_ends_with_its_scope(client):
    publisher, subscriber = client.publish("s", RESULT), client.subscribe("s")
    frame = publisher.acquire()
    with frame.write() as fields:
        assert list(fields) == ["boxes", "mask"] and "label" not in fields
        with refused("not_found", "'label'", "'boxes', 'mask'"):
            fields["label"]
        with pytest.raises(TypeError, match="Write into it"):
            fields["boxes"] = boxes(100)
        frame.send()
        assert not any(array.flags.writeable for array in fields.values())
    with subscriber.receive(timeout=30) as frame, frame.read() as fields:
        assert not fields["boxes"].flags.writeable
        # Before 2.1, NumPy exports no read-only array.
        if np.lib.NumpyVersion(np.__version__) >= "2.1.0":
            assert np.from_dlpack(fields["boxes"]).ctypes.data == fields["boxes"].ctypes.data
        with pytest.raises(BufferError, match="pick a field: boxes, mask"):
            np.from_dlpack(frame)


def test_records_and_empty_tensors_can_be_allocated_and_shared(connect):
    owner, other = connect("owner"), connect("other")
    record = owner.allocate(
        th.Record(picture=th.Image("NV12", 4, 2), none=th.Tensor((0, 6)), tag=3, boxes=BOXES)
    )
    with record.write() as fields:
        fields["picture"][1][:] = 5
        fields["tag"][:] = list(b"cat")
    opened = other.open(record.share())
    fields = opened.map()
    assert opened.layout == record.layout and fields["tag"].tobytes() == b"cat"
    assert fields["picture"][1].tolist() == [[[5, 5], [5, 5]]]
    assert (fields["none"].shape, fields["boxes"].shape) == ((0, 6), (100, 6))
    for empty in owner.allocate(th.Tensor((0, 6), "float32")), owner.from_dlpack(boxes(0)):
        assert np.from_dlpack(other.open(empty.share())).shape == (0, 6)


def test_a_subscriber_can_expect_bounds(client):
    publisher = client.publish("s", th.Tensor((th.UpTo(50), 6), "float32"))
    subscriber = client.subscribe("s", layout=BOXES)
    with refused("layout_mismatch"):
        client.subscribe("s", layout=th.Tensor((th.UpTo(10), 6), "float32"))
    publisher.send(boxes(2))
    assert next_contents(subscriber).shape == (2, 6)


def test_a_forwarded_frame_keeps_its_sizes(connect):
    source, stage = connect("source").publish("in", RESULT), connect("stage")
    inlet, outlet = stage.subscribe("in"), stage.publish("out", RESULT, forward_only=True)
    viewer = connect("viewer").subscribe("out")
    for count in [3, 0, 100, 7] * 10:
        source.send({"boxes": boxes(count), "mask": np.ones((count, 9), "uint8")}, timeout=30)
        outlet.forward(inlet.receive(timeout=30), timeout=30)
        fields = next_contents(viewer)
        assert np.array_equal(fields["boxes"], boxes(count))
        assert fields["mask"].shape == (count, 9, 1)


def test_the_most_sizes_fit_beside_the_longest_origin_and_metadata(client):
    layout = th.Record({f"f{n}": th.Tensor((th.UpTo(40), th.UpTo(3))) for n in range(32)})
    publisher, subscriber = client.publish("s", layout), client.subscribe("s")
    sent = {f"f{n}": np.full((n, n % 4), n, "uint8") for n in range(32)}
    origin, metadata = ("x" * 255, 2**64 - 1, 2**63), bytes(range(256))
    publisher.send(sent, origin=origin, metadata=metadata)
    with subscriber.receive(timeout=30) as frame:
        assert (frame.origin, frame.metadata) == (origin, metadata)
        assert all(np.array_equal(array, sent[name]) for name, array in contents(frame).items())
