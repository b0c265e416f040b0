"""Streams flow while the daemon is down, calls wait for it, and it comes back knowing all."""

import contextlib
import os
import random
import shutil
import signal
import time

import pytest
from integration.faults.actors import all_advance
from integration.faults.probes import (
    MIB,
    holds,
    names,
    put,
    receives,
    refused,
    resources,
    resources_at_rest,
    send,
    settles,
    store_has_caught_up,
    timeless,
)
from support.daemon import BIN, stop, wait_until
from support.procfs import open_files, thread_states

import tensorheap as th


@contextlib.contextmanager
def down(daemon):
    """The serving process is dead, and its parent is kept from starting the next."""
    previous = daemon.pid
    # Stopped too early, the parent would hold a link's end open, which a running one never does.
    wait_until(lambda: store_has_caught_up(daemon))
    stop(daemon.process.pid)
    os.kill(previous, signal.SIGKILL)
    try:
        wait_until(lambda: thread_states(previous) == {"Z"})
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    wait_until(lambda: daemon.pid not in (None, previous))


def upgrade(daemon):
    previous = daemon.pid
    daemon.process.send_signal(signal.SIGUSR2)
    wait_until(lambda: daemon.pid not in (None, previous))


def everything(daemon):
    return timeless([daemon.json(command) for command in ("ls", "clients", "streams")])


class Household:
    """Two clients with one of everything, which then sit idle."""

    def __init__(self):
        self.owner, self.guest = th.connect(name="owner"), th.connect(name="guest")
        self.tensor = self.owner.allocate(th.Tensor((2, 3), "float32"), name="tensor")
        put(self.tensor, 5)
        self.token = self.tensor.share()
        self.borrowed = self.guest.open(self.token)
        self.in_transit = self.owner.allocate(100, name="in transit").share(keep=3600)
        weights = self.owner.keep("weights", 4096)
        put(weights, 6)
        weights.commit(seal=True)
        weights.release()
        self.owner.allocate(MIB, name="cached").release()
        self.publisher = self.owner.publish("idle", th.Image("RGB", 32, 32))
        self.subscriber = self.guest.subscribe("idle", policy="lossless")
        self.early = self.guest.subscribe("later")
        send(self.publisher, 8)

    def check_and_close(self):
        with self.owner, self.guest, th.connect() as newcomer:
            assert holds(newcomer.open(self.token), 5)
            assert newcomer.open(self.in_transit).name == "in transit"
            assert holds(newcomer.open_kept("weights"), 6)
            with refused("already_published"):
                newcomer.publish("idle", 64)
            joiner = newcomer.subscribe("idle")
            send(self.publisher, 9)
            assert receives(self.subscriber, 8) and receives(self.subscriber, 9)
            assert receives(joiner, 9)
            later = newcomer.publish("later", 64)
            send(later, 3)
            assert receives(self.early, 3)
            newcomer.remove("weights")


@pytest.mark.parametrize(
    ("seed", "kills"), [(1, 100), pytest.param(2, 500, marks=pytest.mark.full)]
)
def test_kills_under_load_lose_no_frame_fail_no_call_and_leak_nothing(daemon, actor, seed, kills):
    empty = resources_at_rest(daemon)
    household = Household()
    before = timeless(daemon.buffers())
    ids = {buffer["id"] for buffer in before}

    subscriber = actor("lossless", "camera")
    wait_until(lambda: "camera" in str(daemon.json("streams")))
    publisher, churners = actor("publisher", "camera"), [actor("churn"), actor("churn")]
    cast = [publisher, subscriber, *churners]
    chance = random.Random(seed)
    for _ in range(kills):
        # Otherwise the next kill falls while the daemon is still taking its clients back.
        if chance.random() < 0.7:
            all_advance(cast)
        time.sleep(chance.uniform(0, 0.005))
        daemon.crash()
        if chance.random() < 0.2:
            assert [each for each in timeless(daemon.buffers()) if each["id"] in ids] == before
    all_advance(cast)

    assert publisher.stop() == subscriber.answer(), "frames sent and frames received"
    for churner in churners:
        churner.stop()
    settles(lambda: timeless(daemon.buffers()), before)
    household.check_and_close()
    for each in cast:
        each.kill()
    settles(daemon.buffers, [])
    settles(lambda: resources(daemon), empty)


