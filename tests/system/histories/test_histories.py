"""The test of the whole system must itself be able to fail."""

import subprocess
import sys

import pytest
from support.daemon import ROOT
from system.histories import oracle
from system.histories.generate import generate
from system.histories.history import parse, to_text
from system.histories.model import Model, Process, Publisher, Sent, Setup, Subscriber
from system.histories.shrink import shrink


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


def replay(tmp_path, text):
    (tmp_path / "history").write_text(text)
    command = [sys.executable, "-m", "system.histories", "--replay", tmp_path / "history"]
    return subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True)


def test_a_plain_history_passes(tmp_path):
    done = replay(tmp_path, "publish P1 p1 a\nsubscribe s1 p2 a policy=lossless\nsend P1 count=20")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "1 of 1 histories passed" in done.stdout


def test_an_error_fails_the_run_and_prints_the_step_that_causes_it(tmp_path):
    done = replay(tmp_path, "publish P1 p1 a\nsend P1\nsubscribe s1 p2 a hold=1 depth=5000")
    assert done.returncode == 1
    assert "a join that fits is refused (invalid_argument)" in done.stdout
    assert parse(done.stdout.split("\n\n")[1]) == parse("subscribe s1 p2 a depth=5000")
