"""Makes fixtures/ with the release's own programs, but for the .toml files, which are its input.

    sudo PYTHONPATH=tests build/venv/bin/python -m system.release.make_fixtures

Run it only to store more: what the release wrote does not change.
"""

import contextlib
import json
import tempfile
from pathlib import Path

from support.daemon import Daemon, wait_until
from system.release import observations
from system.release.builds import release_build, run
from system.release.fd_store import Recorder
from system.release.observations import CONFIGURATIONS, FIXTURES, PLANS
from system.release.peers import Peer
from unit.planner.tflite_models import greedy_trap

# The state is root's, and any user may run the tests on it.
CONFIG = """
access.operators = ["*"]
devices.camera.stride_alignment = 256
quotas.per_client.bytes = "1M"
"""
PROBLEM = """id,lower,upper,size,alignment,offset,gaps
input,0,2,4096,64,,
"state, fixed",0,9,256,,512,
cache,1,9,8192,,,3-5 6-8@0:1024
hidden,3,5,6000,16,,
output,6,8,7000,128,,
"""


def store(name, value):
    (FIXTURES / name).write_text(json.dumps(value, indent=1) + "\n")


def make_plans(release, scratch):
    (scratch / "problem.csv").write_text(PROBLEM)
    model = greedy_trap()
    last = model.stored.outputs[0]
    for operator in "NEG", "ABS":
        last = model.op(operator, [last], model.tensor([100]))
    model.stored.outputs = [last]
    model.save(scratch / "model.tflite")
    inputs = (["problem.csv"], ["model.tflite"], ["model.tflite", "--in-place"])
    for name, arguments in zip(PLANS, inputs, strict=True):
        run(release.bin / "tensorheap", "plan", *arguments, "-o", FIXTURES / name, cwd=scratch)


def make_history(daemon, peer):
    """Leaves the daemon with each kind of record. Returns tokens, and the number behind each."""
    camera, stage, viewer, gone = map(peer, ("camera", "stage", "viewer", "gone"))
    image = camera.allocate(1, ["Image", "NV12", 64, 48], name="image", devices="camera")
    scores = camera.allocate(2, ["Tensor", [2, 8], "int8", 0.5, -3], name="scores")
    orphan = gone.allocate(3, name="orphan")
    tokens = {camera.share(image): 1, camera.share(scores, writable=True): 2, gone.share(orphan): 3}
    for token in tokens:
        viewer.open(token)
    gone.keep("weights", 4, seal=True)
    gone.kill()
    wait_until(lambda: len(daemon.json("clients")["clients"]) == 3)
    arena = stage.make_arena({"input": 5, "output": 6})
    assert viewer.outcome("allocate", 0, 2 << 20) == "quota_exceeded"

    camera.publish("camera", ["Image", "GRAY8", 32, 8])
    stage.subscribe("camera", policy="lossless", depth=2, hold=1, needs={"stride_alignment": 64})
    stage.publish("seen", ["Image", "GRAY8", 32, 8], forward_only=True)
    viewer.subscribe("seen", depth=2, hold=1)
    for number in range(5):
        camera.send("camera", number)
        stage.forward("camera", "seen", 1)
    viewer.take("seen")
    viewer.subscribe("driver", layout=100)  # To be refused, since the layouts differ.
    camera.publish("driver", pool=[camera.allocate(0) for _ in range(4)])
    viewer.subscribe("driver", depth=1, hold=1)
    viewer.subscribe("unpublished", policy="lossless")
    for _ in range(3):
        stage.release(stage.allocate(0, 100, name="reused"))
    return {"tokens": tokens, "arena": arena}


def make_state(release, scratch):
    recorder = Recorder(scratch / "notify")
    with contextlib.ExitStack() as stack:
        daemon = Daemon(CONFIG, programs=release.bin, **recorder.options())
        stack.callback(daemon.close)
        made = make_history(
            daemon, lambda name: stack.enter_context(Peer(release, daemon, name=name))
        )
        report = observations.of_state(daemon)
        store("state.json", {**made, "config": CONFIG, "fds": recorder.finish(), "report": report})


def note_answers(release):
    def observe(config, look, *arguments):
        with contextlib.closing(Daemon(config, programs=release.bin)) as daemon:
            return look(release, daemon, *arguments)

    answers = {name: observe("", observations.of_plan, FIXTURES / name) for name in PLANS}
    for name in CONFIGURATIONS:
        config = (FIXTURES / name).read_bytes().decode()
        answers[name] = {
            "own user": observe(config, observations.of_configuration),
            "other users": observe(config, observations.of_access_rules),
        }
    store("answers.json", answers)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        build = release_build()
        make_plans(build, Path(folder))
        make_state(build, Path(folder))
        note_answers(build)
