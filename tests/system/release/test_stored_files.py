"""What the release stored opens whole. make_fixtures.py says how fixtures/ was made."""

import json
import os

import pytest
from support.daemon import wait_until
from system.release import observations
from system.release.builds import CURRENT
from system.release.fd_store import handing_over, recreate
from system.release.observations import CONFIGURATIONS, FIXTURES, PLANS
from system.release.reports import assert_includes

STATE = json.loads((FIXTURES / "state.json").read_text())
ANSWERS = json.loads((FIXTURES / "answers.json").read_text())

needs_root = pytest.mark.skipif(
    os.geteuid() != 0, reason="the file's rules name root and other users"
)


@pytest.fixture
def restore(start_daemon):
    """Starts a daemon on the stored state. Returns it, and sockets that keep its clients alive."""
    sockets = []

    def start(config=STATE["config"]):
        fds, far_ends = recreate(STATE["fds"])
        sockets.extend(far_ends)
        try:
            return start_daemon(config, **handing_over(fds)), far_ends
        finally:
            for fd in fds.values():
                os.close(fd)

    yield start
    for each in sockets:
        each.close()


def test_the_saved_state_has_all_that_the_release_listed(restore):
    daemon, _ = restore()
    assert_includes(observations.of_state(daemon), STATE["report"])


def test_saved_tokens_and_names_open_their_contents(restore, start_peer):
    daemon, _ = restore()
    peer = start_peer(CURRENT, daemon)
    buffers = [peer.open(token) for token in STATE["tokens"]]
    assert [peer.read(buffer) for buffer in buffers] == list(STATE["tokens"].values())
    assert [peer.outcome("write", buffer, 0) for buffer in buffers] == [
        "read_only",
        None,
        "read_only",
    ]
    assert peer.read(peer.open_kept("weights")) == 4
    assert peer.read_arena(STATE["arena"], "output") == 6


def test_what_the_saved_clients_hold_goes_with_them(restore):
    daemon, sockets = restore()
    for each in sockets:
        each.close()
    wait_until(lambda: daemon.json("clients")["clients"] == [])
    assert [buffer["name"] for buffer in daemon.buffers()] == ["weights"]
    assert daemon.json("streams")["streams"] == []
    assert observations.host_heap(daemon, "used") == {"used": daemon.buffers()[0]["capacity"]}


def test_the_saved_configuration_stands_in_for_a_bad_file(restore, start_peer):
    daemon, _ = restore("not TOML")
    peer = start_peer(CURRENT, daemon)
    image = peer.allocate(None, ["Image", "GRAY8", 10, 10], devices="camera")
    assert peer.geometry(image)["planes"] == [[0, 256]]
    assert peer.outcome("allocate", None, 2 << 20) == "quota_exceeded"


@pytest.mark.parametrize(
    "name", [pytest.param("every_key.toml", marks=needs_root), "spellings.toml"]
)
def test_a_configuration_gives_the_same_heaps_devices_and_quotas(start_daemon, name):
    daemon = start_daemon((FIXTURES / name).read_bytes().decode())
    assert_includes(observations.of_configuration(CURRENT, daemon), ANSWERS[name]["own user"])


@needs_root
@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_a_configuration_gives_each_user_the_same_rights(start_daemon, name):
    daemon = start_daemon((FIXTURES / name).read_bytes().decode())
    assert_includes(observations.of_access_rules(CURRENT, daemon), ANSWERS[name]["other users"])


@pytest.mark.parametrize("name", PLANS)
def test_a_plan_keeps_its_offsets(daemon, name):
    assert_includes(observations.of_plan(CURRENT, daemon, FIXTURES / name), ANSWERS[name])
