"""Records, shared streams, retained frames, patterns, groups and services in the lists."""

import json
import os
import re

import numpy
import pytest
from integration.cli.stage import AWKWARD_NAME, NOBODY, STEERING, needs_root, run_as
from integration.faults.probes import timeless
from support.daemon import wait_until

import tensorheap as th

BOXES = th.Tensor((th.UpTo(100), 6), "float32")
RESULT = th.Record(boxes=BOXES, mask=th.Image("GRAY8", th.UpTo(64), 48))

WORKER = """
    service = client.serve("detect", reply=th.Tensor(4), request=th.Tensor(8))
    ready()
    for request in service:
        request.reply(numpy.zeros(4, "uint8"))
"""


def streams(daemon):
    return {stream["name"]: stream for stream in daemon.json("streams")["streams"]}


def row(text, *words):
    """The one line that has them all, with single spaces."""
    [line] = [line for line in text.splitlines() if all(word in line for word in words)]
    return " ".join(line.split())


def send(publisher, count):
    for _ in range(count):
        publisher.acquire(timeout=30).send()


def test_records_and_bounds_are_listed(daemon, client):
    publisher = client.publish("results", RESULT)
    entry = daemon.buffers()[0]
    assert entry["layout"] == streams(daemon)[publisher.name]["layout"]
    assert (entry["layout"]["kind"], entry["layout"]["size"]) == ("record", entry["size"])
    boxes, mask = entry["layout"]["fields"]
    assert (boxes["name"], boxes["offset"], mask["name"]) == ("boxes", 0, "mask")
    assert mask["offset"] >= 2400
    assert (boxes["layout"]["shape"], boxes["layout"]["varying"]) == ([100, 6], [0])
    assert [mask["layout"][key] for key in ("width", "height", "varying")] == [64, 48, ["width"]]
    for command in (["ls"], ["streams"], ["top", "-n", 1]):
        assert re.search("boxes.*100.*mask.*64", daemon.run(*command).stdout)
    last = daemon.run("show", entry["id"]).stdout.splitlines()[-1].split()
    assert (last[:4], last[-1]) == ([str(mask["offset"]), "3.0", "KiB", "GRAY8"], "mask")


def test_show_gives_the_planes_of_a_varying_image_at_its_largest(daemon, client):
    _publisher = client.publish("crops", th.Image("RGB", th.UpTo(20), th.UpTo(10)))
    assert "10 rows of 60 bytes" in daemon.run("show", daemon.buffers()[0]["id"]).stdout


def test_a_shared_stream_lists_every_publisher(daemon, client):
    subscriber = client.subscribe("results", depth=4)
    with th.connect(name="left") as left, th.connect(name="right") as right:
        publishers = [one.publish("results", 64, shared=True) for one in (left, right)]
        send(publishers[0], 3)
        send(publishers[1], 6)
        stream = streams(daemon)["results"]
        assert [(one["name"], one["sent"]) for one in stream["publishers"]] == [
            ("left", 3),
            ("right", 6),
        ]
        assert (stream["shared"], stream["publisher"]["name"], stream["sent"]) == (True, "left", 9)
        assert stream["pool_buffers"] == len(daemon.buffers())
        [entry] = stream["subscribers"]
        assert (entry["lag"], entry["depth"], entry["dropped"]) == (4, 4, 2)
        held = [subscriber.receive(timeout=30) for _ in range(2)]
        [entry] = streams(daemon)["results"]["subscribers"]
        assert entry["received"] == entry["held"] == len(held)
        assert row(daemon.run("streams").stdout, "right").endswith("shared")
        assert row(daemon.run("top", "-n", 1).stdout, "results").split()[4:6] == ["2", "1"]


def test_a_publisher_that_has_finished_and_retains(daemon, client):
    publisher = client.publish("calibration", 64, retain=2)
    send(publisher, 3)
    [entry] = streams(daemon)["calibration"]["publishers"]
    assert (entry["retain"], entry["finished"]) == (2, False)
    publisher.finish()
    [entry] = streams(daemon)["calibration"]["publishers"]
    assert (entry["retain"], entry["finished"], entry["sent"]) == (2, True, 3)
    assert row(daemon.run("streams").stdout, "calibration").endswith("finished; retains 2")

    late = client.subscribe("calibration")
    late.receive(timeout=30).release()
    [entry] = streams(daemon)["calibration"]["subscribers"]
    assert (entry["received"], entry["lag"], entry["dropped"]) == (1, 1, 0)


