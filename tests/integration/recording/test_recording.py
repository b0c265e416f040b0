"""`tensorheap record` and `replay`."""

import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from integration.cli.stage import AWKWARD_NAME
from mcap.reader import make_reader
from mcap.writer import Writer
from support.daemon import BIN, stop, wait_until
from support.layouts import LAYOUTS, likeness, send_noise

import tensorheap as th
from tensorheap._extras.frames import Decoded, Malformed, split
from tensorheap._extras.mcap_reader import RecordingReader

STORED = Path(__file__).with_name("version-1.mcap")


def everything(client):
    return client.subscribe(pattern="*", policy="lossless", depth=8)


def drain(subscriber, describe=likeness):
    return [describe(frame) for frame in iter(subscriber.try_receive, None)]


def replayed(daemon, client, path, *options, describe=likeness):
    """The frames, and the exit status with what was said."""
    with everything(client) as subscriber:
        command = [BIN / "tensorheap", "replay", path, "--speed=0", *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as player:
            frames = []
            while player.poll() is None:
                frames += drain(subscriber, describe)
                time.sleep(0.002)
            daemon.run("streams")
            return frames + drain(subscriber, describe), (player.returncode, player.stderr.read())


def by_stream(frames):
    return sorted(frames, key=lambda frame: frame[0])


def record_every_layout(client, record, *options):
    recorder = record("*", "blob", "--lossless", "--frames", 4 * len(LAYOUTS), *options)
    frames = []
    with everything(client) as witness:
        for name, layout in LAYOUTS.items():
            with client.publish(name, layout) as publisher:
                for number in range(4):
                    send_noise(publisher, number)
            frames += drain(witness)
    assert recorder.wait(30) == 0, recorder.stderr.read()
    return frames


@pytest.mark.parametrize("compression", ["none", "lz4", "zstd"])
def test_every_layout_comes_back_bit_for_bit(daemon, client, record, path, compression):
    sent = record_every_layout(client, record, "--compression", compression)
    frames, (status, said) = replayed(daemon, client, path)
    assert status == 0, said
    assert by_stream(frames) == by_stream(sent)
    with path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert reader.get_summary().statistics.message_count == len(sent)
        topics = [channel.topic for _, channel, _ in reader.iter_messages()]
        assert sorted(topics) == sorted(frame[0] for frame in sent)
        assert next(reader.iter_metadata()).metadata["version"] == "1"
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_stored_file_of_version_1_plays(daemon, client):
    frames, _ = replayed(daemon, client, STORED)
    fresh = []
    with everything(client) as witness:
        for name, layout in LAYOUTS.items():
            with client.publish(name, layout) as publisher:
                for number in range(4):
                    send_noise(publisher, number)
            fresh += drain(witness)
    but_origins = [[each[:3] + each[4:] for each in by_stream(some)] for some in (frames, fresh)]
    assert but_origins[0] == but_origins[1]


def test_results_match_their_frames_and_timing_is_kept(daemon, client, record, path):
    recorder = record(AWKWARD_NAME, "results")
    with client.subscribe(AWKWARD_NAME) as source:
        camera, results = client.publish(AWKWARD_NAME, 8), client.publish("results", 8)
        stamps = []
        for _ in range(3):
            camera.send(bytes(8))
            with source.receive() as frame:
                results.send(bytes(8), cause=frame)
                stamps.append(frame.timestamp)
            size = path.stat().st_size
            time.sleep(0.2)
        camera.finish(), results.finish()
    assert recorder.wait(30) == 0 and path.stat().st_size > size

    def describe(frame):
        with frame:
            return frame.stream, frame.origin, frame.timestamp, time.monotonic_ns()

    began = time.monotonic_ns()
    frames, _ = replayed(daemon, client, path, "--speed=0.5", describe=describe)
    pictures, made = by_stream(frames)[:3], by_stream(frames)[3:]
    assert [each[1:3] for each in pictures] == [each[1:3] for each in made]
    assert len({each[2] - stamp for each, stamp in zip(pictures, stamps, strict=True)}) == 1
    assert began - 10**9 < pictures[0][2] < pictures[0][3]
    assert pictures[2][3] - began > 0.4 * 10**9
    chosen, _ = replayed(daemon, client, path, "--stream", "res*", describe=describe)
    assert [each[0] for each in chosen] == ["results"] * 3


@pytest.mark.parametrize("stream", ["cam[0]", "cam0"])
def test_brackets_are_part_of_a_name_or_of_a_pattern(client, record, stream):
    recorder = record("cam[0]", "--frames=1")
    with client.publish(stream, 8) as publisher:
        publisher.send(bytes(8))
        assert recorder.wait(30) == 0


def test_a_layout_may_change_on_the_way(daemon, client, record, path):
    recorder = record("s", "--lossless", "--frames=3")
    for size in 8, 16, 8:
        with client.publish("s", size) as publisher:
            publisher.send(bytes(size))
    assert recorder.wait(30) == 0
    assert [frame[1].size for frame in replayed(daemon, client, path)[0]] == [8, 16, 8]


def test_replay_waits_for_subscribers(daemon, client):
    command = [BIN / "tensorheap", "replay", STORED, "--stream=blob", "--subscribers=1"]
    with subprocess.Popen(command) as player:
        wait_until(lambda: daemon.json("streams")["streams"])
        subscriber = client.subscribe("blob", policy="lossless")
        assert [frame.origin.sequence for frame in subscriber] == [0, 1, 2, 3]
    assert player.returncode == 0


def test_a_stopped_recorder_stalls_nothing_and_says_what_it_missed(client, record):
    recorder = record("s", "--depth=4")
    stop(recorder.pid)
    publisher = client.publish("s", 8)
    for _ in range(100):
        publisher.send(bytes(8), timeout=30)
    publisher.finish()
    recorder.send_signal(signal.SIGCONT)
    said = recorder.communicate()[1]
    assert "wrote 4 frames" in said and "missed 96" in said


def send_numbered(client, count, size=100_000):
    publisher = client.publish("s", size)
    for number in range(count):
        publisher.send(bytes([number]) * size, timeout=30)
    return publisher


def numbers_in(daemon, client, path):
    frames, (status, said) = replayed(daemon, client, path)
    assert status == 0 and "was cut" in said, said
    return [max(frame[-1][0][1]) for frame in frames if len(set(frame[-1][0][1])) == 1]


def test_a_killed_recorder_leaves_what_it_had(daemon, client, record, path):
    recorder = record("s", "--lossless")
    with send_numbered(client, 10):
        wait_until(lambda: path.stat().st_size > 10 * 100_100)
    recorder.kill()
    recorder.wait()
    assert numbers_in(daemon, client, path) == list(range(10))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a small disk")
def test_a_full_disk_is_an_error_and_leaves_what_fitted(daemon, client, path):
    script = (
        'mount -t tmpfs -o size=1M none "$1" && "$0" record s --lossless -o "$1/run.mcap"; '
        'echo $?; cp "$1/run.mcap" "$2"'
    )
    (disk := path.with_name("disk")).mkdir()
    command = ["unshare", "--mount", "sh", "-c", script, BIN / "tensorheap", disk, path]
    if subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("this machine allows no mount namespace")
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as recorder:
        wait_until(lambda: daemon.json("streams")["streams"])
        send_numbered(client, 40).close()
        status, said = recorder.communicate()
    assert status == "1\n" and "after 10 frames" in said and "No space left" in said
    assert numbers_in(daemon, client, path) == list(range(10))


def read_all(path):
    with path.open("rb") as file:
        reader = RecordingReader(file, str(path))
        return reader.channels, [(one.channel_id, one.data) for one in reader.messages()]


def test_a_cut_at_any_byte_gives_only_whole_frames(path):
    data, (_, whole) = STORED.read_bytes(), read_all(STORED)
    counts = []
    for size in range(200, len(data), 61):
        path.write_bytes(data[:size])
        counts.append(len(messages := read_all(path)[1]))
        assert messages == whole[: len(messages)]
    assert counts == sorted(counts) and counts[-1] == len(whole)


def test_fuzzed_files_are_played_or_refused(client, path):
    """The fuzzer of recordings, and so of the frames that a bridge reads."""
    chance, data = random.Random(17), STORED.read_bytes()
    marks = [at for at, byte in enumerate(data) if byte in b'0123456789[]{}"']
    outcomes = set()
    for _ in range(150):
        damaged = bytearray(data)
        for at in [*chance.sample(marks, 2), chance.randrange(len(data))]:
            damaged[at] = chance.choice(b'0159-e.[]{}":,n\xff\0')
        path.write_bytes(damaged)
        try:
            channels, messages = read_all(path)
        except th.BadFile:
            outcomes.add("refused")
            continue
        for channel, message in messages:
            if message in data:
                continue
            try:
                with client.publish("s", channels[channel].layout) as publisher:
                    Decoded.of(*split(message)).send(publisher.acquire(), 0)
                outcomes.add("played")
            except Malformed:
                outcomes.add("malformed")
    assert outcomes == {"refused", "played", "malformed"}


def foreign_file(path, **metadata):
    with path.open("wb") as file:
        writer = Writer(file)
        writer.start()
        if metadata:
            writer.add_metadata("tensorheap", metadata)
        writer.finish()


@pytest.mark.parametrize(
    ("make", "status", "cause"),
    [
        (lambda path: None, 4, "No such file"),
        (lambda path: path.mkdir(), 1, "Is a directory"),
        (lambda path: path.touch(), 1, "is not an MCAP file"),
        (foreign_file, 1, "was not written by `tensorheap record`"),
        (lambda path: foreign_file(path, version="2"), 1, "has version 2 of the format"),
    ],
)
def test_a_file_that_cannot_be_played_is_named(daemon, path, make, status, cause):
    make(path)
    done = daemon.run("replay", path, check=False)
    assert done.returncode == status and cause in done.stderr and str(path) in done.stderr


def test_other_mistakes_name_their_cause(daemon, client, path):
    def refusal(*arguments):
        return daemon.run(*arguments, check=False).stderr

    assert "has no stream cam. It has: bfloat16, blob" in refusal("replay", STORED, "--stream=cam")
    assert "is not a speed" in refusal("replay", STORED, "--speed=nan")
    assert "No such file" in refusal("record", "s", "-o", path / "x")
    with client.publish("blob", 8):
        assert "--stream chooses" in refusal("replay", STORED)


@pytest.mark.parametrize(
    ("command", "module", "extra"),
    [("replay x", "mcap", "record"), ("bridge --import x", "zenoh", "bridge")],
)
def test_what_is_missing_is_named(daemon, tmp_path, command, module, extra):
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules[{module!r}] = None")
    done = daemon.run(*command.split(), check=False, env={"PYTHONPATH": str(tmp_path)})
    assert done.returncode == 1 and f"pip install 'tensorheap[{extra}]'" in done.stderr
    alone = [shutil.copy(BIN / "tensorheap", tmp_path), *command.split()]
    done = subprocess.run(alone, env={"PATH": ""}, capture_output=True, text=True)
    assert done.returncode == 1 and f"pip install 'tensorheap[{extra}]'" in done.stderr
