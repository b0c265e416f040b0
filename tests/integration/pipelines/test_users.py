"""Patterns, groups and services between real users."""

import pytest
from integration.access.users import ALICE, BOB, CAROL, STAFF, needs_root
from integration.faults.probes import refused
from integration.pipelines.helpers import number_buffer, taken
from integration.streams.helpers import NUMBER, drain, value_of

pytestmark = needs_root


@pytest.fixture(autouse=True)
def rules(start_daemon):
    start_daemon(
        f'[[names]]\npattern = "open/*"\npublish = [{ALICE.uid}]\nsubscribe = ["@{STAFF}"]'
    )


def test_serving_falls_under_the_publish_rule_and_calling_under_subscribe():
    with ALICE.connect() as alice, BOB.connect() as bob, CAROL.connect() as carol:
        with refused("permission_denied", "open/double"):
            carol.serve("open/double", reply=NUMBER)
        service = alice.serve("open/double", reply=NUMBER)
        with refused("permission_denied", "open/double"):
            bob.caller("open/double")
        caller = carol.caller("open/double")
        pending, request = caller.submit(number_buffer(carol, 4)), service.receive(timeout=30)
        request.reply([2 * value_of(request)])
        assert taken(pending.result(timeout=30)) == 8


def test_a_pattern_passes_over_what_its_user_may_not_read():
    with ALICE.connect() as alice, CAROL.connect() as carol:
        everything = carol.subscribe(pattern="*")
        publishers = [alice.publish(name, NUMBER) for name in ("secret", "open/camera")]
        for number, publisher in enumerate(publishers):
            publisher.send([number])
        assert drain(everything) == [1]


def test_another_user_cannot_take_a_groups_frames():
    with ALICE.connect() as alice, CAROL.connect() as carol:
        publisher = alice.publish("open/camera", NUMBER)
        members = [client.subscribe("open/camera", group="g") for client in (alice, carol)]
        publisher.send([1])
        assert list(map(drain, members)) == [[1], [1]]