@pytest.mark.parametrize(
    "restart", [lambda daemon: daemon.crash(), upgrade], ids=["crash", "upgrade"]
)
def test_everything_comes_back_for_clients_that_sat_idle(daemon, restart):
    household = Household()
    before = everything(daemon)
    for _ in range(3):
        restart(daemon)
        assert everything(daemon) == before
    household.check_and_close()


def test_an_upgrade_starts_the_program_that_is_now_installed(start_daemon, actor, tmp_path):
    installed = tmp_path / "tensorheapd"
    shutil.copy(BIN / "tensorheapd", installed)
    shutil.copy(BIN / "tensorheap", tmp_path)
    daemon = start_daemon(programs=tmp_path)
    cast = [actor("lossless", "camera"), actor("publisher", "camera"), actor("churn")]
    all_advance(cast)

    shutil.copy(installed, tmp_path / "new")
    (tmp_path / "new").rename(installed)
    assert os.stat(f"/proc/{daemon.pid}/exe").st_ino != installed.stat().st_ino
    upgrade(daemon)
    assert os.stat(f"/proc/{daemon.pid}/exe").st_ino == installed.stat().st_ino
    all_advance(cast)


def test_a_stream_flows_while_the_daemon_is_down(daemon):
    with th.connect() as client:
        publisher, subscriber = client.publish("camera", 64), client.subscribe("camera")
        with down(daemon):
            for number in range(200):
                send(publisher, number)
                assert receives(subscriber, number)


def test_calls_joins_and_new_clients_wait_for_it(daemon, spawn):
    def joiner():
        with th.connect() as client:
            yield
            subscriber = client.subscribe("camera")
            yield
            return receives(subscriber, 4)

    def newcomer():
        yield
        with th.connect(timeout=30) as client:
            return client.allocate(4096).size

    children = [spawn(joiner), spawn(newcomer)]
    with th.connect() as client:
        publisher = client.publish("camera", 64)
        for child in children:
            child.result()
        with down(daemon):
            for child in children:
                child.resume()
                assert not child.ready(0.1)
        assert [child.result() for child in children] == [None, 4096]
        send(publisher, 4)
        assert children[0].step()


def test_what_ended_while_it_was_down_is_cleaned_up(daemon, spawn):
    def doomed():
        with th.connect() as client:
            _held = client.allocate(4096, name="doomed"), client.publish("doomed", 64)
            with client.subscribe("camera", policy="lossless", depth=1):
                yield

    child = spawn(doomed)
    child.result()
    with th.connect(cache_bytes=0) as client:
        _stays, goes = client.allocate(64, name="stays"), client.allocate(64, name="goes")
        publisher = client.publish("camera", 64)
        send(publisher, 1)
        with down(daemon):
            goes.release()
            child.kill()
            # The link itself tells the publisher that it need not wait.
            send(publisher, 2)
            publisher.close()
        settles(lambda: names(daemon), ["stays"])
        assert len(daemon.json("clients")["clients"]) == 1


def test_quotas_still_count_what_was_held_before(start_daemon):
    daemon = start_daemon("[quotas.per_user]\nbuffers = 3")
    with th.connect(cache_bytes=0) as client:
        held = [client.allocate(64) for _ in range(3)]
        daemon.crash()
        with refused("quota_exceeded"):
            client.allocate(64)
        held.pop().release()
        client.allocate(64)


