"""The release's daemon is replaced by this build's, as a package upgrade does it."""

import os
import shutil
import signal

import pytest
from support.daemon import wait_until
from system.release.reports import assert_includes, lasting

pytestmark = [pytest.mark.full, pytest.mark.timeout(func_only=True)]

CONFIG = """
[heaps.host]
limit = "8 MiB"
[quotas.per_client]
bytes = "1 MiB"
"""
QUARTER = 256 << 10


@pytest.fixture
def daemon(builds, start_daemon, tmp_path):
    """Its CLI stays the release's."""
    for program in "tensorheapd", "tensorheap":
        shutil.copy(builds["old"].bin / program, tmp_path)
    return start_daemon(CONFIG, programs=tmp_path)


@pytest.fixture
def peer(builds, daemon, start_peer):
    return lambda age: start_peer(builds[age], daemon)


@pytest.fixture(params=[signal.SIGUSR2, signal.SIGKILL], ids=["asked", "crashed"])
def upgrade(request, builds, daemon, tmp_path):
    def replace():
        program = tmp_path / "tensorheapd"
        os.replace(shutil.copy(builds["new"].bin / "tensorheapd", tmp_path / "next"), program)
        previous = daemon.pid
        os.kill(previous, request.param)
        wait_until(lambda: daemon.pid != previous)
        assert program.samefile(f"/proc/{daemon.pid}/exe")

    return replace


@pytest.mark.parametrize("age", ["old", "new"])
def test_buffers_tokens_and_quotas_carry_over(daemon, peer, upgrade, age):
    owner, reader, gone = peer(age), peer("old"), peer(age)
    quarters = [owner.allocate(number, QUARTER) for number in range(4)]
    assert owner.outcome("allocate", 0) == "quota_exceeded"
    tokens = [owner.share(buffer) for buffer in quarters]
    reader.open(tokens[0])
    reader.release(reader.allocate(0))
    in_transit = gone.share(gone.allocate(7), keep=600)
    kept = gone.keep("weights", 8, seal=True)
    gone.kill()
    wait_until(lambda: len(daemon.json("clients")["clients"]) == 2)
    before = {command: lasting(daemon.json(command)) for command in ("ls", "clients", "heaps")}

    upgrade()

    assert_includes({command: daemon.json(command) for command in before}, before)
    assert owner.outcome("allocate", 0) == "quota_exceeded"
    newcomer = peer("new")
    assert [newcomer.read(newcomer.open(token)) for token in [*tokens, in_transit]] == [
        0,
        1,
        2,
        3,
        7,
    ]
    assert reader.read(reader.open_kept("weights")) == 8
    assert reader.read(reader.allocate(9)) == 9
    newcomer.kill()
    owner.release(quarters[3])
    wait_until(lambda: quarters[3] not in [buffer["id"] for buffer in daemon.buffers()])
    assert owner.allocate(0, QUARTER) not in [buffer["id"] for buffer in before["ls"]["buffers"]]
    owner.kill()
    assert reader.read(quarters[0]) == 0
    reader.kill()
    wait_until(lambda: [buffer["id"] for buffer in daemon.buffers()] == [kept])


def let_frames_pass(daemon):
    def sent():
        return min(stream["sent"] for stream in daemon.json("streams")["streams"])

    before = sent()
    wait_until(lambda: sent() > before + 50)


@pytest.mark.parametrize("ages", ["old old old", "old new old", "new old new"])
def test_streams_flow_on_and_can_be_joined(daemon, peer, upgrade, ages):
    camera, stage, recorder = map(peer, ages.split())
    viewer = peer("old")
    camera.publish("camera")
    viewer.subscribe("camera", depth=1)
    camera.send("camera", 1_000_000)
    viewer.take("camera")
    stage.subscribe("camera", policy="lossless")
    stage.publish("seen", forward_only=True)
    recorder.subscribe("seen", policy="lossless")
    stage.begin("forward", "camera", "seen")
    recorder.begin("receive", "seen")
    camera.begin("send_until_interrupted", "camera")
    let_frames_pass(daemon)

    upgrade()

    let_frames_pass(daemon)
    joiners = []
    for age, stream in ("old", "camera"), ("new", "camera"), ("old", "seen"), ("new", "seen"):
        joiners.append(peer(age))
        joiners[-1].subscribe(stream, policy="lossless")
        joiners[-1].begin("receive", stream)
    # What the new daemon has saved of the old one's state must do for its own successor.
    daemon.crash()
    let_frames_pass(daemon)
    count = camera.interrupt()
    camera.finish("camera")
    assert recorder.result() == list(range(count))
    for joiner in joiners:
        numbers = joiner.result()
        assert numbers == list(range(numbers[0], count))
    assert viewer.read_taken() == [1_000_000]
    assert viewer.receive("camera") == [count - 1]
    for each in camera, stage, recorder, viewer, *joiners:
        each.kill()
    wait_until(lambda: daemon.buffers() == [])


@pytest.mark.parametrize("age", ["old", "new"])
def test_joins_that_the_old_daemon_held_back_are_delivered(peer, upgrade, age):
    """An idle publisher is sent only so many descriptors, and one stream has no publisher yet."""
    camera, crowd = peer(age), peer("old")
    camera.publish("camera")
    for _ in range(60):
        crowd.subscribe("camera", depth=1, hold=1)
    crowd.subscribe("later")

    upgrade()

    camera.send("camera", 1)
    assert crowd.receive_on_each("camera") == [1] * 60
    camera.publish("later")
    camera.send("later", 2)
    assert crowd.receive("later", 1) == [2]
