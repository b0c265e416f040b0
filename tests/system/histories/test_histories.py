"""The test of the whole system must itself be able to fail."""

import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest
from support.daemon import ROOT
from system.histories import groups, oracle, services
from system.histories.drills import KILLS
from system.histories.fault import Fault
from system.histories.generate import generate
from system.histories.history import parse, to_text
from system.histories.model import (
    Call,
    Caller,
    Model,
    Process,
    Publisher,
    Sent,
    Server,
    Setup,
    Sighting,
    Subscriber,
)
from system.histories.shrink import shrink
from system.histories.worker import contents
from system.histories.worker.relay import CHANGED, CHEAT, LEAKED, WAYS, Relay

import tensorheap as th


def test_a_seed_gives_one_history_which_its_text_replays():
    for seed in range(200):
        assert parse(to_text(generate(seed))) == generate(seed)


def test_shrinking_leaves_only_the_steps_and_options_that_matter():
    history = generate(1) + parse("stop p9\nsend P9 count=3 pace_ms=1") + generate(2)

    def fails(candidate):
        text = to_text(candidate)
        return candidate if "stop p9" in text and "send P9 count=3" in text else None

    assert to_text(shrink(history, fails, lambda: True)) == "stop p9\nsend P9 count=3\n"


def ten_frames(**options):
    """A publisher that has sent frames 0 to 9, and a subscriber that joined before frame 2."""
    process = Process("p", 1024)
    publisher = Publisher("P", process, "a", {}, asked_at=0, opened_at=1)
    publisher.sent = {sequence: Sent(10 + sequence, 10 + sequence) for sequence in range(10)}
    subscriber = Subscriber("s", process, "a", options, asked_at=11.2, opened_at=11.5)
    return (
        Model(Setup(), {"p": process}, {"P": publisher}, {"s": subscriber}),
        subscriber,
        publisher,
    )


@pytest.mark.parametrize(("policy", "missing"), [("lossless", [2, 4, 5, 6, 8]), ("latest", [6, 8])])
def test_a_subscriber_is_owed_what_its_policy_keeps(policy, missing):
    model, subscriber, publisher = ten_frames(policy=policy)
    subscriber.got["P"] = {3, 7, 9}
    assert oracle.missing_frames(model, subscriber, publisher) == missing


@pytest.mark.parametrize(("policy", "can_send"), [("lossless", False), ("latest", True)])
def test_only_a_lossless_subscriber_may_stall_its_publisher(policy, can_send):
    model, subscriber, publisher = ten_frames(policy=policy)
    assert oracle.can_send(model, publisher)
    subscriber.paused = True
    assert oracle.can_send(model, publisher) == can_send


@pytest.mark.parametrize(("retain", "depth", "first"), [(1, 4, 1), (8, 1, 1), (2, 4, 0)])
def test_a_late_subscriber_is_owed_the_retained_frames_that_its_depth_allows(retain, depth, first):
    model, subscriber, publisher = ten_frames(policy="lossless", depth=depth)
    publisher.options["retain"] = retain
    assert oracle.missing_frames(model, subscriber, publisher) == list(range(first, 10))


def killed(member, at):
    member.gone_at = member.process.killed_at = at


def test_a_lossless_group_is_excused_only_a_frame_that_two_members_died_holding():
    model, _, publisher = ten_frames()
    options = {"group": "g", "policy": "lossless"}
    members = [Subscriber(name, Process(name, 1024), "a", options, 2, 3) for name in "xyz"]
    model.subscribers = {each.name: each for each in members}
    x, y, z = members
    z.sightings = {("P", n): Sighting(z, False, 20, 21, True) for n in range(7)}
    x.sightings = {("P", n): Sighting(x, False, 20) for n in (7, 8)}
    y.sightings = {("P", 7): Sighting(y, True, 31)}
    killed(x, 30)
    killed(y, 40)
    assert groups.undone(model, publisher, members) == ([8, 9], [7])


