"""Where the time goes: in streams, top, doctor, graph and trace, and the log's note of a death."""

import collections
import json
import os
import signal
import subprocess
import time
from xml.etree import ElementTree

import pytest
from integration.cli.stage import AWKWARD_NAME, STEERING, needs_root, run_as
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
from support.daemon import stop, wait_until

import tensorheap as th

CAMERA = """
    frames = client.publish({name!r}, 64)
    ready()
    while True:
        frames.send(bytes(64))
        time.sleep(0.01)
"""
STAGE = """
    source = client.subscribe({source!r}, policy="lossless")
    results = client.publish({name!r}, 64)
    ready()
    for frame in source:
        time.sleep({seconds})
        results.send(bytes(64), cause=frame)
"""
READER = """
    source = client.subscribe({source!r}, depth={depth})
    ready()
    for frame in source:
        time.sleep({seconds})
"""


def stream(daemon, name):
    return next(each for each in daemon.json("streams")["streams"] if each["name"] == name)


def bottleneck(daemon, kind):
    def found():
        first = daemon.json("graph")["bottleneck"]
        return first if first and first["kind"] == kind else None

    return wait_until(found)


def warnings(daemon):
    checks = daemon.json("doctor", check=False)["checks"]
    return [check["detail"] for check in checks if check["subject"].startswith("stream")]


def test_ages_are_those_that_the_program_sees(daemon, client):
    subscriber = client.subscribe("s", depth=1)
    publisher = client.publish("s", 8)
    (before,) = stream(daemon, "s")["subscribers"]
    assert (before["age_p50"], before["age_p99"], before["held_p50"]) == (None, None, None)
    ages, holds = [], []
    for seconds in [*[10] * 18, 30]:
        publisher.send(bytes(8), timestamp=time.monotonic_ns() - seconds * 10**9)
        began = time.monotonic()
        with subscriber.receive() as frame:
            ages.append((time.monotonic_ns() - frame.timestamp) / 1e9)
            time.sleep(0.005)
        holds.append(time.monotonic() - began)
    sent = time.monotonic()
    listed = stream(daemon, "s")
    (after,) = listed["subscribers"]
    assert after["age_p50"] == pytest.approx(sorted(ages)[9], rel=0.01)
    assert after["age_p99"] == pytest.approx(max(ages), rel=0.01)
    assert 0.005 <= after["held_p50"] <= after["held_p99"] <= max(holds)
    assert 0.005 <= listed["idle_seconds"] <= time.monotonic() - sent + max(holds) + 0.1
    assert "10.0s/30.0s" in daemon.run("streams").stdout
    assert " 10.0s " in daemon.run("top", "-n", 1).stdout


@pytest.mark.parametrize("timestamp", [0, -5, 2**62])
def test_timestamps_of_another_clock_give_no_age(daemon, client, timestamp):
    subscriber, publisher = client.subscribe("s"), client.publish("s", 8)
    publisher.send(bytes(8), timestamp=timestamp)
    subscriber.receive().release()
    (listed,) = stream(daemon, "s")["subscribers"]
    assert listed["age_p50"] is None and listed["held_p50"] > 0


def test_time_spent_blocked_and_skipped_frames_survive_the_daemon(daemon, client):
    subscriber = client.subscribe("s", policy="lossless", depth=1)
    publisher = client.publish("s", 8, hold=1)
    publisher.send(bytes(8))
    publisher.count_skipped(3)
    publisher.count_skipped(2, as_dropped=True)
    with pytest.raises(th.Timeout):
        publisher.acquire(timeout=0.2)
    subscriber.receive().release()
    publisher.send(bytes(8))
    daemon.crash()
    (first,) = stream(daemon, "s")["publishers"]
    assert first["blocked_seconds"] >= 0.15 and first["blocked"] > 0
    assert (first["skipped"], subscriber.dropped) == (5, 2)
    assert stream(daemon, "s")["publishers"][0]["blocked_seconds"] == first["blocked_seconds"]
    assert "skipped 5 frames" in daemon.run("streams").stdout


def test_a_new_publisher_starts_from_nothing(daemon, client):
    with client.publish("s", 8) as publisher:
        publisher.count_skipped(3)
    with client.publish("s", 8):
        assert stream(daemon, "s")["skipped"] == 0


