"""Arenas from Python, with a real daemon."""

import gc
import mmap
import os
import subprocess
import sys

import numpy
import pytest
from support.daemon import wait_until

import tensorheap as th

VECTOR = th.Tensor((100,), "float32")


@pytest.fixture
def client(daemon):
    with th.connect(cache_bytes=0) as client:
        yield client


def two_storages():
    group = th.ArenaGroup()
    group.add_storage("cpu").add_tensor("input", VECTOR, lower=0, upper=1)
    npu = group.add_storage("npu", heap="host", alignment=4096)
    npu.add_tensor("hidden", 10, lower=0, upper=2)
    npu.add_variable("state", th.Tensor((4,), "int8", quantization=th.Quantization(0.5, -3)))
    return group


def test_another_process_opens_a_group_and_finds_its_tensors(client):
    group = two_storages()
    group.allocate(client)
    with group.write("input") as array:
        array[:] = 2
    script = """
import sys, tensorheap as th
group = th.ArenaGroup.open(th.connect(), sys.argv[1])
with group.read("input") as x, group.write("state") as state:
    print(group.storage_names, x.sum(), state.tolist(), group.find("state").offset)
    state[0] = 9
"""
    output = subprocess.check_output(
        [sys.executable, "-c", script, group.share(writable=True)], text=True
    )
    assert output == "('cpu', 'npu') 200.0 [-3, -3, -3, -3] 4096\n"
    place = group.find("state")
    assert os.pread(place.fd, 2, place.offset) == b"\x09\xfd"
    group.reset_variables()
    with group.read("state") as state:
        assert state.tolist() == [-3] * 4
        assert state.ctypes.data == place.address


def test_show_lists_the_tensors(daemon, client):
    group = two_storages()
    group.allocate(client)
    shown = daemon.run("show", group.storage("npu").buffer_id).stdout
    assert all(word in shown for word in ("npu", "hidden", "state", "int8[4]", "4096"))


def test_a_failure_leaves_no_memory_behind(daemon, client):
    group = two_storages()
    group.add_storage("missing", heap="dma:none").add_persistent("weights", 16)
    with pytest.raises(th.UnknownHeap, match='storage "missing"'):
        group.allocate(client)
    assert not group.has_memory
    wait_until(lambda: daemon.buffers() == [])

    def refuse(size, alignment):
        raise MemoryError(f"{size} at {alignment}")

    group = two_storages()
    group.add_storage("custom", allocator=refuse, alignment=32).add_persistent("weights", 40)
    with pytest.raises(MemoryError, match="64 at 32"):
        group.allocate(client)
    assert not group.has_memory
    wait_until(lambda: daemon.buffers() == [])


def test_memory_comes_and_goes_between_runs(daemon, client):
    group = two_storages()
    for _ in range(3):
        with group:
            group.allocate(client)
            assert sorted(buffer["name"] for buffer in daemon.buffers()) == ["cpu", "npu"]
            assert group.find("state").offset == 4096
        wait_until(lambda: daemon.buffers() == [])
        with pytest.raises(th.Closed, match="no memory"):
            group.find("state")


def test_a_custom_allocator_can_give_a_descriptor():
    fd = os.memfd_create("custom")
    os.ftruncate(fd, 8192)
    group = th.ArenaGroup()
    arena = group.add_storage(
        "own", allocator=lambda size, _: (mmap.mmap(fd, size, offset=4096), fd, 4096)
    )
    arena.add_tensor("x", VECTOR, lower=0, upper=1)
    arena.add_persistent("tag", 2)
    group.allocate()
    del group
    gc.collect()
    with arena.write("tag") as tag:
        tag[:] = list(b"ok")
    assert not tag.flags.writeable
    place = arena.find("tag")
    assert (place.fd, place.offset) == (fd, 4096 + 400)
    assert os.pread(fd, 2, place.offset) == b"ok"
    os.close(fd)


def test_the_callers_memory_stays_pinned_while_it_is_used():
    arena = th.Arena()
    arena.add_tensor("x", VECTOR, lower=0, upper=1)
    with pytest.raises(th.Exhausted, match="needed 400, only 256 available"):
        arena.place(mmap.mmap(-1, 256))
    with pytest.raises(TypeError, match="writable"):
        arena.place(bytes(400))
    memory = mmap.mmap(-1, 400)
    arena.place(memory)
    with pytest.raises(th.Unsupported):
        arena.share()
    with arena.write("x") as array:
        array[:] = 1
    arena.deallocate()
    with pytest.raises(BufferError):
        memory.close()
    assert array.sum() == 100
    del array
    memory.close()


