"""An operator at the many-camera demo: who makes it late, and a run that is recorded."""

import contextlib
import json
import signal
import statistics
import subprocess
import time

import pytest
from integration.cli.stage import Stage
from integration.demo.cameras import DEMO, ENV
from mcap.reader import make_reader
from support.daemon import BIN, stop, wait_until

import tensorheap as th
from tensorheap._extras.frames import split

#: It prints the ages of its last 5 s of frames, which is the daemon's window too.
LATE_READER = """
    import json, signal
    ages = []
    def tell(*_):
        now = time.monotonic_ns()
        ready(json.dumps([age / 1e9 for when, age in ages if now - when < 5e9]))
    signal.signal(signal.SIGUSR1, tell)
    for frame in client.subscribe("cam/1", policy={policy!r}):
        ages.append((now := time.monotonic_ns(), now - frame.timestamp))
        if len(ages) == 25:
            ready()
        time.sleep(0.3)
"""


def bottleneck(daemon, kind):
    def found():
        graph = daemon.json("graph")
        return graph if graph["bottleneck"] and graph["bottleneck"]["kind"] == kind else None

    return wait_until(found)


@pytest.mark.parametrize(("policy", "kind"), [("lossless", "slow"), ("latest", "stale")])
def test_a_planted_reader_is_named_with_the_age_that_it_sees(running, policy, kind):
    reader = Stage("planted", LATE_READER.format(policy=policy))
    try:
        graph = bottleneck(running.daemon, kind)
        reader.process.send_signal(signal.SIGUSR1)
        ages = json.loads(reader.process.stdout.readline())
    finally:
        reader.kill()
    assert graph["bottleneck"]["pid"] == reader.pid
    (node,) = (each["id"] for each in graph["nodes"] if each["name"] == "planted")
    (edge,) = (each for each in graph["edges"] if each["to"] == node)
    print(f"graph: {edge['age_p50']:.4f} s. The program: {statistics.median(ages):.4f} s")
    assert edge["age_p50"] == pytest.approx(statistics.median(ages), rel=0.1)


def test_a_hung_camera_is_named_with_the_time_since_its_last_frame(running):
    camera = running.stages()["camera-2"]
    with th.connect() as client, client.subscribe("cam/2", depth=1) as frames:
        last = frames.receive(timeout=30).timestamp
        stop(camera)
        if frame := frames.try_receive():
            last = frame.timestamp
    assert bottleneck(running.daemon, "silent")["bottleneck"]["pid"] == camera
    before = time.monotonic_ns()
    streams = running.daemon.json("streams")["streams"]
    (idle,) = (each["idle_seconds"] for each in streams if each["name"] == "cam/2")
    assert 0.9 * (before - last) <= idle * 1e9 <= 1.1 * (time.monotonic_ns() - last)


@contextlib.contextmanager
def recording(path, *names):
    command = [BIN / "tensorheap", "record", "--lossless", "-o", path, *names]
    with subprocess.Popen(command) as recorder:
        try:
            wait_until(path.exists)
            yield
        finally:
            recorder.terminate()
    assert recorder.returncode == 0


def results_of(path):
    """By origin: all of a result but its own sequence number and its clock."""
    results = {}
    with path.open("rb") as file:
        for _, _, message in make_reader(file).iter_messages(topics=["results"]):
            header, contents = split(message.data)
            results[tuple(header["origin"])] = header["shapes"], bytes(contents)
    return results


def wait_until_recorded(daemon):
    """Once a stream has ended, the recorder leaves it."""
    wait_until(lambda: all(each["name"] != "results" for each in daemon.json("streams")["streams"]))


FRESH_STAGES = """
    from pathlib import Path
    from examples.demo.cameras import stages
    from examples.demo.cameras.classifier import Classifier
    from examples.demo.cameras.onnx_detector import OnnxDetector
    from examples.demo.cameras.onnx_model import Scaling
    ready()
"""


def test_a_recorded_run_gives_fresh_stages_the_same_results(
    start_daemon, squares, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", ENV["PYTHONPATH"])
    first, second = tmp_path / "out" / "first.mcap", tmp_path / "out" / "second.mcap"
    daemon = start_daemon()
    with recording(first, "cam/*", "results"):
        command = [*DEMO, "--cameras", "3", "--frames", "20", "--fps", "30", *squares]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        wait_until_recorded(daemon)

    daemon = start_daemon()
    model, classifier = (f"Path({str(squares[index])!r})" for index in (1, 3))
    calls = [
        f"detector(client, OnnxDetector({model}, None, Scaling(None, None, False)))",
        f"classifier(client, Classifier({classifier}))",
        *(f"tracker(client, 'cam/{camera}', lambda: None)" for camera in range(3)),
    ]
    with contextlib.ExitStack() as stack, recording(second, "results"):
        for call in calls:
            stack.callback(Stage("fresh", f"{FRESH_STAGES}    stages.{call}").kill)
        wait_until(lambda: len(daemon.json("streams")["streams"]) == 4)
        daemon.run("replay", first, "--stream", "cam/*")
        wait_until_recorded(daemon)

    recorded = results_of(first)
    assert len(recorded) == 60 and results_of(second) == recorded
