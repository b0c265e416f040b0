"""Each access rule, between real users."""

import contextlib

import pytest
from integration.access.users import ALICE, BOB, CAROL, DAVE, ROOT, STAFF, needs_root
from integration.faults.probes import holds, put, receives, refused, reload, send
from integration.protocol.raw import Channel, RawClient, blob, message

import tensorheap as th

pytestmark = needs_root


class Alices:
    """One of everything, all named so that a leak of a name shows."""

    def __init__(self):
        self.client = ALICE.connect()
        self.buffer = self.client.allocate(4096, name="secret buffer")
        put(self.buffer, 1)
        self.kept = self.client.keep("secret weights", 4096)
        put(self.kept, 2)
        self.kept.commit()
        self.publisher = self.client.publish("secret stream", 64)


def sees_alice(user, daemon, alices):
    lists = [str(user.asks(daemon, f"List{what}")) for what in ("Buffers", "Clients", "Streams")]
    seen = [str(ALICE.uid) in text for text in lists]
    assert len(set(seen)) == 1, lists
    assert user.asks(daemon, "GetStatus").sees_all == (seen[0] and user is not ALICE)
    for key in (alices.buffer.id, "secret weights"):
        with contextlib.nullcontext() if seen[0] else refused("not_found"):
            user.asks(daemon, "GetBuffer", id=key)
    assert seen[0] or "secret" not in "".join(lists)
    return seen[0]


def assert_reads_alice(user, alices):
    with user.connect() as client:
        opened = client.open_id(alices.buffer.id)
        assert holds(opened, 1) and not opened.writable
        assert holds(client.open_kept("secret weights"), 2)
        subscriber = client.subscribe("secret stream")
        send(alices.publisher, 3)
        assert receives(subscriber, 3)


def assert_cannot_read_alice(user, alices):
    with user.connect() as client:
        with refused(("permission_denied", "not_found")):
            client.open_id(alices.buffer.id)
        with refused("permission_denied"):
            client.open_kept("secret weights")
        with refused("permission_denied"):
            client.keep("secret weights", 4096)
        with refused("permission_denied", "secret stream"):
            client.subscribe("secret stream")
        with refused("permission_denied"):
            client.remove("secret weights")
    assert alices.publisher.subscribers == 0


def test_by_default_a_user_sees_and_reaches_only_their_own_and_root_all(daemon):
    alices = Alices()
    for user in (ALICE, ROOT):
        assert sees_alice(user, daemon, alices)
        assert_reads_alice(user, alices)
    assert not sees_alice(BOB, daemon, alices)
    assert_cannot_read_alice(BOB, alices)


@pytest.mark.parametrize("member", [CAROL, DAVE], ids=["supplementary group", "primary group"])
def test_operators_see_and_reach_everything(start_daemon, member):
    daemon = start_daemon(f'[access]\noperators = ["@{STAFF}"]')
    alices = Alices()
    assert not sees_alice(BOB, daemon, alices)
    assert_cannot_read_alice(BOB, alices)
    assert sees_alice(member, daemon, alices)
    assert_reads_alice(member, alices)
    member.connect().remove("secret weights")


def test_inspecting_others_does_not_reach_their_contents(start_daemon):
    daemon = start_daemon(f"[access]\ninspect = [{BOB.uid}]")
    alices = Alices()
    assert sees_alice(BOB, daemon, alices)
    assert_cannot_read_alice(BOB, alices)
    assert not sees_alice(CAROL, daemon, alices)


def test_reading_others_contents_does_not_let_one_change_them(start_daemon):
    start_daemon(f"[access]\nread_contents = [{BOB.uid}]")
    alices = Alices()
    assert_reads_alice(BOB, alices)
    assert_cannot_read_alice(CAROL, alices)
    with BOB.connect() as bob:
        assert not bob.open_kept("secret weights").writable
        assert not bob.keep("secret weights", 4096).writable
        with refused("permission_denied"):
            bob.remove("secret weights")


def test_a_watcher_hears_only_of_what_it_may_see(daemon):
    with BOB:
        channel = Channel(daemon.dir)
    with contextlib.closing(channel):
        events = channel.watch()
        assert next(events).kind == message("Event").WATCHING
        Alices().client.close()
        BOB.connect().allocate(64, name="the end")
        for event in events:
            assert event.process.uid == BOB.uid and "secret" not in event.name
            if event.name == "the end":
                break


def test_a_heap_is_for_the_users_that_it_lists(start_daemon):
    daemon = start_daemon(f'[heaps.host]\nusers = [{ALICE.uid}, "@{STAFF}"]')
    for user in (ALICE, CAROL, ROOT):
        assert user.connect().allocate(64, heap="host").heap == "host"
    with BOB.connect() as bob:
        for attempt in (bob.allocate, lambda size, heap: bob.publish("camera", size, heap=heap)):
            with refused("permission_denied", "host"):
                attempt(64, heap="host")
    permitted = [
        {heap.name: heap.permitted for heap in user.asks(daemon, "ListHeaps").heaps}["host"]
        for user in (ALICE, BOB)
    ]
    assert permitted == [True, False]


NAMES = f"""
[[names]]
pattern = "camera/private"
publish = [{ALICE.uid}]
[[names]]
pattern = "camera/*"
publish = [{ALICE.uid}]
subscribe = ["@{STAFF}"]
"""


def test_a_name_is_published_and_kept_only_by_those_whom_its_rule_lists(start_daemon):
    start_daemon(NAMES)
    with ALICE.connect() as alice, BOB.connect() as bob:
        for make in (bob.publish, bob.keep):
            with refused("permission_denied", "camera/front"):
                make("camera/front", 64)
        bob.publish("elsewhere", 64)
        alice.publish("camera/front", 64)
        alice.keep("camera/calibration", 64).commit()


