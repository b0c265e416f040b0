"""A safetensors file in one kept buffer."""

import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes  # noqa: F401
import numpy
import pytest
import safetensors.numpy

import tensorheap as th
from tensorheap._safetensors_file import DTYPES, File
from tensorheap.safetensors import load


@pytest.fixture
def client(daemon):
    with th.connect() as connected:
        yield connected


@pytest.fixture
def path(tmp_path):
    return save(tmp_path / "model.safetensors", 1)


def save(path, value, length=1000):
    tensors = {"w": numpy.full(length, value, "float32"), "a": numpy.arange(3, dtype="uint8")}
    safetensors.numpy.save_file(tensors, path, metadata={"made": "here"})
    return path


def write_raw(path, tensors):
    """`tensors` has a dtype code, a shape and bytes for each name."""
    header, data = {}, b""
    for name, (code, shape, content) in tensors.items():
        offsets = [len(data), len(data) + len(content)]
        header[name] = {"dtype": code, "shape": shape, "data_offsets": offsets}
        data += content
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def every_dtype(path):
    random = numpy.random.default_rng(1)
    tensors = {"odd": ("U8", [3], b"abc")}  # What follows is not aligned in the file.
    for code, (bits, _) in DTYPES.items():
        tensors[code] = (code, [3, 8], bytes(24) if code == "BOOL" else random.bytes(3 * bits))
    write_raw(path, tensors)
    return {name: content for name, (_, _, content) in tensors.items()}


