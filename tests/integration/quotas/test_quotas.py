"""Quotas, heap limits, guarantees, waiting for memory, and reloading them."""

import pytest
from integration.access.users import ALICE, BOB, CAROL, needs_root
from integration.faults.probes import (
    MIB,
    holds,
    names,
    put,
    receives,
    refused,
    reload,
    send,
    settles,
)

import tensorheap as th


def connect(**options):
    return th.connect(cache_bytes=0, **options)


def heap(daemon):
    return next(each for each in daemon.json("heaps")["heaps"] if each["name"] == "host")


@pytest.mark.parametrize("table", ["quotas.per_client", "heaps.host.per_client"])
@pytest.mark.parametrize("quota", ['bytes = "3M"', "buffers = 3"])
def test_a_clients_quota_binds_that_client_alone(start_daemon, table, quota):
    start_daemon(f"[{table}]\n{quota}")
    with connect() as greedy, connect() as other:
        held = [greedy.allocate(MIB) for _ in range(3)]
        with refused("quota_exceeded", "1.0 MiB", "quota of 3", "per client"):
            greedy.allocate(MIB)
        other.allocate(MIB)
        held.pop().release()
        greedy.allocate(MIB)


@needs_root
@pytest.mark.parametrize(
    "table", ["quotas.per_user", "heaps.host.per_user", f"quotas.users.{ALICE.uid}"]
)
@pytest.mark.parametrize("quota", ['bytes = "3M"', "buffers = 3"])
def test_a_users_quota_binds_all_their_clients_and_nobody_elses(start_daemon, table, quota):
    start_daemon(f"[{table}]\n{quota}")
    clients = [ALICE.connect() for _ in range(4)]
    _held = [client.allocate(MIB) for client in clients[:3]]
    with refused("quota_exceeded", ALICE.uid, "quota of 3", "per user"):
        clients[3].allocate(MIB)
    BOB.connect().allocate(MIB)
    clients[0].close()
    clients[3].allocate(MIB)


@needs_root
def test_one_user_can_be_given_more_than_the_rest(start_daemon):
    start_daemon(f'[quotas.per_user]\nbytes = "1M"\n[quotas.users.{ALICE.uid}]\nbytes = "4M"')
    ALICE.connect().allocate(4 * MIB)
    with refused("quota_exceeded"):
        BOB.connect().allocate(2 * MIB)


@pytest.mark.parametrize("table", ["per_client", "per_user"])
def test_streams(start_daemon, table):
    start_daemon(f"[quotas.{table}]\nstreams = 2")
    with connect() as client:
        publisher, _subscriber = client.publish("a", 64), client.subscribe("b")
        with refused("quota_exceeded", "streams"):
            client.publish("c", 64)
        with refused("quota_exceeded", "streams"):
            client.subscribe("c")
        publisher.close()
        client.subscribe("c")


@needs_root
def test_connections(start_daemon):
    start_daemon("[quotas.per_user]\nconnections = 3")
    clients = [ALICE.connect() for _ in range(3)]
    with refused("quota_exceeded", "connections"):
        ALICE.connect()
    BOB.connect()
    for _ in range(20):
        clients.pop().close()
        clients.append(ALICE.connect())


def test_a_full_heap_says_what_is_needed_what_is_free_and_who_has_the_rest(start_daemon):
    daemon = start_daemon('[heaps.host]\nlimit = "10M"')
    with connect(name="detector") as detector, connect(name="overlay") as overlay:
        _held = overlay.allocate(2 * MIB), detector.allocate(7 * MIB)
        with refused("exhausted", "3.0 MiB", "1.0 MiB", "10.0 MiB", "host") as caught:
            overlay.allocate(3 * MIB)
        assert 0 < str(caught.value).index("detector") < str(caught.value).rindex("overlay")
        assert (heap(daemon)["used"], heap(daemon)["failures"]) == (9 * MIB, 1)


def test_a_pool_that_does_not_fit_leaves_nothing_and_fits_once_there_is_room(start_daemon):
    daemon = start_daemon('[heaps.host]\nlimit = "8M"')
    with connect() as client:
        hog = client.allocate(5 * MIB, name="hog")
        with refused("exhausted"):
            client.publish("camera", MIB, hold=6)
        assert names(daemon) == ["hog"]
        hog.release()
        client.publish("camera", MIB, hold=6)


def test_a_pools_growth_is_charged_to_the_joiner(start_daemon):
    daemon = start_daemon('[quotas.per_client]\nbytes = "4M"')
    with connect(name="source") as source, connect(name="sink") as sink:
        publisher = source.publish("camera", MIB, hold=4)
        with refused("quota_exceeded", "sink"):
            sink.subscribe("camera", depth=3, hold=2)
        subscriber = sink.subscribe("camera", depth=2, hold=2)
        charged = {each["name"]: each["bytes"] for each in daemon.json("clients")["clients"]}
        assert charged == {"source": 4 * MIB, "sink": 4 * MIB}
        send(publisher, 1)
        assert receives(subscriber, 1)


