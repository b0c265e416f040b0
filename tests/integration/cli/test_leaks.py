"""Each fault is planted in a running pipeline, and `tensorheap leaks` must name its pid alone."""

import json
import subprocess

import pytest
from integration.cli.stage import NOBODY, needs_root, run_as
from support.daemon import stop, wait_until

CAMERA = """
    publisher = client.publish("camera", th.Image("NV12", 64, 48))
    ready()
    while True:
        publisher.acquire().send()
        time.sleep(0.01)
"""

# It allocates all the time, and keeps a window of recent results, but does not grow.
DETECTOR = """
    subscriber = client.subscribe("camera")
    results = []
    for frame in subscriber:
        frame.release()
        results = [*results[-9:], client.allocate(4096, name="result")]
        results[-1].share()
        if len(results) == 1:
            ready()
"""


@pytest.fixture
def daemon(start_daemon):
    return start_daemon('heaps.host.limit = "64 MiB"')


@pytest.fixture
def pipeline(daemon, stage):
    return stage("camera", CAMERA), stage("detector", DETECTOR)


def faults(daemon, *arguments, among):
    """Other programs on the machine may hold memory too, so only our own are looked at."""
    pids = {process.pid for process in among}
    findings = daemon.json("leaks", *arguments)["findings"]
    return [finding for finding in findings if finding["pid"] in pids]


def culprit(daemon, pipeline, suspect, *arguments):
    [finding] = wait_until(lambda: faults(daemon, *arguments, among=[*pipeline, suspect]))
    assert finding["pid"] == suspect.pid
    return finding


def test_a_healthy_pipeline_has_no_findings(daemon, pipeline, stage):
    wait_until(lambda: daemon.json("streams")["streams"][0]["sent"] > 50)
    loader = stage("loader", "weights = [client.allocate(4096) for _ in range(50)]; ready()")
    assert faults(daemon, "--growing-for", "300ms", among=[*pipeline, loader]) == []


@pytest.mark.parametrize("scratch", ["", "client.allocate(4096).fileno()"])
def test_a_growing_client_even_if_it_frees_other_buffers(daemon, pipeline, stage, scratch):
    code = f"""
        leaked = []
        ready()
        while True:
            leaked.append(client.allocate(4096, name="overlay"))
            {scratch}
            time.sleep(0.02)
    """
    finding = culprit(daemon, pipeline, stage("leaker", code))
    assert (finding["kind"], finding["name"]) == ("growing", "leaker")
    assert '"overlay"' in finding["message"]


def test_a_subscriber_that_keeps_a_frame(daemon, pipeline, stage):
    code = """
        subscriber = client.subscribe("camera")
        frame = subscriber.receive()
        ready(frame.sequence)
    """
    stuck = stage("stuck", code)
    finding = culprit(daemon, pipeline, stuck)
    assert (finding["kind"], finding["stream"]) == ("held", "camera")
    assert f"frame {stuck.said} " in finding["message"]

    done = daemon.run("leaks", "--check", check=False)
    assert done.returncode == 6
    assert f"held     stuck (pid {stuck.pid}) has held frame" in done.stdout


def test_a_lossless_subscriber_that_stops_receiving(daemon, pipeline, stage):
    stuck = stage("stuck", "subscriber = client.subscribe('camera', policy='lossless'); ready()")
    finding = culprit(daemon, pipeline, stuck, "--held-for", "500ms")
    assert finding["kind"] == "stalled"
    assert f"camera (pid {pipeline[0].pid}) is waiting" in finding["message"]


# Python's mmap keeps an fd of its own, so a mapping alone takes libc's.
@pytest.mark.parametrize(
    ("keep", "means"),
    [
        ("os.dup(buffer.fileno())", (True, False)),
        ("mmap.mmap(buffer.fileno(), buffer.capacity)", (True, True)),
        ("only_mapped(buffer)", (False, True)),
    ],
)
def test_a_released_buffer_that_is_still_pinned(daemon, pipeline, stage, keep, means):
    code = f"""
        import ctypes
        def only_mapped(buffer):
            arguments = (0, buffer.capacity, mmap.PROT_READ, mmap.MAP_SHARED, buffer.fileno(), 0)
            return ctypes.CDLL(None).mmap(*map(ctypes.c_long, arguments))
        buffer = client.allocate(3 << 20, name="old frame")
        kept = {keep}
        said = f"{{buffer.id}} {{buffer.capacity}}"
        buffer.release()
        ready(said)
    """
    pinner = stage("pinner", code)
    finding = culprit(daemon, pipeline, pinner)
    [pin] = finding["buffers"]
    assert (finding["kind"], pin["name"]) == ("pinned", "old frame")
    assert f"{pin['id']} {finding['bytes']}" == pinner.said
    assert (pin["open"], pin["mapped"]) == means


def test_a_child_that_inherited_an_fd_and_never_connected(daemon, client):
    buffer = client.allocate(4096, name="inherited")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[buffer.fileno()]) as child:
        assert faults(daemon, among=[child]) == []
        buffer.release()
        [finding] = wait_until(lambda: faults(daemon, among=[child]))
    assert (finding["kind"], finding["name"]) == ("pinned", "cat")