@pytest.mark.parametrize("slow", range(3))
def test_the_slow_one_of_three_lossless_stages_is_named(daemon, stage, slow):
    stages = [
        stage(f"stage{n}", STAGE.format(source=f"s{n}", name=f"s{n + 1}", seconds=seconds))
        for n, seconds in enumerate(0.15 if n == slow else 0.02 for n in range(3))
    ]
    stage("camera", CAMERA.format(name="s0"))
    wait_until(lambda: stream(daemon, "s3")["sent"] > 25)
    assert bottleneck(daemon, "slow")["pid"] == stages[slow].pid
    assert f"Bottleneck: stage{slow} (pid {stages[slow].pid})" in daemon.run("graph").stdout
    assert f"Bottleneck: stage{slow}" in daemon.run("top", "-n", 1).stdout


def test_a_hung_camera_is_named_and_not_the_stages_that_wait_for_it(daemon, stage):
    stage("stage", STAGE.format(source="camera", name="results", seconds=0))
    stage("reader", READER.format(source="results", depth=1, seconds=0))
    camera = stage("camera", CAMERA.format(name="camera"))
    wait_until(lambda: stream(daemon, "results")["sent"] > 20)
    stop(camera.pid)
    assert bottleneck(daemon, "silent")["pid"] == camera.pid
    (warning,) = warnings(daemon)
    assert f'(pid {camera.pid}) has sent nothing on "camera"' in warning


def test_a_hung_stage_is_named_and_not_the_camera_that_waits_for_it(daemon, stage):
    middle = stage("stage", STAGE.format(source="camera", name="results", seconds=0))
    stage("reader", READER.format(source="results", depth=1, seconds=0))
    stage("camera", CAMERA.format(name="camera"))
    wait_until(lambda: stream(daemon, "results")["sent"] > 20)
    stop(middle.pid)
    assert bottleneck(daemon, "stuck")["pid"] == middle.pid
    assert warnings(daemon) == []


def test_a_stale_reader_is_named_and_one_of_depth_1_is_not(daemon, stage):
    stage("camera", CAMERA.format(name="camera"))
    stale = stage("stale", READER.format(source="camera", depth=4, seconds=0.2))
    stage("fresh", READER.format(source="camera", depth=1, seconds=0.2))
    assert bottleneck(daemon, "stale")["pid"] == stale.pid
    (warning,) = wait_until(lambda: warnings(daemon))
    assert f"(pid {stale.pid}) always takes an old frame" in warning


def test_a_pipeline_that_keeps_up_has_no_bottleneck(daemon, client):
    assert daemon.json("graph") == {"nodes": [], "edges": [], "bottleneck": None, "delays": []}
    subscriber, publisher = client.subscribe("s", policy="lossless"), client.publish("s", 8)
    for _ in range(10):
        publisher.send(bytes(8))
        subscriber.receive().release()
    graph = daemon.json("graph")
    names = {node["id"]: node["name"] for node in graph["nodes"]}
    edges = [(names[edge["from"]], edge["kind"], names[edge["to"]]) for edge in graph["edges"]]
    assert edges == [("tester", "publishes", "s"), ("s", "subscribes", "tester")]
    assert graph["edges"][1]["rate"] > 0 and graph["edges"][1]["age_p50"] > 0
    assert graph["bottleneck"] is None


def test_graphviz_draws_awkward_names_as_text(daemon):
    name = AWKWARD_NAME + " &lt; \\N"
    with th.connect(name=name) as client, client.publish(name, 8), client.serve(name, 8):
        texts = [daemon.run("graph", *option).stdout for option in ([], ["--json"], ["--dot"])]
    assert not set(STEERING) & set("".join(texts))
    assert {node["name"] for node in json.loads(texts[1])["nodes"]} == {name}
    drawn = subprocess.run(["dot", "-Tsvg"], input=texts[2], capture_output=True, text=True)
    assert (drawn.returncode, drawn.stderr) == (0, "")
    labels = [each.text for each in ElementTree.fromstring(drawn.stdout).findall(".//{*}text")]
    assert labels.count('a"b\\c\\x1b[31m\\x07\\x0a\\x9b\\u202e$(x) \u732b &lt; \\N') == 3