def test_a_pattern_is_listed_before_and_after_it_matches(daemon, client):
    cameras = client.subscribe(pattern="cam/*")
    listing = daemon.json("streams")
    [entry] = listing["patterns"]
    assert (entry["pattern"], entry["streams"], listing["streams"]) == ("cam/*", [], [])
    assert "matches no stream" in row(daemon.run("streams").stdout, "cam/*")
    assert "no match" in row(daemon.run("top", "-n", 1).stdout, "cam/*")

    publishers = [client.publish(name, 64) for name in ("cam/b", "cam/a", "microphone")]
    for count, publisher in enumerate(publishers, 1):
        send(publisher, count)
    for _ in range(3):
        cameras.receive(timeout=30).release()
    [entry] = daemon.json("streams")["patterns"]
    assert (entry["streams"], entry["received"]) == (["cam/a", "cam/b"], 3)
    assert {
        name: [(one["pattern"], one["received"]) for one in stream["subscribers"]]
        for name, stream in streams(daemon).items()
    } == {"cam/b": [("cam/*", 1)], "cam/a": [("cam/*", 2)], "microphone": []}


def test_a_pattern_shows_why_one_stream_does_not_serve_it(daemon, client):
    _cameras = client.subscribe(pattern="cam/*", layout=th.Tensor(8))
    _publishers = [client.publish("cam/a", th.Tensor(8)), client.publish("cam/b", th.Tensor(9))]
    [entry] = daemon.json("streams")["patterns"]
    assert entry["streams"] == ["cam/a"]
    assert "uint8[9]" in entry["refusal"]
    [served] = streams(daemon)["cam/a"]["subscribers"]
    assert (served["state"], served["refusal"]) == ("served", None)


def test_a_group_is_listed_with_its_members(daemon, client):
    members = [client.subscribe("camera", policy="lossless", group="crew") for _ in range(2)]
    _viewer = client.subscribe("camera")
    publisher = client.publish("camera", 64)
    for _ in range(6):
        send(publisher, 1)
        [frame] = [frame for member in members if (frame := member.try_receive()) is not None]
        frame.release()
    stream = streams(daemon)["camera"]
    assert [one["group"] for one in stream["subscribers"]] == ["crew", "crew", None]
    group = {"name": "crew", "uid": os.geteuid(), "policy": "lossless", "members": 2}
    assert stream["groups"] == [{**group, "received": 6, "dropped": 0}]
    assert daemon.run("streams").stdout.count("group crew") == 2


def test_what_a_group_has_lost_is_counted(daemon, client, stage):
    code = "frames = client.subscribe('camera', policy='lossless', group='crew'); ready()"
    member = stage("member", code)
    publisher = client.publish("camera", 64)
    send(publisher, 1)
    member.kill()

    def lost():
        if (frame := publisher.try_acquire()) is not None:
            frame.release()
        return streams(daemon)["camera"]["lost"]

    assert wait_until(lost) == 1
    assert "groups lost 1 frame" in daemon.run("streams").stdout
    assert "have lost 1 frame" in row(daemon.run("doctor").stdout, "warning", "stream camera")


def test_a_service_is_listed_with_its_workers_and_callers(daemon, client, stage):
    worker = stage("detector", WORKER)
    caller = client.caller("detect", in_flight=3)
    picture = client.allocate(th.Tensor(8))
    for _ in range(4):
        caller.call(picture, timeout=30).release()
    reply = caller.call(picture, timeout=30)

    def settled():
        [service] = daemon.json("streams")["services"]
        return service["answered"] == 5 and service["workers"][0]["held"] == 0 and service

    service = wait_until(settled)
    assert (service["name"], service["reply"]["shape"], service["in_flight"]) == ("detect", [4], 0)
    [entry] = service["workers"]
    assert (entry["pid"], entry["received"], entry["request"]["shape"]) == (worker.pid, 5, [8])
    [entry] = service["callers"]
    keys = ("name", "workers", "calls", "max_in_flight", "held")
    assert [entry[key] for key in keys] == ["tester", 1, 5, 3, 1]
    assert streams(daemon) == {}

    replies = daemon.json("ls", "--service", "det*")["buffers"]
    assert {(one["service"], one["stream"]) for one in replies} == {("detect", None)}
    assert sum(one["capacity"] for one in replies) == service["pool_bytes"]
    assert len(replies) == len(daemon.buffers()) - 1
    assert daemon.json("ls", "--stream", "*")["buffers"] == []
    assert "replies of detect" in daemon.run("show", replies[0]["id"]).stdout

    roles = ("publishers", "subscribers", "workers", "callers")
    clients = {
        one["name"]: [one[key] for key in roles] for one in daemon.json("clients")["clients"]
    }
    assert clients == {"detector": [0, 0, 1, 0], "tester": [0, 0, 0, 1]}
    assert "takes uint8[8]" in row(daemon.run("streams").stdout, "detector")
    assert row(daemon.run("top", "-n", 1).stdout, "uint8[4]").split()[4:7] == ["1", "1", "0"]
    assert row(daemon.run("doctor").stdout, "detect") == "ok service detect: 1 worker, 1 caller"
    reply.release()

    def both_sides_have_a_rate():
        caller.call(picture, timeout=30).release()
        [service] = daemon.json("streams")["services"]
        return service["rate"] > 0 and service["callers"][0]["rate"] > 0

    wait_until(both_sides_have_a_rate)