@needs_root
def test_a_heap_filled_by_one_user(daemon, pipeline, stage):
    # The largest single process is another user's.
    model = stage("model", "held = client.allocate(20 << 20); ready()")
    stage("helper", "held = client.allocate(16 << 20); ready()", uid=NOBODY)
    hog = stage("hog", "held = client.allocate(18 << 20); ready()", uid=NOBODY)
    finding = culprit(daemon, [*pipeline, model], hog)
    assert (finding["kind"], finding["heap"], finding["uid"]) == ("full", "host", NOBODY)
    assert "nobody, holds 34.0 MiB" in finding["message"]

    stranger = json.loads(run_as(NOBODY - 1, daemon, "leaks", "--json").stdout)
    [finding] = stranger["findings"]
    assert (finding["kind"], finding["pid"]) == ("full", None)
    assert stranger["unexamined_processes"] > 0


def test_another_daemons_buffers_are_not_taken_for_leaks(daemon, start_daemon, stage):
    start_daemon()
    neighbour = stage("neighbour", "held = client.allocate(4096); ready()")
    assert faults(daemon, among=[neighbour]) == []


def test_what_is_pinned_is_reported_only_by_its_own_daemon(daemon, start_daemon, stage):
    other = start_daemon()
    code = "view = client.allocate(1 << 20).map(); client.close(); ready()"
    neighbour = stage("neighbour", code)
    assert culprit(other, [], neighbour)["kind"] == "pinned"
    assert faults(daemon, among=[neighbour]) == []


def test_what_only_an_unread_pickle_keeps_is_reported_and_can_be_removed(daemon, stage):
    code = """
        import pickle
        pickle.dumps(client.allocate(8 << 20, name="batch"))
        client.close()
        ready()
    """
    stage("loader", code)
    findings = daemon.json("leaks", "--held-for", "300ms")["findings"]
    (finding,) = (each for each in findings if each["kind"] == "stranded")
    assert finding["bytes"] == 8 << 20
    daemon.run("rm", *finding["ids"])
    assert daemon.buffers() == []


def test_a_recorder_that_always_holds_the_newest_frames_is_no_leak(daemon, pipeline, stage):
    code = """
        window = []
        for frame in client.subscribe("camera", hold=102):
            window = [*window[-99:], frame]
            if len(window) == 100 and frame.sequence % 50 == 0:
                ready()
    """
    recorder = stage("recorder", code)
    assert faults(daemon, "--held-for", "500ms", among=[*pipeline, recorder]) == []
    stop(recorder.pid)
    assert culprit(daemon, pipeline, recorder, "--held-for", "500ms")["kind"] in ("held", "stalled")


def test_retained_frames_and_buffers_for_replies_are_no_leaks(daemon, stage):
    code = """
        publisher = client.publish("calibration", th.Tensor(4), retain=8)
        for _ in range(20):
            publisher.send(numpy.zeros(4, "uint8"))
        publisher.finish()
        service = client.serve("detect", reply=th.Tensor(4))
        ready()
        for request in service:
            request.reply(numpy.zeros(4, "uint8"))
    """
    processes = [stage("worker", code)]
    code = """
        picture = client.allocate(4096)
        callers = []
        for _ in range(10):
            callers.append(client.caller("detect"))
            callers[-1].call(picture, timeout=30).release()
        ready()
    """
    processes.append(stage("caller", code))
    assert len(daemon.json("ls", "--service", "detect")["buffers"]) >= 10
    assert faults(daemon, "--growing-for", "0", "--held-for", "300ms", among=processes) == []


def test_a_worker_does_not_pin_what_its_callers_have_released(daemon, stage):
    code = """
        service = client.serve("detect", reply=th.Tensor(4))
        ready()
        for request in service:
            request.reply(numpy.zeros(4, "uint8"))
    """
    worker = stage("worker", code)
    code = """
        caller = client.caller("detect")
        for _ in range(3):
            picture = client.allocate(4096)
            picture.share()
            caller.call(picture, timeout=30).release()
            picture.release()
        ready()
    """
    processes = [worker, stage("caller", code)]
    wait_until(lambda: faults(daemon, among=processes) == [], 10)


@pytest.mark.parametrize(
    ("take", "kind"), [("request = service.receive()", "held"), ("", "stalled")]
)
def test_a_worker_that_does_not_answer(daemon, client, stage, take, kind):
    stuck = stage("stuck", f"service = client.serve('detect', reply=64); ready(); {take}")
    caller = client.caller("detect")
    picture = client.allocate(64)
    _pending = caller.submit(picture)
    finding = culprit(daemon, [], stuck, "--held-for", "300ms")
    assert (finding["kind"], finding["service"], finding["stream"]) == (kind, "detect", None)


def test_a_stuck_member_stops_its_publisher_only_while_it_is_alone(daemon, pipeline, stage):
    join = "frames = client.subscribe('camera', policy='lossless', group='crew', depth=1)"
    stuck = stage("stuck", f"{join}; frame = frames.receive(); ready()")

    def blames_it():
        finding = culprit(daemon, pipeline, stuck, "--held-for", "500ms")
        return f"camera (pid {pipeline[0].pid}) is waiting" in finding["message"]

    wait_until(blames_it)
    stage("healthy", f"{join}; ready()\nfor frame in frames: frame.release()")
    assert not blames_it()
