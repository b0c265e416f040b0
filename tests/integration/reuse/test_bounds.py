"""What caches pin is bounded, counted, shown, and given up."""

import contextlib
import os
import resource

import pytest
from integration.reuse.helpers import MIB, filled, hand_over, is_reused, memory_pinned, values

import tensorheap as th


def names(processes):
    return sorted(process["name"] for process in processes)


def cached_bytes(daemon):
    return {each["name"]: each["cached_bytes"] for each in daemon.json("clients")["clients"]}


def findings(daemon):
    found = daemon.json("leaks", check=False)["findings"]
    return [each for each in found if each["pid"] == os.getpid()]


def test_ls_shows_an_idle_buffer_on_its_creators_account(daemon, maker, reader):
    hand_over(maker, reader)
    (listed,) = daemon.buffers()
    assert (listed["cached"], listed["shared"], listed["holders"]) == (True, False, [])
    assert listed["owner"]["name"] == "maker"
    assert names(listed["mapped_by"]) == ["maker", "reader"]
    assert cached_bytes(daemon) == {"maker": MIB, "reader": 0}
    assert "cached, mapped by 2" in daemon.run("ls", "--client", "reader").stdout
    assert findings(daemon) == []


def test_shared_and_unshared_buffers_have_one_limit_and_the_latest_stay(daemon, reader):
    with th.connect(name="maker", cache_bytes=4 * MIB) as maker:
        for shared, size in (False, MIB), (True, MIB // 2), (False, MIB // 4):
            batch = [filled(maker, 1, size) for _ in range(20)]
            for buffer in batch:
                if shared:
                    reader.open(buffer.share()).release()
                buffer.release()
                assert cached_bytes(daemon)["maker"] <= 4 * MIB
            assert {each["size"] for each in daemon.buffers()} == {size}


def test_a_reader_keeps_only_so_much_mapped(daemon, maker):
    with th.connect(name="reader", cache_bytes=2 * MIB) as reader:
        for buffer in [filled(maker, 1) for _ in range(5)]:
            reader.open(buffer.share()).release()
            buffer.release()
        mapped = ["reader" in names(each["mapped_by"]) for each in daemon.buffers()]
        assert mapped == [False, False, False, True, True]


def test_a_creator_without_a_cache_gets_nothing_back(daemon, reader):
    with th.connect(cache_bytes=0) as maker:
        hand_over(maker, reader)
        assert (daemon.buffers(), memory_pinned()) == ([], 0)


@pytest.mark.parametrize("end", ["release_all", "close"])
def test_it_goes_with_its_creators_cache_though_the_reader_makes_no_call(
    daemon, maker, reader, end
):
    hand_over(maker, reader)
    getattr(maker, end)()
    assert (daemon.buffers(), memory_pinned()) == ([], 0)
    assert findings(daemon) == []


@pytest.mark.parametrize("limit", ["[heaps.host]\nlimit", "[quotas.per_user]\nbytes"])
@pytest.mark.parametrize("wanted", ["a buffer", "a pool"])
def test_pressure_frees_it_though_neither_client_makes_a_call(start_daemon, limit, wanted):
    daemon = start_daemon(f'{limit} = "4M"')
    with th.connect() as maker, th.connect() as reader, th.connect() as needy:
        hand_over(maker, reader, size=3 * MIB)
        with needy.allocate(2 * MIB) if wanted == "a buffer" else needy.publish("a", MIB, hold=2):
            assert not any(each["cached"] for each in daemon.buffers())
            assert memory_pinned() <= 4 * MIB
        assert all(each["refusals"] == 0 for each in daemon.json("clients")["clients"])


def test_one_that_cannot_be_reused_is_counted_until_its_last_mapping_goes(daemon, maker, reader):
    with filled(maker, 1) as made:
        reader.open(made.share()).release()
        made.fileno()
    assert cached_bytes(daemon) == {"maker": 0, "reader": MIB}
    assert findings(daemon) == []
    assert not is_reused(maker, made, size=64)
    reader.allocate(64)
    assert [each for each in daemon.buffers() if each["size"] == MIB] == []
    assert memory_pinned() < MIB


def test_a_reader_that_is_out_of_descriptors_gives_up_its_mappings_and_loses_nothing(maker, reader):
    hand_over(maker, reader, size=64)
    with filled(maker, 7) as made:
        token = made.share(keep=600)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.ExitStack() as undo:
        undo.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
        with contextlib.suppress(OSError):
            while True:
                undo.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        assert values(reader.open(token)) == {7}