def test_an_arena_in_a_buffer_names_its_regions(client):
    arena = th.Arena()
    arena.add_tensor("x", VECTOR, lower=0, upper=1)
    buffer = client.allocate(1000)
    with pytest.raises(th.LayoutMismatch, match="no arena"):
        th.Arena.open(client, buffer.share())
    arena.place(buffer)
    arena.add_persistent("late", 16)
    assert [(region.name, region.offset) for region in buffer.regions] == [("x", 0), ("late", 976)]
    with th.connect() as other, pytest.raises(th.ReadOnly):
        th.Arena.open(other, arena.share()).write("x")


def test_spare_bytes_leave_room_for_later(client):
    arena = th.Arena(spare_bytes=64)
    scratch = arena.request_scratch(3, 100)
    arena.allocate(client)
    arena.add_persistent("late", 64)
    assert (arena.find(scratch).size, arena.find("late").offset) == (100, 112)
    with pytest.raises(th.Exhausted, match="needed 192, only 176 available"):
        arena.add_persistent("too much", 1)


def test_two_models_that_run_in_turn_share_the_head_but_not_their_state(client, tmp_path):
    from unit.planner.tflite_models import greedy_trap, pack

    model = greedy_trap()
    model.stored.tensors[0].name = "input"
    model.tensor([8], "uint8", scale=1, zero=128, isVariable=True, name="state")
    arena = th.Arena()
    arena.add_model(model.save(tmp_path / "model.tflite"), name="first")
    arena.add_model(pack(model.model), name="second")
    usage = arena.usage()
    assert (usage.head_bytes, usage.activation_bytes, usage.total_bytes) == (640, 2560, 672)
    assert "variables   32 bytes" in str(usage)
    arena.allocate(client)
    with arena.write("first/state") as state:
        state[:] = 1
    for name in ("first/input", "second/input", "second/t1"):
        with arena.write(name) as array:
            array[:] = numpy.nan
    with arena.read("first/state") as first, arena.read("second/state") as second:
        assert (set(first), set(second)) == ({1}, {128})

    arena.deallocate()
    with pytest.raises(th.Conflict, match="already has"):
        arena.add_model(pack(model.model), name="first")
    assert arena.usage() == usage


def test_real_models_fit_an_arena_in_the_daemon(client, corpus):
    arena = th.Arena()
    arena.add_model(corpus / "models/face_landmark_with_attention.tflite", name="face")
    arena.add_model(corpus / "models/keyword_scrambled.tflite", name="keyword", in_place=True)
    arena.allocate(client)
    assert arena.usage().head_bytes == 1924704
    assert th.Arena.open(client, arena.share()).regions == arena.regions

    vela = th.Arena()
    vela.add_model(corpus / "models/person_detect_vela.tflite")
    vela.allocate(client)
    assert [region.offset for region in vela.regions] == [0] * 4


def test_names_must_be_clear():
    group = two_storages()
    group.storage("npu").add_persistent("input", 1)
    with pytest.raises(th.Conflict, match='"cpu" and "npu" both have'):
        group.find("input")
    with pytest.raises(th.NotFound):
        group.find("nothing")
    with pytest.raises(th.Conflict):
        group.add_storage("cpu")
    with pytest.raises(th.InvalidArgument, match="needs a client"):
        group.allocate()
    with pytest.raises(th.InvalidArgument, match="power of two"):
        th.Arena(alignment=3)


def test_an_allocator_cannot_change_the_group_under_way():
    group = th.ArenaGroup()
    group.add_storage("own", allocator=lambda *_: group.deallocate()).add_persistent("x", 1)
    with pytest.raises(th.Busy):
        group.allocate()


@pytest.mark.parametrize(
    "asked", [{"needs": th.Needs(address_alignment=4096)}, {"devices": ["npu"]}]
)
def test_each_tensor_has_the_alignment_that_its_device_needs(start_daemon, asked):
    start_daemon("devices.npu.address_alignment = 4096")
    arena = th.Arena()
    for name in "ab":
        arena.add_tensor(name, th.Blob(1000), lower=0, upper=2)
    with th.connect() as client:
        arena.allocate(client, **asked)
        assert sorted(arena.find(name).offset for name in "ab") == [0, 4096]
