"""Named buffers that outlive their creator, and the race to create one."""

import os

import pytest
from integration.faults.probes import MIB, holds, names, put, refused, settles

import tensorheap as th


def creator(fill):
    with th.connect() as client:
        yield
        weights = client.keep("weights", MIB)
        if weights.created:
            with weights.write() as array:
                array[: MIB // 2] = fill
                yield "half written"
                array[MIB // 2 :] = fill
            weights.commit(seal=True)
        with weights.read() as array:
            yield weights.created, os.fstat(weights.fileno()).st_ino, set(array.tobytes())


def started(spawn, fills):
    children = [spawn(creator, fill) for fill in fills]
    for child in children:
        child.result()
    return children


def test_it_outlives_its_creator_until_it_is_removed(daemon, spawn):
    (child,) = started(spawn, [1])
    assert child.step() == "half written"
    _, inode, _ = child.step()
    child.kill()
    settles(lambda: daemon.json("clients")["clients"], [])
    daemon.crash()
    with th.connect() as client:
        weights = client.open_kept("weights")
        assert holds(weights, 1) and not weights.writable
        assert os.fstat(weights.fileno()).st_ino == inode
        daemon.run("rm", "weights")
        with refused("not_found", "weights"):
            client.open_kept("weights")
        assert holds(weights, 1)
        assert client.keep("weights", MIB).created
        weights.release()
        settles(daemon.buffers, [])


@pytest.mark.parametrize("crash", [False, True])
def test_racers_get_one_buffer_and_none_sees_it_half_written(daemon, spawn, crash):
    children = started(spawn, [1, 2, 3, 4])
    for child in children:
        child.resume()
    settles(lambda: sum(child.ready() for child in children), 1)
    (winner,) = [child for child in children if child.ready()]
    assert winner.result() == "half written"
    if crash:
        daemon.crash()
    with th.connect() as client, refused(("not_found", "busy", "timeout")):
        client.open_kept("weights", timeout=0.1)
    assert not any(child.ready() for child in children)

    winner.resume()
    created, inodes, contents = zip(*(child.result() for child in children), strict=True)
    assert created == tuple(child is winner for child in children)
    assert len(set(inodes)) == 1
    assert list(contents) == [{children.index(winner) + 1}] * 4
    assert names(daemon) == ["weights"]


def test_if_the_creator_dies_a_waiter_starts_over(daemon, spawn):
    first, second = started(spawn, [1, 2])
    assert first.step() == "half written"
    second.resume()
    assert not second.ready(0.1)
    first.kill()
    assert second.result() == "half written"
    created, _, contents = second.step()
    assert created and contents == {2}
    assert names(daemon) == ["weights"]


def test_one_that_is_released_unfinished_frees_its_name(daemon):
    with th.connect() as client:
        put(client.keep("weights", 4096), 1)
        again = client.keep("weights", 4096)
        assert again.created and holds(again, 0)


def test_a_reader_may_wait_for_it_to_be_made(daemon, spawn):
    def reader():
        with th.connect() as client:
            yield
            return holds(client.open_kept("weights", timeout=60), 3)

    child = spawn(reader)
    child.result()
    child.resume()
    assert not child.ready(0.1)
    with th.connect() as client:
        weights = client.keep("weights", 4096)
        put(weights, 3)
        weights.commit()
    assert child.result()


def test_the_same_name_with_another_layout_is_refused(daemon):
    with th.connect() as client, th.connect() as other:
        client.keep("weights", th.Tensor((4,), "float32")).commit()
        with refused("layout_mismatch", "float32[4]", "int32[4]"):
            other.keep("weights", th.Tensor((4,), "int32"))


def test_unless_it_is_sealed_its_own_user_can_still_write_it(daemon):
    with th.connect() as first, th.connect() as second:
        for name, seal in (("open", False), ("sealed", True)):
            made = first.keep(name, 4096)
            made.commit(seal=seal)
            assert made.writable == second.open_kept(name).writable == (not seal)
