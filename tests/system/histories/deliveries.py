"""Promise 13 for one frame or request: who may see it, and how often."""

from collections import defaultdict

from .fault import Fault
from .model import NEVER


def sightings_by_frame(members):
    """For each key, in the order of time."""
    found = defaultdict(list)
    for member in members:
        for key, sighting in member.sightings.items():
            found[key].append(sighting)
    return {key: sorted(each, key=lambda one: one.at) for key, each in found.items()}


def in_hand(member):
    return [each for each in member.sightings.values() if each.letting_go_at == NEVER]


class UnreportedReceipts:
    """A member can be killed after it has received a frame, and before it has said so.

    That explains one call's worth of frames for each of its threads that was not at work.
    """

    def __init__(self, members):
        self._left = {}
        for each in members:
            if each.gone and not each.untouched and not each.process.alive:
                threads, batch = each.options.get("threads", 1), each.options.get("batch", 1)
                at_work = threads == batch == 1 and in_hand(each) and not each.holding
                self._left[each] = 0 if at_work else min(threads * batch, each.hold)

    def explain(self, count, sightings, sent_at, before=NEVER):
        """Whether `count` members besides those sighted can have died with this frame."""
        seen = {each.member for each in sightings}
        suspects = [
            each
            for each, left in self._left.items()
            if left
            and each not in seen
            and sent_at < each.process.killed_at
            and each.gone_at < before
        ]
        suspects.sort(key=lambda each: each.gone_at)
        for each in suspects[: max(count, 0)]:
            self._left[each] -= 1
        return len(suspects) >= count


def check_sightings(what, sightings, is_lost_with):
    """`is_lost_with(sighting)` says whether that member's frame may have to go to another."""
    names = ", ".join(str(each.member) for each in sightings)
    if not all(map(is_lost_with, sightings[:-1])):
        raise Fault("a frame goes to two members", f"{what} went to {names}")
    deaths = 0
    for each in sightings:
        if deaths and not each.redelivered:
            raise Fault("a redelivered frame is not marked", f"{what} went to {names}")
        if deaths > 1:
            raise Fault("a frame outlives two members", f"{what} went to {names}")
        deaths += each.member.died