def test_an_id_is_never_given_twice(daemon):
    with th.connect(cache_bytes=0) as client:
        ids = []
        for _ in range(4):
            ids += [client.allocate(64).id for _ in range(3)]
            settles(daemon.buffers, [])
            daemon.crash()
        assert len(set(ids)) == len(ids)


def test_a_token_that_keeps_its_buffer_still_runs_out(daemon):
    with th.connect() as client:
        token = client.allocate(64).share(keep=0.5)
        daemon.crash()
        settles(daemon.buffers, [])
        with refused("unknown_token"):
            client.open(token)


def test_a_call_that_outlasts_its_timeout_says_so_and_leaves_nothing(daemon):
    with th.connect(call_timeout=0.2, cache_bytes=0) as client:
        stop(daemon.pid)
        try:
            with pytest.raises(th.Error, match="daemon"):
                client.allocate(64, name="abandoned")
        finally:
            os.kill(daemon.pid, signal.SIGCONT)
        with th.connect() as other:
            _marker = other.allocate(64, name="marker")
            settles(lambda: names(daemon), ["marker"])


def test_when_the_state_is_truly_gone_memory_stays_valid_and_calls_say_so(daemon):
    with th.connect() as client:
        buffer = client.allocate(4096)
        put(buffer, 3)
        token = buffer.share()
        publisher, subscriber = client.publish("camera", 64), client.subscribe("camera")
        send(publisher, 1)
        daemon.kill()
        daemon.start()

        with refused("state_lost", "afresh"):
            client.allocate(64)
        _fresh = client.allocate(64, name="fresh")
        with refused("state_lost"):
            buffer.share()
        with refused("unknown_token"):
            client.open(token)
        assert holds(buffer, 3)
        send(publisher, 2)
        assert receives(subscriber, 1) and receives(subscriber, 2)
        buffer.release()
        publisher.close()
        assert names(daemon) == ["fresh"]


def test_clients_may_come_first_and_a_daemon_may_start_over_stale_sockets(daemon, actor):
    daemon.kill()
    assert (daemon.dir / "api.sock").exists() and (daemon.dir / "fd.sock").exists()
    cast = [actor("lossless", "camera"), actor("publisher", "camera")]
    time.sleep(0.1)
    daemon.start()
    all_advance(cast)
    daemon.kill()
    all_advance(cast)
    daemon.start()
    all_advance([*cast, actor("churn")])


@contextlib.contextmanager
def saved_state(daemon):
    """The memfd that holds it: eight bytes of magic, a version, and the records."""
    fd = next(fd for fd, file in open_files(daemon.pid).items() if "th-state" in file)
    with open(f"/proc/{daemon.pid}/fd/{fd}", "r+b", 0) as file:
        yield file


def test_state_of_a_later_version_is_kept_until_a_daemon_comes_that_can_read_it(daemon):
    household = Household()
    before, previous = everything(daemon), daemon.pid
    resources_at_rest(daemon)
    with saved_state(daemon) as state:
        version = os.pread(state.fileno(), 4, 8)
        os.pwrite(state.fileno(), (99).to_bytes(4, "little"), 8)
        os.kill(previous, signal.SIGKILL)
        wait_until(lambda: "version 99" in daemon.log)
        assert daemon.pid in (None, previous) and daemon.process.poll() is None
        os.pwrite(state.fileno(), version, 8)
    wait_until(lambda: daemon.pid not in (None, previous))
    assert everything(daemon) == before
    household.check_and_close()


def test_damaged_state_is_given_up_and_its_clients_are_told(daemon):
    empty = resources_at_rest(daemon)
    with th.connect() as client:
        buffer = client.allocate(4096)
        put(buffer, 1)
        with saved_state(daemon) as state:
            state.write(b"damaged!")
        daemon.crash()
        assert "starting afresh" in daemon.log
        with refused("state_lost"):
            client.allocate(64)
        assert holds(buffer, 1) and client.allocate(64).size == 64
    settles(lambda: resources(daemon), empty)