@pytest.mark.parametrize(
    ("deaths", "marked", "fault"),
    [
        (0, True, "a frame goes to two members"),
        (1, False, "a redelivered frame is not marked"),
        (1, True, "a request fails without cause"),
        (2, True, None),
    ],
)
def test_a_request_may_fail_only_when_two_workers_have_died_with_it(deaths, marked, fault):
    caller = Caller("c", Process("p", 1024), "x", {}, 0, 1)
    caller.calls["c/0"] = Call("c/0", "reply", False, False, 10, 50, "request_failed")
    servers = [Server(name, Process(name, 1024), "x", {}, 0, 1) for name in "vw"]
    for index, server in enumerate(servers):
        server.sightings["c/0"] = Sighting(server, marked and index > 0, 20 + 10 * index)
        if index < deaths:
            killed(server, 25 + 10 * index)
    try:
        services.check_service([caller], servers)
    except Fault as found:
        assert found.kind == fault
    else:
        assert fault is None


def histories(*arguments):
    command = [sys.executable, "-m", "system.histories", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True)


def replay(tmp_path, text):
    (tmp_path / "history").write_text(text)
    return histories("--replay", tmp_path / "history")


def drill(name, count):
    """The figures of the summary, once every history has passed."""
    done = histories(
        "--drill", name, "--seed", 1, "--count", count, "--seconds", 1000, "--shrink", 0
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{count} of {count} histories passed" in done.stdout
    rows = (line.split(maxsplit=1) for line in done.stdout.splitlines() if line.startswith(" "))
    return Counter({what: int(number) for number, what in rows})


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("count", [1, pytest.param(24, marks=pytest.mark.full)])
def test_kills_in_mid_work_cost_no_call_and_no_frame_but_what_promise_13_allows(count):
    figures = drill("kills", count)
    victims = [f"kills of {each}" for each in ("workers", "callers", "the daemon")]
    assert all(figures[each] for each in (*victims, "kills of members"))
    assert sum(figures[each] for each in victims) >= count * KILLS
    # Kills of idle processes would prove little.
    assert sum(figures[f"{each} in mid-work"] for each in victims) >= count * KILLS / 3
    if count > 1:
        assert figures["redelivered requests"] and figures["redelivered frames"]


@pytest.mark.parametrize("count", [1, pytest.param(20, marks=pytest.mark.full)])
def test_a_poisonous_request_kills_two_workers_and_fails_no_other(count):
    figures = drill("poison", count)
    assert figures["kills of workers"] == 2 * count
    assert figures["calls ended in request_failed"] == count
    assert figures["calls ended in reply"] >= 96 * count


def test_a_plain_history_passes(tmp_path):
    done = replay(tmp_path, "publish P1 p1 a\nsubscribe s1 p2 a policy=lossless\nsend P1 count=20")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "1 of 1 histories passed" in done.stdout


def test_buffers_are_reused_and_no_witness_sees_it(tmp_path):
    steps = [f"relay p1 p2 count=3 {side}={way}" for side in ("made", "read") for way in WAYS]
    done = replay(tmp_path, "\n".join([*steps, "relay p1 stranger count=3", "relay p1 p2 count=3"]))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "reuses of shared buffers" in done.stdout


@pytest.mark.parametrize("way", [*WAYS[1:], CHEAT])
def test_each_witness_reports_a_buffer_that_changes(daemon, way):
    faults = []
    report = SimpleNamespace(fault=lambda kind, detail: faults.append(kind))
    with th.connect() as client, client.allocate(contents.LAYOUT) as buffer:
        contents.fill(buffer, "first")
        relay = Relay(client, report)
        relay.take("first", buffer.id, buffer.share(), None)
        relay.leave(way)
        assert faults == []
        contents.fill(buffer, "second")
        relay.check(0)
    assert faults == [LEAKED if way == CHEAT else CHANGED]


def test_an_error_fails_the_run_and_prints_the_step_that_causes_it(tmp_path):
    done = replay(tmp_path, "publish P1 p1 a\nsend P1\nsubscribe s1 p2 a hold=1 depth=5000")
    assert done.returncode == 1
    assert "a join that fits is refused (invalid_argument)" in done.stdout
    assert parse(done.stdout.split("\n\n")[1]) == parse("subscribe s1 p2 a depth=5000")
