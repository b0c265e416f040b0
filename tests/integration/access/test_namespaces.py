"""Clients in containers: their own pid, mount and user namespaces, with the directory mounted."""

import ctypes
import os
import signal
import subprocess
from pathlib import Path

import pytest
from integration.access.users import ALICE, BOB, PR_SET_DUMPABLE, needs_root
from integration.faults.actors import all_advance
from integration.faults.probes import refused, settles

import tensorheap as th

CLONE_NEWUSER = 0x10000000
UNSHARE = ["unshare", "--map-root-user", "--pid", "--mount", "--fork", "--kill-child"]
ENTER = """
mount -t tmpfs run /run
mkdir /run/tensorheap
mount --bind "$TENSORHEAP_DIR" /run/tensorheap
unset TENSORHEAP_DIR
exec "$@"
"""
CONTAINER = [*UNSHARE, "sh", "-ec", ENTER, "sh"]


@pytest.fixture(autouse=True)
def user_namespaces():
    if subprocess.run([*UNSHARE, "true"]).returncode != 0:
        pytest.skip("this kernel lets us make no user namespace")


def pids_of(pid):
    """As each namespace knows it, from ours inwards."""
    with open(f"/proc/{pid}/status") as status:
        return [
            int(word) for line in status if line.startswith("NSpid") for word in line.split()[1:]
        ]


def test_clients_with_equal_pids_in_different_namespaces_are_told_apart(daemon, actor):
    publisher = actor("publisher", "camera", prefix=CONTAINER)
    subscribers = [actor(policy, "camera", prefix=CONTAINER) for policy in ("lossless", "latest")]
    all_advance([publisher, *subscribers])
    clients = {client["name"]: client["pid"] for client in daemon.json("clients")["clients"]}
    assert len(set(clients.values())) == 3
    assert [pids_of(pid)[-1] for pid in clients.values()] == [1, 1, 1]

    daemon.crash()
    os.kill(clients["lossless"], signal.SIGKILL)
    settles(
        lambda: sorted(each["name"] for each in daemon.json("clients")["clients"]),
        ["latest", "publisher"],
    )
    all_advance([publisher, subscribers[1]])


def test_a_daemon_in_a_container_serves_clients_whose_pids_it_cannot_see(start_daemon, actor):
    daemon = start_daemon(prefix=[*UNSHARE, "--mount-proc"])
    cast = [actor("lossless", "camera"), actor("publisher", "camera"), actor("churn")]
    all_advance(cast)
    assert {client["pid"] for client in daemon.json("clients")["clients"]} == {0}
    cast.pop().kill()
    settles(lambda: len(daemon.json("clients")["clients"]), 2)
    all_advance(cast)
    daemon.kill()


@needs_root
def test_root_of_a_user_namespace_is_only_its_own_user(daemon, spawn):
    def pretender(secret_id):
        os.setgroups([])
        os.setgid(BOB.uid)
        os.setuid(BOB.uid)
        libc = ctypes.CDLL(None)
        libc.prctl(PR_SET_DUMPABLE, 1)
        if libc.unshare(CLONE_NEWUSER) != 0:
            yield "no namespace"
        Path("/proc/self/uid_map").write_text(f"0 {BOB.uid} 1")
        assert os.getuid() == 0
        with th.connect() as client, client.allocate(64, name="pretender"):
            with refused(("permission_denied", "not_found")):
                client.open_id(secret_id)
            yield "refused"

    with ALICE.connect() as alice, alice.allocate(64) as secret:
        if spawn(pretender, secret.id).result() == "no namespace":
            pytest.skip("unprivileged users can make no user namespace")
        assert [buffer["owner"]["uid"] for buffer in daemon.buffers()] == [ALICE.uid, BOB.uid]


@needs_root
def test_users_that_a_daemons_namespace_cannot_tell_apart_are_refused(start_daemon):
    daemon = start_daemon(prefix=["unshare", "--map-root-user"])
    with refused("permission_denied", "namespace"):
        ALICE.connect()
    with pytest.raises(ConnectionError):
        BOB.asks(daemon, "ListBuffers")
    th.connect().allocate(64)
