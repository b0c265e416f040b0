"""Publishers, subscribers, forwarding stages and the daemon, each of either build."""

import itertools

import pytest
from support.daemon import wait_until

pytestmark = [pytest.mark.full, pytest.mark.timeout(func_only=True)]

AGES = ("old", "new")
OTHER = {"old": "new", "new": "old"}


def each_age(*roles):
    """Every mixture. The one that is all old shows that the test asks what the release did."""
    mixtures = [ages for ages in itertools.product(AGES, repeat=len(roles)) if "old" in ages]
    return {
        "params": [dict(zip(roles, ages, strict=True)) for ages in mixtures],
        "ids": lambda ages: "-".join(f"{age}_{role}" for role, age in ages.items()),
    }


@pytest.fixture(**each_age("daemon", "publisher", "subscriber"))
def ages(request):
    return request.param


@pytest.fixture
def daemon(ages, builds, start_daemon):
    return start_daemon(programs=builds[ages["daemon"]].bin)


@pytest.fixture
def peer(builds, daemon, start_peer):
    return lambda age: start_peer(builds[age], daemon)


@pytest.fixture
def publisher(ages, peer):
    return peer(ages["publisher"])


@pytest.fixture
def subscriber(ages, peer):
    return peer(ages["subscriber"])


def test_buffers_are_shared_and_outlive_their_maker(daemon, publisher, subscriber):
    maker, user = publisher, subscriber
    made = maker.allocate(1, ["Image", "NV12", 64, 48], needs={"stride_alignment": 256})
    assert user.open(maker.share(made, writable=True)) == made
    assert user.geometry(made) == maker.geometry(made)
    user.write(made, 2)
    assert maker.read(made) == 2
    assert user.read_arena(maker.make_arena({"input": 3, "output": 4}), "output") == 4
    constant = user.open(maker.share(maker.allocate(5)))
    assert user.outcome("write", constant, 6) == "read_only"
    kept = maker.keep("weights", 7)
    maker.kill()
    assert [user.read(each) for each in (made, constant, user.open_kept("weights"))] == [2, 5, 7]
    user.kill()
    wait_until(lambda: [buffer["id"] for buffer in daemon.buffers()] == [kept])


def test_a_latest_subscriber_gets_the_newest_frames_and_what_came_with_them(publisher, subscriber):
    publisher.publish("camera")
    subscriber.subscribe("camera", depth=3)
    publisher.send_range("camera", 0, 20)
    assert subscriber.receive("camera", 3) == [17, 18, 19]
    assert subscriber.dropped("camera") == 17
    facts = {"used": 100, "timestamp": 12345, "metadata": "m" * 256}
    buffer = publisher.send("camera", 20, **facts)
    assert subscriber.take("camera") == {"id": buffer, "sequence": 20, "strides": [], **facts}
    publisher.send_range("camera", 21, 100)
    assert subscriber.read_taken() == [20]


@pytest.mark.parametrize("polling", [False, True], ids=["blocking", "polling"])
def test_a_lossless_subscriber_gets_every_frame_and_then_the_end(publisher, subscriber, polling):
    subscriber.subscribe("camera", policy="lossless", depth=2)
    subscriber.begin("receive", "camera", polling=polling)
    publisher.publish("camera")
    publisher.send_range("camera", 0, 1000)
    publisher.finish("camera")
    assert subscriber.result() == list(range(1000))


def test_a_lossless_subscriber_holds_the_publisher_up_until_it_dies(publisher, subscriber):
    publisher.publish("camera")
    subscriber.subscribe("camera", policy="lossless", depth=2)
    publisher.send_range("camera", 0, 2)
    assert publisher.outcome("send", "camera", 2, timeout=0.05) == "timeout"
    publisher.begin("send_range", "camera", 2, 50)
    subscriber.take("camera")
    subscriber.kill()
    assert len(publisher.result()) == 48


@pytest.mark.parametrize("policy", ["latest", "lossless"])
def test_fences_hold_back_reading_and_reuse(publisher, subscriber, policy):
    publisher.publish("camera")
    subscriber.subscribe("camera", policy=policy)
    # More rounds than the pool has buffers, so each must come back once its fence has signalled.
    for number in range(20):
        buffer = publisher.send("camera", number, fenced=True)
        subscriber.take("camera")
        assert subscriber.outcome("read_taken", timeout=0) == "timeout"
        publisher.signal_fences()
        assert subscriber.read_taken() == [number]
        subscriber.release_taken(fenced=True)
        for _ in range(10):
            assert publisher.send("camera", 99) != buffer
            assert subscriber.receive("camera", 1) == [99]
        subscriber.signal_fences()


