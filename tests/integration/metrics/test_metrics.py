import os
import re
import shutil
import signal
import socket
import subprocess
import time
from http.client import HTTPConnection
from pathlib import Path

import pytest
from integration.cli.stage import AWKWARD_NAME, STEERING
from support.daemon import ROOT, wait_until
from support.procfs import open_files
from system.packages.debian import unpacked

import tensorheap as th

RULES = ROOT / "daemon" / "metrics" / "alerts.yml"


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def daemon(start_daemon, port):
    return start_daemon(f'metrics_address = "127.0.0.1:{port}"\nheaps.host.limit = "64 MiB"')


@pytest.fixture(scope="module")
def promtool():
    """Debian's package would start a server if it were installed, so it is only unpacked."""
    return shutil.which("promtool") or unpacked("prometheus") / "usr" / "bin" / "promtool"


def scrape(port):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/metrics")
    text = connection.getresponse().read().decode()
    connection.close()
    return text


def samples(port):
    lines = re.findall(r"^tensorheap_(.*) (\S+)$", scrape(port), re.MULTILINE)
    return {series: float(value) for series, value in lines}


def listening_addresses(pid):
    links = set(open_files(pid).values())
    tables = "".join(table.read_text() for table in Path(f"/proc/{pid}/net").glob("tcp*"))
    rows = [line.split() for line in tables.splitlines()]
    return [row[1] for row in rows if f"socket:[{row[9]}]" in links]


def busy_pipeline(client, stream):
    publisher = client.publish(stream, 4096)
    subscriber = client.subscribe(stream, depth=2)
    for _ in range(10):
        publisher.acquire().send()
    return publisher, subscriber, subscriber.receive()


def every_feature(client, name):
    """A pattern's group on a shared stream that retains, and a service with a call under way."""
    members = [client.subscribe(pattern="cam/*", group=name) for _ in range(2)]
    publishers = [client.publish("cam/front", 64, shared=True, retain=2) for _ in range(2)]
    publishers[0].acquire().send()
    publishers[0].finish()
    frames = [member.try_receive() for member in members]
    service, caller = client.serve(name, reply=64), client.caller(name)
    picture = client.allocate(64)
    answered = caller.submit(picture)
    service.receive(timeout=30).acquire_reply().send()
    answered.result(timeout=30).release()
    unmatched = client.subscribe(pattern="none/*")
    return members, publishers, frames, service, caller, caller.submit(picture), unmatched


def test_it_listens_only_where_it_is_told_to(daemon, start_daemon, port):
    assert listening_addresses(daemon.pid) == [f"0100007F:{port:04X}"]
    assert listening_addresses(start_daemon().pid) == []


def test_the_figures_are_those_of_the_cli(daemon, port):
    with th.connect(name="detector") as client:
        _, _, frame = held = busy_pipeline(client, "camera")
        with pytest.raises(th.Error):
            client.allocate(1 << 30)
        found = samples(port)
        used = daemon.json("heaps")["heaps"][0]["used"]
        assert used >= len(held) * frame.capacity
    subscriber = '{stream="camera",subscriber="detector"}'
    expected = {
        "clients": 1,
        'heap_used_bytes{heap="host"}': used,
        'heap_limit_bytes{heap="host"}': 64 << 20,
        'heap_failures_total{heap="host"}': 1,
        'client_bytes{client="detector"}': used,
        f'user_bytes{{uid="{os.geteuid()}"}}': used,
        'stream_sent_frames_total{stream="camera"}': 10,
        f"subscriber_dropped_frames_total{subscriber}": 8,
        f"subscriber_lag_frames{subscriber}": 1,
    }
    assert {series: found.get(series) for series in expected} == expected


def test_times_are_reported(daemon, port):
    with th.connect(name="detector") as client:
        subscriber, publisher = client.subscribe("camera"), client.publish("camera", 8)
        for _ in range(4):
            publisher.send(bytes(8), timestamp=time.monotonic_ns() - 100 * 10**9)
        publisher.count_skipped(3)
        for _ in range(3):
            subscriber.receive().release()
        found = samples(port)
    stream, reader = '{stream="camera"}', '{stream="camera",subscriber="detector"}'
    assert found[f"subscriber_age_p50_seconds{reader}"] >= 100
    assert found[f"subscriber_age_p99_seconds{reader}"] < 130
    assert 0 < found[f"subscriber_held_p50_seconds{reader}"] < 30
    assert found[f"subscriber_stale_ratio{reader}"] == 1
    assert 0 < found[f"stream_idle_seconds{stream}"] < 30
    assert found[f"stream_blocked_ratio{stream}"] == 0
    assert found[f"stream_skipped_frames_total{stream}"] == 3


def test_labels_are_bounded_however_many_names_come_and_go(daemon, port):
    seen = set()
    for batch in range(10):
        clients = [th.connect(name=f"job-{batch}-{index}") for index in range(40)]
        streams = [client.publish(f"out-{batch}-{n}", 1) for n, client in enumerate(clients)]
        found = samples(port)
        by_client = {key: value for key, value in found.items() if key.startswith("client_bytes")}
        assert len(by_client) <= 33
        assert sum(by_client.values()) == found['heap_used_bytes{heap="host"}']
        assert found["streams"] == len(streams)
        seen |= found.keys()
        for client in clients:
            client.close()
        wait_until(lambda: samples(port)["clients"] == 0)
    for family in ["client_bytes", "stream_pool_bytes"]:
        assert sum(series.startswith(family) for series in seen) == 256 + 1