def test_a_name_is_subscribed_to_and_opened_only_by_those_whom_its_first_rule_lists(start_daemon):
    start_daemon(NAMES)
    with ALICE.connect() as alice, BOB.connect() as bob, CAROL.connect() as carol:
        front, _private = alice.publish("camera/front", 64), alice.publish("camera/private", 64)
        alice.keep("camera/calibration", 64).commit()
        subscriber = carol.subscribe("camera/front")
        send(front, 1)
        assert receives(subscriber, 1)
        assert not carol.open_kept("camera/calibration").writable
        for attempt in (
            lambda: carol.subscribe("camera/private"),
            lambda: carol.remove("camera/calibration"),
            lambda: bob.subscribe("camera/front"),
            lambda: bob.open_kept("camera/calibration"),
        ):
            with refused("permission_denied"):
                attempt()


def test_subscribing_before_the_publisher_gains_no_access(daemon):
    with ALICE.connect() as alice, BOB.connect() as bob:
        early = bob.subscribe("camera")
        publisher = alice.publish("camera", 64)
        send(publisher, 1)
        with refused("permission_denied"):
            early.receive(timeout=30)
        assert publisher.subscribers == 0 and early.try_receive() is None


def test_another_user_cannot_feed_a_waiting_subscriber(daemon):
    with ALICE.connect() as alice, BOB.connect() as bob:
        subscriber = alice.subscribe("camera")
        impostor = bob.publish("camera", 64)
        send(impostor, 66)
        with refused("permission_denied"):
            subscriber.receive(timeout=30)
        impostor.close()
        publisher = alice.publish("camera", 64)
        send(publisher, 1)
        assert receives(subscriber, 1)


@pytest.mark.parametrize(
    ("consent", "own_user", "other_user"),
    [("same_user", True, False), ("anyone", True, True), ("nobody", False, False)],
)
def test_stalling_a_stream_takes_its_publishers_consent(
    start_daemon, consent, own_user, other_user
):
    start_daemon(NAMES)
    with ALICE.connect() as alice, CAROL.connect() as carol:
        _publisher = alice.publish("camera/front", 64, lossless=consent)
        for client, allowed in ((alice, own_user), (carol, other_user)):
            with contextlib.nullcontext() if allowed else refused("permission_denied", "lossless"):
                client.subscribe("camera/front", policy="lossless")
            client.subscribe("camera/front")


def test_a_token_is_all_that_another_user_needs_and_it_cannot_be_guessed(daemon):
    with ALICE.connect() as alice, BOB.connect() as bob:
        buffers = [alice.allocate(64) for _ in range(64)]
        tokens = [buffer.share() for buffer in buffers]
        assert bob.open(tokens[0]).id == buffers[0].id
        assert not any(
            token in str(ROOT.asks(daemon, "ListBuffers")) + daemon.log for token in tokens
        )
        # Sixty-four random tokens show at least eight of sixteen digits at each random place.
        random_places = sum(
            len(set(place)) >= 8 for place in zip(*(token[::-1] for token in tokens), strict=False)
        )
        assert random_places * 4 >= 128


def test_a_cookie_is_of_no_use_to_another_user(daemon):
    with ALICE:
        alice = RawClient(daemon.dir)
    with alice, refused("permission_denied"):
        BOB.asks(daemon, "Allocate", caller={"cookie": alice.cookie}, layout=blob(64))
    assert daemon.buffers() == []


def test_a_connection_never_inherits_the_rights_of_the_last_one_with_its_fd(daemon):
    _alices = Alices()
    for _ in range(100):
        assert ROOT.asks(daemon, "ListBuffers").buffers
        assert not BOB.asks(daemon, "ListBuffers").buffers


def test_an_error_does_not_name_other_users_processes(start_daemon):
    start_daemon('[heaps.host]\nlimit = "1M"')
    with ALICE.connect() as alice, BOB.connect() as bob, ROOT.connect() as root:
        _held = alice.allocate(900_000), alice.publish("camera", 64)
        with refused("exhausted", f"user-{ALICE.uid}"):
            root.allocate(900_000)
        for code, attempt in (
            ("exhausted", lambda: bob.allocate(900_000)),
            ("already_published", lambda: bob.publish("camera", 64)),
        ):
            with refused(code) as caught:
                attempt()
            assert f"user-{ALICE.uid}" not in str(caught.value)


def test_rules_follow_a_reload_and_groups_survive_a_restart(daemon):
    alices = Alices()
    with CAROL.connect() as carol:
        with refused("permission_denied"):
            carol.open_kept("secret weights")
        reload(daemon, f'[access]\nread_contents = ["@{STAFF}"]')
        daemon.crash()
        with CAROL:
            assert holds(carol.open_kept("secret weights"), 2)
        with BOB.connect() as bob, refused("permission_denied"):
            bob.subscribe(alices.publisher.name)


def test_subscribers_who_are_not_let_in_take_nobodys_place(start_daemon):
    start_daemon(NAMES + "[quotas.per_client]\nstreams = 1000")
    with ALICE.connect() as alice, BOB.connect() as bob:
        parked = []
        with pytest.raises(th.Error):
            while True:
                parked.append(bob.subscribe("camera/front"))
        early = alice.subscribe("camera/front")
        publisher = alice.publish("camera/front", 64)
        late = alice.subscribe("camera/front")
        send(publisher, 1)
        assert receives(early, 1) and receives(late, 1)