class Traced:
    def __init__(self, path):
        packets = Trace.FromString(path.read_bytes()).packet
        tracks = {each.track_descriptor.uuid: each.track_descriptor for each in packets}
        self.events = [each for each in packets if each.HasField("track_event")]
        begun, ended = {}, {}
        for packet in self.events:
            event = packet.track_event
            track = tracks[event.track_uuid]
            step = (tracks[track.parent_uuid].process.process_name, track.name, packet.timestamp)
            assert not {*event.flow_ids} & begun.keys()
            begun |= dict.fromkeys(event.flow_ids, step)
            ended |= dict.fromkeys(event.terminating_flow_ids, step)
        assert begun.keys() == ended.keys()
        assert all(begun[flow][2] < ended[flow][2] for flow in begun)
        self.flows = collections.Counter((*begun[flow][:2], *ended[flow][:2]) for flow in begun)
        depth = collections.Counter()
        for packet in sorted(self.events, key=lambda each: each.timestamp):
            change = {TrackEvent.TYPE_SLICE_BEGIN: 1, TrackEvent.TYPE_SLICE_END: -1}
            depth[packet.track_event.track_uuid] += change.get(packet.track_event.type, 0)
            assert depth[packet.track_event.track_uuid] in (0, 1)
        assert not +depth


def test_a_trace_follows_frames_through_a_service(daemon, stage, tmp_path):
    stage("worker", "ready()\nfor request in client.serve('detect', 8): request.reply(bytes(8))")
    stage(
        "tracker",
        """
        detect, results = client.caller("detect"), client.publish("results", 8)
        ready()
        for frame in client.subscribe("camera", policy="lossless"):
            detect.call(frame).release()
            results.send(bytes(8), cause=frame)
        """,
    )
    stage("reader", READER.format(source="results", depth=4, seconds=0))
    stage("camera", CAMERA.format(name="camera"))
    daemon.run("trace", "-o", tmp_path / "trace", "--duration", "1s")
    assert Traced(tmp_path / "trace").flows.keys() == {
        ("camera", "sends camera", "tracker", "holds camera"),
        ("tracker", "holds camera", "tracker", "calls detect"),
        ("tracker", "calls detect", "worker", "serves detect"),
        ("worker", "serves detect", "worker", "answers detect"),
        ("worker", "answers detect", "tracker", "replies of detect"),
        ("tracker", "replies of detect", "tracker", "sends results"),
        ("tracker", "sends results", "reader", "holds results"),
    }


def start_trace(daemon, path):
    command = [daemon.programs / "tensorheap", "trace", "-o", path, "--duration", "1h"]
    tracer = subprocess.Popen(command)
    wait_until(lambda: list(path.parent.glob(".tensorheap-*")))
    # It has its first list once it waits for the second.
    wait_until(lambda: "poll" in open(f"/proc/{tracer.pid}/wchan").read())  # noqa: SIM115
    time.sleep(0.2)
    return tracer


def test_an_interrupted_trace_has_every_frame_of_an_awkward_name(daemon, tmp_path):
    with th.connect(name=AWKWARD_NAME) as client:
        subscriber, publisher = client.subscribe(AWKWARD_NAME), client.publish(AWKWARD_NAME, 8)
        tracer = start_trace(daemon, tmp_path / "trace")
        for _ in range(20):
            publisher.send(bytes(8))
            last = subscriber.receive()
        tracer.send_signal(signal.SIGINT)
        assert tracer.wait() == 0 and last.sequence == 19
    ((names, count),) = Traced(tmp_path / "trace").flows.items()
    assert count == 20 and not set(STEERING) & set("".join(names))


def test_a_fast_stream_is_sampled(daemon, client, tmp_path):
    subscriber, publisher = client.subscribe("s"), client.publish("s", 8)
    tracer = start_trace(daemon, tmp_path / "trace")
    began = time.monotonic()
    for _ in range(50_000):
        publisher.acquire().send()
        subscriber.receive().release()
    allowed = 1000 * (time.monotonic() - began) + 50
    tracer.send_signal(signal.SIGINT)
    assert tracer.wait() == 0
    assert 0 < Traced(tmp_path / "trace").flows.total() <= allowed


@needs_root
def test_another_users_frames_are_not_traced(daemon, stage):
    stage("camera", CAMERA.format(name="camera"))
    done = run_as(65534, daemon, "trace", "-o", "-", "--duration", "0.2")
    assert (done.returncode, done.stdout) == (0, "")


def test_the_log_notes_a_client_that_dies_and_not_one_that_closes(daemon, stage):
    with th.connect(name="tidy") as client:
        client.publish("a", 8).close()
        held = client.subscribe("b"), client.allocate(8)
    victim = stage("victim", STAGE.format(source="in", name="out", seconds=0))
    os.kill(victim.pid, signal.SIGKILL)
    line = f'victim (pid {victim.pid}) died, or exited without closing: subscriber of "in", publ'
    wait_until(lambda: line in daemon.log)
    assert held and "tidy" not in daemon.log