def test_calls_in_flight_are_counted_with_a_worker_and_without(daemon, client):
    caller = client.caller("detect")
    picture = client.allocate(8)
    pending = [caller.submit(picture) for _ in range(3)]
    [service] = daemon.json("streams")["services"]
    assert (service["reply"], service["workers"], service["in_flight"]) == (None, [], 3)
    assert row(daemon.run("streams").stdout, "detect").endswith("3/4 0 0% - waiting for a worker")
    warning = row(daemon.run("doctor").stdout, "warning", "service detect")
    assert warning.endswith("no worker for 1 caller, with 3 calls waiting")

    with th.connect(name="detector") as other:
        worker = other.serve("detect", reply=th.Tensor(4))
        with pytest.raises(th.Timeout):
            pending[0].result(timeout=0.05)
        request = worker.receive(timeout=30)
        [service] = daemon.json("streams")["services"]
        assert (service["in_flight"], service["workers"][0]["held"]) == (3, 1)
        request.reply(numpy.zeros(4, "uint8"))
        pending[0].result(timeout=30).release()
        assert daemon.json("streams")["services"][0]["in_flight"] == 2


def test_the_lists_are_the_same_after_a_restart(daemon, client, stage):
    stage("detector", WORKER)
    _held = [
        client.caller("detect"),
        client.subscribe(pattern="cam/*", group="crew"),
        client.publish("cam/a", RESULT, shared=True, retain=1),
    ]
    before = timeless(daemon.json("streams"))
    assert before.keys() == {"streams", "patterns", "services"}
    daemon.crash()
    assert timeless(daemon.json("streams")) == before


def test_doctor_warns_of_a_pattern_that_matches_nothing(daemon, client):
    _cameras = client.subscribe(pattern="cam/*")
    assert "has no stream that matches" in row(daemon.run("doctor").stdout, "warning", "cam/*")
    _publisher = client.publish("cam/a", 64)
    assert "cam/" not in daemon.run("doctor").stdout


def test_awkward_names_of_groups_patterns_and_services_stay_text(daemon, client):
    _held = [
        client.subscribe(pattern=AWKWARD_NAME, group=AWKWARD_NAME),
        client.serve(AWKWARD_NAME, reply=64),
        client.caller(AWKWARD_NAME),
    ]
    for command in ("ls", "streams", "top -n 1", "doctor"):
        text = daemon.run(*command.split()).stdout
        assert not set(STEERING) & set(text)
        assert r"\x1b[31m" in text
    listing = daemon.json("streams")
    assert listing["patterns"][0]["group"] == listing["services"][0]["name"] == AWKWARD_NAME


def test_services_and_fields_are_completed(daemon, client):
    _held = [client.serve("detect", reply=64), client.publish("results", RESULT)]

    def offered(*words):
        lines = daemon.run("completion", "words", "--", *words).stdout.splitlines()[1:]
        return [line.split("\t")[0] for line in lines]

    assert offered("ls", "--service", "d") == ["detect"]
    assert offered("dump", "results", "-o", "x", "--field", "") == ["boxes", "mask"]
    assert offered("dump", "absent", "--field", "") == []


@needs_root
def test_another_user_sees_only_what_it_takes_part_in(start_daemon, stage):
    daemon = start_daemon('[[names]]\npattern = "*"\nsubscribe = ["*"]')

    def listing(uid):
        return json.loads(run_as(uid, daemon, "streams", "--json").stdout)

    stage("detector", WORKER)
    with th.connect(name="secret") as client:
        _held = [
            client.caller("detect"),
            client.subscribe(pattern="secret/*"),
            client.subscribe(pattern="[c]amera", group="secret"),
        ]
        code = "held = client.caller('detect'), client.publish('camera', 64); ready()"
        stage("guest", code, uid=NOBODY)
        assert listing(NOBODY - 1) == {"streams": []}
        seen = listing(NOBODY)
        assert "secret" not in json.dumps(seen)
        assert "patterns" not in seen
        [service] = seen["services"]
        assert [one["name"] for one in service["callers"]] == ["guest"]
        assert [(one["pid"], one["uid"]) for one in service["workers"]] == [(0, 0)]
        [entry] = seen["streams"][0]["subscribers"]
        assert (entry["pid"], entry["group"], entry["pattern"]) == (0, None, None)
        assert len(daemon.json("streams")["services"][0]["callers"]) == 2