@pytest.mark.parametrize("policy", ["latest", "lossless"])
def test_a_given_pool_carries_the_frames(publisher, subscriber, policy):
    pool = [publisher.allocate(0) for _ in range(8)]
    publisher.publish("camera", pool=pool)
    subscriber.subscribe("camera", policy=policy)
    held = publisher.send("camera", 1000)
    assert subscriber.take("camera")["id"] == held
    for first in range(0, 60, 3):
        assert set(publisher.send_range("camera", first, first + 3)) <= set(pool) - {held}
        assert subscriber.receive("camera", 3) == list(range(first, first + 3))
    assert subscriber.read_taken() == [1000]


def test_a_joiner_s_needs_change_the_pool_under_the_others(ages, peer, publisher, subscriber):
    publisher.publish("camera", ["Image", "GRAY8", 100, 10])
    subscriber.subscribe("camera")
    publisher.send("camera", 1)
    assert subscriber.take("camera")["strides"][0] < 512
    joiner = peer(OTHER[ages["subscriber"]])
    joiner.subscribe("camera", needs={"stride_alignment": 512})
    publisher.send("camera", 2)
    assert subscriber.take("camera")["strides"] == joiner.take("camera")["strides"] == [512]
    assert (subscriber.read_taken(), joiner.read_taken()) == ([1, 2], [2])


def test_stalled_subscribers_of_both_ages_leave_the_publisher_its_buffers(
    peer, publisher, subscriber
):
    publisher.publish("camera")
    crowd = [subscriber, *map(peer, AGES)]
    for each in crowd:
        each.subscribe("camera")
    # Each comes to hold frames that no other does, with a full queue behind them.
    for turn, each in enumerate(crowd, start=1):
        publisher.send_range("camera", 100 * turn - 10, 100 * turn + 4)
        each.take("camera")
        each.take("camera")
    publisher.send_range("camera", 1000, 1050)
    for turn, each in enumerate(crowd, start=1):
        assert each.read_taken() == [100 * turn, 100 * turn + 1]
        each.release_taken()
        assert each.receive("camera", 4) == [1046, 1047, 1048, 1049]


@pytest.mark.parametrize("policy", ["latest", "lossless"])
def test_a_subscriber_outlasts_publishers_of_either_age(ages, peer, publisher, subscriber, policy):
    subscriber.subscribe("camera", policy=policy)
    publisher.publish("camera")
    publisher.send("camera", 1)
    subscriber.take("camera")
    for number, age in enumerate([OTHER[ages["publisher"]], ages["publisher"]], start=2):
        publisher.kill()
        publisher = peer(age)
        publisher.publish("camera")
        publisher.send("camera", number)
        assert subscriber.receive("camera", 1) == [number]
    assert subscriber.read_taken() == [1]


def test_a_stream_flows_through_crashes_of_the_daemon(daemon, publisher, subscriber):
    publisher.publish("camera")
    subscriber.subscribe("camera", policy="lossless")
    subscriber.begin("receive", "camera")
    publisher.begin("send_until_interrupted", "camera")
    for _ in range(3):
        daemon.crash()
    count = publisher.interrupt()
    publisher.send("camera", count)
    publisher.finish("camera")
    assert subscriber.result() == list(range(count + 1))
    publisher.kill()
    subscriber.kill()
    wait_until(lambda: daemon.buffers() == [])


class TestForwarding:
    @pytest.fixture(**each_age("daemon", "publisher", "stage", "subscriber"))
    def ages(self, request):
        return request.param

    @pytest.fixture
    def start_stage(self, peer, publisher):
        publisher.publish("camera")

        def start(age, policy):
            stage = peer(age)
            stage.subscribe("camera", policy=policy)
            stage.publish("seen", forward_only=True)
            return stage

        return start

    def test_a_lossless_chain_loses_nothing(self, ages, publisher, start_stage, subscriber):
        stage = start_stage(ages["stage"], "lossless")
        subscriber.subscribe("seen", policy="lossless")
        stage.begin("forward", "camera", "seen")
        subscriber.begin("receive", "seen")
        publisher.send_range("camera", 0, 500)
        publisher.finish("camera")
        assert subscriber.result() == list(range(500))

    def test_a_forwarded_frame_is_not_copied_and_outlasts_the_stage(
        self, ages, publisher, start_stage, subscriber
    ):
        subscriber.subscribe("seen", hold=3)
        for number, age in enumerate([ages["stage"], OTHER[ages["stage"]]], start=1):
            stage = start_stage(age, "latest")
            buffer = publisher.send("camera", number)
            stage.forward("camera", "seen", 1)
            assert subscriber.take("seen")["id"] == buffer
            for later in range(100, 130):
                publisher.send("camera", later)
                stage.forward("camera", "seen", 1)
            assert subscriber.receive("seen", 4) == [126, 127, 128, 129]
            stage.kill()
            publisher.send_range("camera", 200, 250)
        assert subscriber.read_taken() == [1, 2]
