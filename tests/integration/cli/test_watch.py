import json
import os
import signal
import subprocess

import pytest
from integration.cli.stage import AWKWARD_NAME, NOBODY, STEERING, needs_root
from support.daemon import BIN, stop

import tensorheap as th


@pytest.fixture
def watch():
    """Starts a watcher on the latest daemon, and returns once it misses nothing."""
    started = []

    def start(*arguments, **options):
        # By its fd, since another user may not be able to reach the checkout.
        with (BIN / "tensorheap").open() as program:
            process = subprocess.Popen(
                [f"/proc/self/fd/{program.fileno()}", "watch", *map(str, arguments)],
                pass_fds=[program.fileno()],
                stdout=subprocess.PIPE,
                text=True,
                **options,
            )
        started.append(process)
        assert "watching" in process.stdout.readline()
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()


def events_until(watcher, last):
    events = []
    while not events or not last(events[-1]):
        events.append(json.loads(watcher.stdout.readline()))
    return events


def test_it_reports_allocations_releases_refusals_and_deaths(start_daemon, watch, stage):
    start_daemon('heaps.host.limit = "8 MiB"')
    watcher = watch("--json")
    code = """
        brief = client.allocate(4096, name="brief")
        brief.fileno()
        brief.release()
        held = client.allocate(1 << 20, name="held")
        try:
            client.allocate(1 << 30, name="huge")
        except th.Error:
            ready(held.capacity)
    """
    victim = stage("victim", code)
    victim.kill()

    events = events_until(watcher, lambda event: event["kind"] == "disconnected")
    assert {event["process"]["pid"] for event in events} == {victim.pid}
    assert [(event["kind"], event["name"]) for event in events[:5]] == [
        ("connected", ""),
        ("allocated", "brief"),
        ("released", "brief"),
        ("allocated", "held"),
        ("refused", "huge"),
    ]
    assert events[4]["error"]["code"] == "exhausted"
    assert events[-1]["size"] == int(victim.said)


def test_filters_and_counts_and_awkward_names(client, watch, stage):
    watcher = watch("-k", "published", "-k", "Subscribed", "--pid", os.getpid(), "--count", 2)
    stage("other", "publisher = client.publish('theirs', 64); ready()")
    with client.publish(AWKWARD_NAME, 64), client.subscribe(AWKWARD_NAME):
        text = watcher.stdout.read()
    assert watcher.wait() == 0
    assert [line.split()[1] for line in text.splitlines()] == ["published", "subscribed"]
    assert not set(STEERING) & set(text)


def test_it_ends_after_its_duration(daemon):
    assert daemon.run("watch", "--duration", "50ms").returncode == 0


def test_a_slow_watcher_delays_nobody_and_is_told_what_it_lost(client, watch):
    watcher = watch("--json")
    stop(watcher.pid)
    rounds = 6000
    for _ in range(rounds):
        client.allocate(1, name="x" * 255).release()
    watcher.send_signal(signal.SIGCONT)

    seen = lost = 0
    while seen + lost < 2 * rounds:
        event = json.loads(watcher.stdout.readline())
        seen += event["kind"] != "lost"
        lost += event.get("lost", 0)
    assert lost > 0
    assert seen + lost == 2 * rounds


def test_it_marks_a_restart_and_ends_with_the_daemon(daemon, client, watch):
    watcher = watch("--json")
    daemon.crash()
    gap, _ = events_until(watcher, lambda event: event["kind"] == "watching")
    assert (gap["kind"], gap["lost"]) == ("lost", None)
    buffer = client.allocate(1)
    assert json.loads(watcher.stdout.readline())["id"] == buffer.id
    daemon.process.terminate()
    assert watcher.wait() == 3


@needs_root
def test_a_user_sees_only_their_own_events(daemon, watch, stage):
    watcher = watch("--json", user=NOBODY, group=NOBODY, extra_groups=[], cwd="/")
    with th.connect() as client:
        client.allocate(1, name="secret")
    theirs = stage("theirs", "ready()", uid=NOBODY)
    assert json.loads(watcher.stdout.readline())["process"]["pid"] == theirs.pid


def test_it_reports_groups_patterns_retention_and_services(client, watch):
    watcher, plain = watch("--json"), watch()
    cameras = client.subscribe(pattern="cam/*", group="crew")
    publisher = client.publish("results", 64, shared=True, retain=1)
    publisher.finish()
    for endpoint in [client.serve("detect", reply=64), client.caller("detect"), cameras]:
        endpoint.close()
    events = events_until(watcher, lambda event: event["kind"] == "unsubscribed")
    keys = ("kind", "name", "group", "pattern", "shared", "retain")
    assert [
        tuple(event[key] for key in keys if key in event) for event in events if not event["id"]
    ] == [
        ("subscribed", "cam/*", "crew", True),
        ("published", "results", True, 1),
        ("finished", "results", True, 1),
        ("worker_joined", "detect"),
        ("caller_joined", "detect"),
        ("worker_left", "detect"),
        ("caller_left", "detect"),
        ("unsubscribed", "cam/*", "crew", True),
    ]
    text = "".join(plain.stdout.readline() for _ in events)
    for part in [
        'pattern "cam/*", group "crew"',
        '"results", shared, retains 1',
        'service "detect"',
    ]:
        assert part in text
