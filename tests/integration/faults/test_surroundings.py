"""The daemon outlasts inherited limits, a directory that changes, and a stopped parent."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import sys

import pytest
from integration.faults.probes import (
    MIB,
    holds,
    put,
    receives,
    refused,
    resources,
    resources_at_rest,
    send,
    settles,
)
from support.daemon import BIN, stop, wait_until

import tensorheap as th


def limited(kind, soft, hard):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (soft, hard))}


@pytest.mark.parametrize("call", ["allocate", "keep", "publish", "subscribe"])
def test_memory_beyond_the_limit_on_file_size_is_refused(start_daemon, call):
    daemon = start_daemon(**limited(resource.RLIMIT_FSIZE, MIB, MIB))
    assert "(ulimit -f) is 1.0 MiB" in daemon.log
    server = daemon.pid
    with th.connect() as client:
        publisher = client.publish("rows", th.Image("GRAY8", 16, 1024))
        attempts = {
            "allocate": lambda: client.allocate(2 * MIB),
            "keep": lambda: client.keep("weights", 2 * MIB),
            "publish": lambda: client.publish("camera", 2 * MIB),
            "subscribe": lambda: client.subscribe("rows", needs=th.Needs(stride_alignment=4096)),
        }
        with refused("too_large", "ulimit -f"):
            attempts[call]()
        subscriber = client.subscribe("rows")
        send(publisher, 1)
        assert receives(subscriber, 1)
    assert daemon.pid == server


def test_a_client_s_own_limit_on_file_size_does_not_bound_its_buffers(daemon):
    script = "import tensorheap as th; th.connect().allocate(2 << 20).map()[:] = 1"
    subprocess.run(
        [sys.executable, "-c", script], check=True, **limited(resource.RLIMIT_FSIZE, MIB, MIB)
    )


def test_a_log_and_a_journal_that_reach_the_limit_on_file_size_lose_no_state(start_daemon):
    limit = 32 << 10
    daemon = start_daemon('log_level = "debug"', **limited(resource.RLIMIT_FSIZE, limit, limit))
    server = daemon.pid
    with th.connect(cache_bytes=0) as client:
        for _ in range(1000):
            client.allocate(64).release()
        last = client.allocate(64, name="last")
        assert daemon.log_file.stat().st_size == limit and daemon.pid == server
        daemon.crash()
        assert client.open(last.share()).name == "last"


def test_a_soft_limit_on_cpu_time_is_lifted_and_a_hard_one_is_logged(start_daemon):
    daemon = start_daemon(**limited(resource.RLIMIT_CPU, 5, 3600))
    for pid in daemon.pid, daemon.process.pid:
        assert resource.prlimit(pid, resource.RLIMIT_CPU) == (3600, 3600)
    assert "(ulimit -t) is 3600 s" in daemon.log


def test_a_parent_that_inherits_an_ignored_sigchld_still_restarts_the_server(start_daemon):
    daemon = start_daemon(preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    daemon.crash()
    assert "died of signal 9 (Killed)" in daemon.log


@pytest.mark.parametrize("by", ["option", "variable"])
def test_a_client_finds_a_relative_directory_again_after_chdir(daemon, monkeypatch, by):
    monkeypatch.chdir(daemon.dir.parent)
    monkeypatch.setenv("TENSORHEAP_DIR", daemon.dir.name)
    with th.connect(
        call_timeout=10, **{"dir": daemon.dir.name} if by == "option" else {}
    ) as client:
        buffer = client.allocate(64)
        token = buffer.share()
        monkeypatch.chdir("/")
        daemon.crash()
        assert buffer.share() == token


def test_a_daemon_keeps_its_relative_paths_when_its_working_directory_is_replaced(tmp_path):
    work = tmp_path / "work"

    def deploy(buffers):
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        shutil.copy(BIN / "tensorheapd", work)
        (work / "config.toml").write_text(f"[quotas.per_user]\nbuffers = {buffers}")

    deploy(buffers=1)
    command = ["./tensorheapd", "--dir", "../run", "--config", "config.toml"]
    pid_file = tmp_path / "run" / "tensorheapd.pid"
    with subprocess.Popen(command, cwd=work) as parent:
        try:
            with th.connect(dir=str(tmp_path / "run"), timeout=30) as client:
                _first = client.allocate(64)
                with refused("quota_exceeded"):
                    client.allocate(64)
                previous = pid_file.read_text()
                deploy(buffers=2)
                parent.send_signal(signal.SIGUSR2)
                wait_until(lambda: pid_file.read_text() != previous)
                client.allocate(64)
        finally:
            parent.terminate()
    assert os.listdir(tmp_path / "run") == ["tensorheapd.lock"]


def test_a_daemon_whose_directory_was_removed_leaves_its_successor_alone(daemon, tmp_path):
    first, first_server = daemon.process, daemon.pid
    try:
        log = daemon.log_file.rename(tmp_path / "first.log")
        shutil.rmtree(daemon.dir)
        daemon.dir.mkdir()
        daemon.config_file.touch()
        daemon.start()
        successor = daemon.pid
        os.kill(first_server, signal.SIGKILL)
        wait_until(lambda: f"daemon (pid {daemon.process.pid}) has taken over" in log.read_text())
    finally:
        first.terminate()
        first.wait()
    assert daemon.pid == successor
    with th.connect(timeout=0) as client:
        client.allocate(64).share()


@contextlib.contextmanager
def parent_stopped(daemon):
    stop(daemon.process.pid)
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def allocate_until_stalled(daemon, client):
    """Some more buffers than the socket to the parent has room for."""
    buffers = []
    while f"parent (pid {daemon.process.pid})" not in daemon.log:
        buffers.append(client.allocate(64))
    return buffers + [client.allocate(64) for _ in range(20)]


@pytest.mark.parametrize("restart", ["crash", "upgrade"])
def test_calls_go_on_while_the_parent_is_stopped_and_are_saved_afterwards(daemon, restart):
    empty, server = resources_at_rest(daemon), daemon.pid
    with th.connect(cache_bytes=0, call_timeout=10) as client:
        early = client.allocate(64)
        with parent_stopped(daemon):
            buffers = allocate_until_stalled(daemon, client)
            early.release()
            put(buffers[-1], 7)
            token = buffers[-1].share()
            late = th.connect(call_timeout=10)
            publisher, subscriber = client.publish("camera", 64), late.subscribe("camera")
            before = [buffer["id"] for buffer in daemon.buffers()]
            if restart == "upgrade":
                os.kill(server, signal.SIGUSR2)
                wait_until(lambda: "the upgrade waits" in daemon.log)
        wait_until(lambda: "has caught up" in daemon.log)
        if restart == "crash":
            daemon.crash()
        wait_until(lambda: daemon.pid != server)
        with late:
            assert [buffer["id"] for buffer in daemon.buffers()] == before
            assert holds(late.open(token), 7)
            send(publisher, 1)
            assert receives(subscriber, 1)
    settles(lambda: resources(daemon), empty)


def test_an_idle_server_does_not_leave_for_an_upgrade_while_its_parent_is_stopped(daemon):
    server = daemon.pid
    with th.connect(call_timeout=10) as client:
        with parent_stopped(daemon):
            os.kill(server, signal.SIGUSR2)
            wait_until(lambda: "the upgrade waits" in daemon.log)
            buffer = client.allocate(64)
        wait_until(lambda: daemon.pid != server)
        assert client.open(buffer.share()).id == buffer.id


def test_what_is_released_while_the_parent_is_stopped_leaves_its_store(daemon):
    empty = resources_at_rest(daemon)
    with th.connect(cache_bytes=0, call_timeout=10) as client:
        _buffers = [client.allocate(64) for _ in range(600)]
        resources_at_rest(daemon)
        with parent_stopped(daemon):
            client.close()
            settles(daemon.buffers, [])
            assert f"parent (pid {daemon.process.pid})" in daemon.log
    settles(lambda: resources(daemon), empty)