def permissions(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, allowed = line.split()[:2]
        start, end = (int(edge, 16) for edge in span.split("-"))
        if start <= address < end:
            return allowed
    raise AssertionError("the address is not mapped")


def test_tensors_come_by_name_and_not_even_their_loader_can_write_them(client, daemon, path):
    weights = load(client, path)
    assert weights.keys() == {"w", "a"} and weights.metadata == {"made": "here"}
    assert weights["w"].tolist() == [1] * 1000 and weights["a"].tolist() == [0, 1, 2]
    assert not weights["w"].flags.writeable and permissions(weights["w"].ctypes.data) == "r--s"
    (buffer,) = daemon.buffers()
    assert buffer["kept"] and buffer["sealed"] and buffer["name"].startswith("model.safetensors")
    with client.open_kept(buffer["name"]).read(region="a") as array:
        assert array.tolist() == [0, 1, 2]


def test_every_dtype_keeps_its_bits(client, tmp_path):
    contents = every_dtype(tmp_path / "all")
    weights = load(client, tmp_path / "all")
    assert {name: array.tobytes() for name, array in weights.items()} == contents
    for code, (bits, name) in DTYPES.items():
        expected = (name, (3, 8)) if bits >= 8 else ("uint8", (3, bits))
        assert (weights[code].dtype.name, weights[code].shape) == expected
        assert weights[code].ctypes.data % 64 == 0


@pytest.mark.full
def test_pytorch_gets_what_the_library_itself_gives_and_a_module_uses_it_in_place(client, tmp_path):
    import safetensors.torch
    import torch

    contents = every_dtype(tmp_path / "all")
    weights = load(client, tmp_path / "all", framework="torch")
    with safetensors.safe_open(tmp_path / "all", "pt") as file:
        for name, tensor in weights.items():
            assert tensor.view(torch.uint8).numpy().tobytes() == contents[name]
            if not name.startswith("F6"):
                expected = file.get_tensor(name)
                assert (tensor.dtype, tensor.shape) == (expected.dtype, expected.shape)

    original, image = torch.nn.Linear(8, 4).bfloat16(), torch.rand(2, 8).bfloat16()
    safetensors.torch.save_file(original.state_dict(), tmp_path / "linear")
    weights = load(client, tmp_path / "linear", framework="torch")
    shared = torch.nn.Linear(8, 4, device="meta")
    shared.load_state_dict(weights, assign=True)
    assert torch.equal(shared(image), original(image))
    assert permissions(shared.weight.data_ptr()) == "r--s"


def test_odd_shapes_and_names(client, tmp_path):
    shapes = {"": [], "empty": [0, 3], "n" * 300: [2], "\0\x1b": [1], "deep": [1] * 12, "é": [4]}
    tensors = {name: ("I16", shape, b"\7\0" * math.prod(shape)) for name, shape in shapes.items()}
    weights = load(client, write_raw(tmp_path / "1.5", tensors))
    assert {name: list(array.shape) for name, array in weights.items()} == shapes
    assert all((array == 7).all() for array in weights.values())
    assert load(client, write_raw(tmp_path / os.fsdecode(b"\xff"), {})) == {}


def test_more_tensors_than_regions_have_room_for(client, tmp_path):
    tensors = {f"{index:0250}": ("U8", [1], b"\7") for index in range(9000)}
    weights = load(client, write_raw(tmp_path / "many", tensors))
    assert len(weights) == 9000 and weights.buffer.regions == ()


def test_processes_that_race_fill_one_buffer(daemon, tmp_path):
    path = save(tmp_path / "model", 2, 1 << 20)
    script = """
import sys, tensorheap as th, tensorheap.safetensors
client = th.connect()
print(flush=True), input()
weights = th.safetensors.load(client, sys.argv[1])
print(weights.buffer.id, weights["w"].min())
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen([sys.executable, "-c", script, path], **pipes) for _ in range(4)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        print(file=racer.stdin, flush=True)
    answers = {racer.communicate()[0] for racer in racers}
    (buffer,) = daemon.buffers()
    assert answers == {f"{buffer['id']} 2.0\n"}
    assert daemon.json("heaps")["heaps"][0]["allocations"] == 1


def test_a_second_load_reads_no_tensor(client, path, monkeypatch):
    first = load(client, path)
    monkeypatch.delattr(File, "read")
    assert load(client, path).buffer.id == first.buffer.id
    path.with_name("link").symlink_to(path)
    assert load(client, path.with_name("link")).buffer.id == first.buffer.id


@pytest.mark.parametrize("length", [1000, 2000])
def test_a_changed_file_replaces_its_buffer_and_old_tensors_stay(client, daemon, path, length):
    old = load(client, path)
    new = load(client, save(path.with_name("next"), 2, length).replace(path))
    assert old["w"].tolist() == [1] * 1000 and new["w"].tolist() == [2] * length
    assert [each["id"] for each in daemon.buffers() if each["kept"]] == [new.buffer.id]


def test_a_name_is_shared_by_copies_of_a_file_and_refused_to_others(client, path, tmp_path):
    first = load(client, path, name="weights")
    copy = shutil.copy(path, tmp_path / "copy")
    assert load(client, copy, name="weights").buffer.id == first.buffer.id
    client.keep("unrelated", th.Tensor((2, 2))).commit()
    for file, name in [(save(tmp_path / "other", 2), "weights"), (path, "unrelated")]:
        with pytest.raises(th.Conflict, match=f"'{name}' holds something other"):
            load(client, file, name=name)
    assert client.open_kept("weights").id == first.buffer.id


@pytest.mark.parametrize(
    "damage",
    [
        lambda good: b"",
        lambda good: good[:-1],
        lambda good: good + b"\0",
        lambda good: b"\xff" * 8 + good[8:],
        lambda good: good.replace(b"F32", b"F64"),
        lambda good: good.replace(b"F32", b"Q99"),
        lambda good: good.replace(b"{", b"[", 1),
    ],
)
def test_a_damaged_file_is_named_and_takes_no_memory(client, daemon, path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(th.BadFile, match=r"model\.safetensors' is not a safetensors file: ."):
        load(client, path)
    assert daemon.buffers() == []


def test_what_is_no_file_is_refused(client, path, tmp_path):
    with pytest.raises(th.NotFound, match="absent"):
        load(client, tmp_path / "absent")
    os.mkfifo(tmp_path / "fifo")
    for other in (tmp_path, tmp_path / "fifo"):
        with pytest.raises(th.BadFile, match="not a regular file"):
            load(client, other)
    with pytest.raises(th.InvalidArgument, match="'numpy' or 'torch'"):
        load(client, path, framework="jax")


@pytest.mark.parametrize(("growth", "message"), [(-100, "cut short"), (100, "changed")])
def test_a_file_that_changes_under_the_loader_is_not_kept(
    client, path, monkeypatch, growth, message
):
    read, size = File.read, path.stat().st_size
    with monkeypatch.context() as patch:
        patch.setattr(File, "read", lambda *a: (os.truncate(path, size + growth), read(*a)))
        with pytest.raises(th.BadFile, match=message):
            load(client, path)
    assert load(client, save(path, 3))["w"][0] == 3
