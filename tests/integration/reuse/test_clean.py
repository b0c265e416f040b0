"""A shared buffer that everyone has released cleanly returns to its creator."""

import multiprocessing
import pickle

import pytest
from integration.reuse.helpers import (
    MIB,
    address,
    filled,
    forked_child,
    hand_over,
    is_reused,
    number,
    values,
)

import tensorheap as th


@pytest.mark.parametrize("creator_first", [True, False])
def test_it_comes_back_under_a_new_id_and_is_still_mapped(maker, reader, creator_first):
    ids, tokens, addresses = [], [], set()
    for value in range(3):
        made = filled(maker, value)
        for token in tokens:
            with pytest.raises(th.UnknownToken):
                reader.open(token)
        tokens.append(made.share())
        opened = reader.open(tokens[-1])
        assert (opened.id, values(opened)) == (made.id, {value})
        assert made.created and not opened.created
        ids.append(made.id)
        addresses.add((address(made), address(opened)))
        for buffer in (made, opened) if creator_first else (opened, made):
            buffer.release()
        with open("/proc/self/maps") as maps:
            assert maps.read().count(f"/memfd:th:{ids[0]}:") == 2
    assert ids == [ids[0], f"{ids[0]}.1", f"{ids[0]}.2"]
    assert len(addresses) == 1


def test_nothing_of_its_last_use_remains_but_the_bytes(maker, reader):
    with filled(maker, 7, name="first") as first:
        first.used = 5
        first.regions = [th.Region("head", 0, th.Blob(4))]
        reader.open(first.share(writable=True)).release()
    with maker.allocate(th.Tensor((500, 512), "int32"), name="second") as second:
        assert number(second) == number(first)
        with reader.open(second.share()) as opened:
            assert (opened.name, opened.layout) == ("second", second.layout)
            assert (opened.used, opened.regions, opened.writable) == (second.size, (), False)
            assert values(opened) == {0x07070707}
    with maker.allocate(MIB, zero=True) as third:
        assert (number(third), values(third)) == (number(first), {0})


def test_a_reader_that_kept_it_mapped_for_reading_can_write_its_next_use(maker, reader):
    hand_over(maker, reader)
    with filled(maker, 2) as made, reader.open(made.share(writable=True)) as opened:
        with opened.write() as array:
            array[:] = 3
        assert values(made) == {3}


def test_it_waits_for_every_handle_and_every_token(maker, reader):
    with filled(maker, 1) as made:
        token, pending = made.share(), made.share(keep=600)
        once, twice = reader.open(token), reader.open(token)
    once.release()
    assert not is_reused(maker, made)
    twice.release()
    assert not is_reused(maker, made)
    with reader.open(pending) as last:
        assert values(last) == {1}
    assert is_reused(maker, made)


@pytest.mark.parametrize("viewer", ["maker", "reader"])
def test_it_waits_for_the_last_view(maker, reader, viewer):
    with filled(maker, 1) as made, reader.open(token := made.share()) as opened:
        view = (made if viewer == "maker" else opened).map()
    with pytest.raises(th.UnknownToken):
        reader.open(token)
    assert not is_reused(maker, made)
    assert (view == 1).all()
    del view
    assert is_reused(maker, made)


def test_a_reader_that_has_no_cache_or_has_closed_does_not_stand_in_the_way(maker):
    with th.connect(cache_bytes=0) as frugal:
        assert is_reused(maker, hand_over(maker, frugal))
    with filled(maker, 1) as made, th.connect() as leaving:
        opened = leaving.open(made.share())
        assert values(opened) == {1}
    assert is_reused(maker, made)


def test_a_fork_with_no_view_alive_does_not_stand_in_the_way(maker, reader):
    with filled(maker, 1) as made, reader.open(made.share()), forked_child(lambda: 0):
        pass
    assert is_reused(maker, made)


def test_a_record_with_a_long_description_is_opened_and_reused(maker, reader):
    scales = [0.5] * 20_000
    layout = th.Tensor((len(scales),), "int8", quantization=th.Quantization(scales))
    for reuses in ("", ".1"):
        with maker.allocate(layout) as made:
            token = made.share(keep=600)
        with reader.open(token) as opened:
            assert opened.id == number(made) + reuses
            assert len(opened.layout.quantization.scales) == len(scales)


@pytest.mark.parametrize("moment", ["held", "in a token", "viewed", "idle"])
def test_it_comes_back_through_a_restart(daemon, maker, reader, moment):
    def crash_if(now):
        if now == moment:
            daemon.crash()

    with filled(maker, 1) as made:
        token = made.share(keep=600)
    crash_if("in a token")
    with reader.open(token) as opened:
        view = opened.map()
        crash_if("held")
    crash_if("viewed")
    assert not is_reused(maker, made)
    del view
    crash_if("idle")
    assert is_reused(maker, made)


def test_pickles_go_round_in_one_buffer(maker):
    numbers = set()
    for value in range(5):
        with filled(maker, value) as made:
            pickled = pickle.dumps(made)
        with pickle.loads(pickled) as arrived:
            assert values(arrived) == {value}
            numbers.add(number(arrived))
    assert len(numbers) == 1


def produce(queue, count):
    with th.connect() as client:
        for index in range(count):
            with filled(client, index % 256) as buffer:
                queue.put(buffer)
        queue.close()
        queue.join_thread()


def test_a_queue_between_processes_goes_round_in_a_few_buffers(daemon):
    context = multiprocessing.get_context("fork")
    queue = context.Queue(2)
    sender = context.Process(target=produce, args=(queue, 300))
    sender.start()
    numbers = set()
    for index in range(300):
        with queue.get(timeout=30) as buffer, buffer.read() as array:
            assert (array == index % 256).all()
            numbers.add(number(buffer))
    sender.join()
    assert len(numbers) < 30
