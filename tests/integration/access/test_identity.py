"""A call on api.sock is always taken for that of the user who made the connection."""

import contextlib
import os
import resource
import socket
import subprocess
import time

import pytest
from integration.access.users import ALICE, BOB, SERVICE, STAFF, User, needs_root
from integration.faults.probes import settles
from integration.protocol.raw import Channel, RawClient, blob, dial

pytestmark = needs_root

SECONDS = 3
#: How the daemon turns a connection away, as it does beyond a user's limits.
TURNED_AWAY = (ConnectionError, BlockingIOError)


def threads(daemon):
    return len(os.listdir(f"/proc/{daemon.pid}/task"))


def recorded_allocation(daemon, cookie):
    """All that a connection sends to allocate with this cookie. Replaying it is fast."""
    with contextlib.closing(Channel(daemon.dir)) as channel:
        channel.socket.close()
        channel.socket, recorder = socket.socketpair()
        channel.start("Allocate", caller={"cookie": cookie}, layout=blob(64))
        with recorder:
            return recorder.recv(1 << 16)


def connect_and_hang_up(daemon, user, others_call):
    """Leaves calls behind on closed connections, and between them asks whom the daemon sees."""
    with user:
        yield
        hung_up, seen = 0, []
        end = time.monotonic() + SECONDS
        while time.monotonic() < end or len(seen) < 20:
            with contextlib.suppress(*TURNED_AWAY):
                burst = [dial(daemon.dir, "api.sock", socket.SOCK_STREAM) for _ in range(8)]
                # The daemon's first bytes show that gRPC has the connection.
                for connection in burst:
                    connection.recv(1)
                for connection in burst:
                    connection.sendall(others_call)
                    connection.close()
                    hung_up += 1
                with contextlib.closing(Channel(daemon.dir)) as channel:
                    clients = channel.call("ListClients").clients
                seen.append(tuple(client.process.uid for client in clients))
    yield hung_up, set(seen)


def test_two_users_who_connect_and_hang_up_at_full_speed_are_never_confused(daemon, spawn):
    pid = daemon.pid
    with contextlib.ExitStack() as stack:
        calls = {}
        for user in (ALICE, BOB):
            with user:
                client = stack.enter_context(RawClient(daemon.dir))
            calls[user.uid] = recorded_allocation(daemon, client.cookie)
        children = {
            user.uid: spawn(connect_and_hang_up, daemon, user, calls[other.uid])
            for user, other in ((ALICE, BOB), (BOB, ALICE))
        }
        for child in children.values():
            child.result()
        for child in children.values():
            child.resume()
        for uid, child in children.items():
            hung_up, seen = child.result()
            print(f"uid {uid} hung up on {hung_up} calls")
            assert seen == {(uid,)}
        assert (daemon.buffers(), daemon.pid) == ([], pid)

        # From the cookie's own user, the same bytes do allocate.
        def allocated():
            with ALICE, contextlib.suppress(*TURNED_AWAY):
                connection = stack.enter_context(dial(daemon.dir, "api.sock", socket.SOCK_STREAM))
                connection.sendall(calls[ALICE.uid])
            return bool(daemon.buffers())

        settles(allocated, True)


def test_one_users_connections_each_have_their_own_groups(start_daemon):
    daemon = start_daemon(f"[access]\ninspect = ['@{STAFF}']")
    channels = []
    for user in (ALICE, User(ALICE.uid, groups=(STAFF,)), ALICE):
        with user:
            channels.append(Channel(daemon.dir))
    assert [channel.call("GetStatus").sees_all for channel in channels] == [False, True, False]


def test_users_who_have_left_cost_no_threads_and_those_who_stay_are_served(daemon):
    with ALICE:
        stays = Channel(daemon.dir)
    pid, before = stays.call("GetStatus").pid, threads(daemon)
    for uid in range(62000, 62200):
        with User(uid), contextlib.closing(Channel(daemon.dir)) as channel:
            # They leave in the middle of calls.
            channel.start("Allocate", end=False)
            assert next(channel.watch()).time_ns > 0
    settles(lambda: threads(daemon) <= before + 20, True)
    assert stays.call("GetStatus").pid == pid


def test_a_user_is_turned_away_while_the_daemon_can_have_no_thread_for_them(start_daemon):
    as_service = {"user": SERVICE, "group": SERVICE, "extra_groups": []}
    daemon = start_daemon(**as_service)
    pid = daemon.pid

    def limit_threads(most):
        subprocess.run(["prlimit", f"--pid={pid}", f"--nproc={most}:"], check=True, **as_service)

    with ALICE:
        served = Channel(daemon.dir)
    served.call("GetStatus")
    limit_threads(1)
    for _ in range(3):
        with pytest.raises(ConnectionError):
            BOB.asks(daemon, "GetStatus")
    assert served.call("GetStatus").pid == pid
    assert daemon.log.count(f"cannot start a thread for uid {BOB.uid}") == 1
    limit_threads(resource.getrlimit(resource.RLIMIT_NPROC)[0])
    assert BOB.asks(daemon, "GetStatus").pid == pid