def test_the_reuse_cache_counts_but_never_causes_a_failure(start_daemon):
    daemon = start_daemon('[quotas.per_client]\nbytes = "4M"')
    with th.connect() as client:
        client.allocate(3 * MIB).release()
        assert [buffer["cached"] for buffer in daemon.buffers()] == [True]
        assert heap(daemon)["used"] == 3 * MIB
        assert client.allocate(4 * MIB).size == 4 * MIB


@needs_root
def test_passing_buffers_to_another_client_does_not_dodge_a_quota(start_daemon):
    start_daemon('[quotas.per_user]\nbytes = "2M"')
    with ALICE.connect() as hoarder:
        hoard = []
        with refused("quota_exceeded"):
            for _ in range(3):
                with ALICE.connect() as maker:
                    buffer = maker.allocate(MIB)
                    hoard.append(hoarder.open(buffer.share()))
        assert len(hoard) == 2


@needs_root
@pytest.mark.parametrize("leave", ["kept", "in a token"])
def test_what_outlives_its_client_still_counts_against_its_user(start_daemon, leave):
    start_daemon('[quotas.per_user]\nbytes = "1M"')
    with ALICE.connect() as alice:
        if leave == "kept":
            alice.keep("weights", MIB).commit()
        else:
            alice.allocate(MIB).share(keep=3600)
    with refused("quota_exceeded"):
        ALICE.connect().allocate(MIB)


@needs_root
def test_a_greedy_user_cannot_take_what_is_guaranteed_to_the_camera(start_daemon):
    daemon = start_daemon(f'[heaps.host]\nlimit = "10M"\nguarantees = {{ {ALICE.uid} = "4M" }}')
    with ALICE.connect(cache_bytes=0) as camera, BOB.connect(cache_bytes=0) as greedy:
        hoard = [greedy.allocate(MIB) for _ in range(6)]
        for client in (greedy, CAROL.connect()):
            with refused("exhausted", "guarantee"):
                client.allocate(MIB)
        _frames = [camera.allocate(MIB) for _ in range(4)]
        with refused("exhausted"):
            camera.allocate(MIB)
        # A guarantee is a floor and not a ceiling.
        hoard.pop().release()
        camera.allocate(MIB).release()
        hoard.append(greedy.allocate(MIB))
        assert heap(daemon)["used"] == 10 * MIB


@pytest.mark.parametrize("freed_by", ["release", "death", "reload", "release after a restart"])
def test_an_allocation_waits_for_memory(start_daemon, spawn, freed_by):
    def hog():
        with connect() as client:
            with client.allocate(2 * MIB):
                yield
            yield

    def waiter():
        with connect() as client:
            return client.allocate(MIB, timeout=60).size
        yield

    daemon = start_daemon('[heaps.host]\nlimit = "2M"')
    holder = spawn(hog)
    holder.result()
    waiting = spawn(waiter)
    assert not waiting.ready(0.2)
    if "restart" in freed_by:
        daemon.crash()
        assert not waiting.ready(0.1)
    if freed_by == "death":
        holder.kill()
    elif freed_by == "reload":
        reload(daemon, '[heaps.host]\nlimit = "3M"')
    else:
        holder.step()
    assert waiting.ready(30) and waiting.result() == MIB


def test_a_wait_for_memory_ends_with_the_reason(start_daemon):
    daemon = start_daemon('[heaps.host]\nlimit = "2M"')
    with connect(name="hog") as client:
        held = client.allocate(2 * MIB)
        with refused("timeout", "hog", "2.0 MiB"):
            client.allocate(MIB, timeout=0.1)
        held.release()
        settles(daemon.buffers, [])


def test_what_can_never_fit_is_not_waited_for(start_daemon):
    start_daemon('[heaps.host]\nlimit = "2M"')
    with connect() as client, refused("too_large", "2.0 MiB"):
        client.allocate(3 * MIB, timeout=None)


def test_a_lower_quota_applies_at_once_and_takes_nothing_away(daemon):
    with connect() as client:
        held = [client.allocate(MIB) for _ in range(3)]
        put(held[0], 1)
        reload(daemon, '[quotas.per_client]\nbytes = "2M"')
        for _ in range(2):
            with refused("quota_exceeded"):
                client.allocate(MIB)
            held.pop().release()
        client.allocate(MIB)
        assert holds(held[0], 1)


@pytest.mark.parametrize(
    "bad", ["[quotas", "[quotas.per_client]\nbufers = 9", "[quotas.per_client]\nbuffers = -1"]
)
def test_a_bad_file_leaves_the_old_one_in_force_even_through_a_restart(start_daemon, bad):
    daemon = start_daemon("[quotas.per_client]\nbuffers = 1")
    with connect() as client:
        _held = client.allocate(64)
        assert "config.toml:" in reload(daemon, bad)
        for _ in range(2):
            with refused("quota_exceeded"):
                client.allocate(64)
            daemon.crash()
        reload(daemon, "[quotas.per_client]\nbuffers = 2")
        client.allocate(64)