def test_groups_patterns_retention_and_services_are_counted(daemon, port):
    with th.connect() as client:
        _held = every_feature(client, "detect")
        found = samples(port)
        pool_bytes = daemon.json("streams")["services"][0]["pool_bytes"]
    stream, service = '{stream="cam/front"}', '{service="detect"}'
    group = '{stream="cam/front",group="detect"}'
    expected = {
        f"stream_publishers{stream}": 2,
        f"stream_finished_publishers{stream}": 1,
        f"stream_retained_frames{stream}": 1,
        f"stream_lost_frames_total{stream}": 0,
        f"group_members{group}": 2,
        f"group_received_frames_total{group}": 1,
        'pattern_subscribers{pattern="cam/*"}': 2,
        'pattern_streams{pattern="cam/*"}': 1,
        'pattern_streams{pattern="none/*"}': 0,
        f"service_workers{service}": 1,
        f"service_callers{service}": 1,
        f"service_pool_bytes{service}": pool_bytes,
        f"service_calls_in_flight{service}": 1,
        f"service_answered_calls_total{service}": 1,
        f"service_lost_calls_total{service}": 0,
    }
    assert {series: found.get(series) for series in expected} == expected


def test_a_shared_streams_count_does_not_fall_when_a_publisher_leaves(daemon, port):
    series = 'stream_sent_frames_total{stream="results"}'
    with th.connect() as client:
        _subscriber = client.subscribe("results")
        first, second = (client.publish("results", 64, shared=True) for _ in range(2))
        counts = []
        for sender, leaver in [
            (first, None),
            (second, None),
            (None, first),
            (second, None),
            (None, second),
        ]:
            if sender:
                sender.acquire().send()
            if leaver:
                leaver.close()
            counts.append(samples(port)[series])
    assert counts == [1, 2, 2, 3, 3]


def test_labels_of_groups_patterns_and_services_are_bounded(daemon, port):
    with th.connect() as client:
        _publisher = client.publish("camera", 64)
        _members = [client.subscribe("camera", group=f"crew-{n}") for n in range(10)]
        _patterns = [client.subscribe(pattern=f"none-{n}/*") for n in range(35)]
        _callers = [client.caller(f"detect-{n}") for n in range(35)]
        found = samples(port)
    for family, series, total in [
        ("group_members", 9, 10),
        ("pattern_subscribers", 33, 35),
        ("service_callers", 33, 35),
    ]:
        values = [value for key, value in found.items() if key.startswith(family)]
        assert (len(values), sum(values)) == (series, total)


def test_it_is_back_after_a_restart(daemon, port):
    daemon.crash()
    assert samples(port)["restarts_total"] == 1


def test_a_reload_turns_it_off_and_on(daemon, port):
    settings = daemon.config_file.read_text()
    for text, sockets in [("", 0), (settings, 1)]:
        daemon.config_file.write_text(text)
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda sockets=sockets: len(listening_addresses(daemon.pid)) == sockets)
    wait_until(lambda: daemon.log.count("serving metrics") == 2)
    assert samples(port)["restarts_total"] == 0


def test_a_taken_port_is_named_and_does_not_stop_the_daemon(start_daemon):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        daemon = start_daemon(f'metrics_address = "{address}"')
    assert f"cannot serve metrics on {address}" in daemon.log
    assert daemon.buffers() == []


def test_the_docs_list_every_metric_and_the_rules_use_no_other(daemon, port):
    with th.connect(name=AWKWARD_NAME) as client, busy_pipeline(client, AWKWARD_NAME)[0]:
        held = *busy_pipeline(client, "camera"), every_feature(client, AWKWARD_NAME)
        held[1].receive().release()
        text = scrape(port)
        held[2].release()
    assert not set(STEERING) & set(text)
    served = set(re.findall(r"^# TYPE (tensorheap_\w+)", text, re.MULTILINE))
    assert set(re.findall(r"tensorheap_\w+", RULES.read_text())) <= served
    assert set(re.findall(r"tensorheap_\w+", (ROOT / "docs" / "metrics.md").read_text())) == served


@pytest.mark.full
def test_promtool_accepts_the_metrics(daemon, port, promtool):
    with th.connect(name=AWKWARD_NAME) as client:
        held = *busy_pipeline(client, AWKWARD_NAME), every_feature(client, AWKWARD_NAME)
        text = scrape(port)
        held[2].release()
    done = subprocess.run(
        [promtool, "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


@pytest.mark.full
def test_promtool_accepts_the_rules_and_they_fire(promtool):
    subprocess.run([promtool, "check", "rules", RULES], check=True)
    subprocess.run(
        [promtool, "test", "rules", Path(__file__).parent / "alerts_test.yml"], check=True
    )
