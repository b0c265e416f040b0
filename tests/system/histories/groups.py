"""Promise 13 for groups of subscribers: what a group is owed, and the checks of that."""

from . import oracle
from .deliveries import UnreportedReceipts, check_sightings, sightings_by_frame
from .fault import Fault
from .model import NEVER

# finish() does not wait for what a member holds while it has asked for more in vain for this long.
IDLE_MEANS_DONE = 1.0


def _groups(model):
    """Each (publisher, members) that there is or has been."""
    for publisher in model.publishers.values():
        for party in model.parties_of(publisher.stream):
            if party[0].group:
                yield publisher, party


def _sightings(publisher, members):
    found = sightings_by_frame(members)
    return {n: each for (name, n), each in found.items() if name == publisher.name}


def _died_holding(sighting):
    member = sighting.member
    return member.lossless and not member.process.alive and not sighting.let_go


def _linked_at(model, member, publisher):
    if oracle.linked_from_start(model, member, publisher):
        return member.opened_at
    return member.first_got_at.get(publisher.name, NEVER)


def served_since(model, publisher, members):
    """Since when the group has always had a member: up to now, or to the end of finish()."""
    since = publisher.drained_at
    for each in sorted(members, key=lambda each: each.gone_at, reverse=True):
        if each.gone_at >= since:
            since = min(since, _linked_at(model, each, publisher))
    return NEVER if since == publisher.drained_at else since


def undone(model, publisher, members):
    """The frames that a lossless group is owed and has not dealt with, and those it has lost."""
    since = served_since(model, publisher, members)
    if since == NEVER or oracle.may_pass_by(model, publisher.stream):
        return [], []
    sightings = _sightings(publisher, members)
    has_needs = any(each.has_needs for each in members)
    retained = ()
    if len(members) == 1 and since == members[0].opened_at:
        retained = oracle.retained_frames(model, members[0], publisher)
    unreported = UnreportedReceipts(members)
    missing, lost = [], []
    for sequence, sent in sorted(publisher.sent.items()):
        if (
            sent.acquiring_at if has_needs else sent.sending_at
        ) < since and sequence not in retained:
            continue
        seen = sightings.get(sequence, [])
        if any(not each.member.died or each.letting_go_at != NEVER for each in seen):
            continue
        if any(each.at < publisher.drained_at < each.member.gone_at for each in seen):
            continue
        died_twice = unreported.explain(2 - len(seen), seen, sent.sending_at)
        (lost if died_twice else missing).append(sequence)
    return missing, lost


def _can_redeliver(model, publisher):
    """It does so only in its own calls. A frame that it has acquired may have the last place."""
    in_calls = publisher.open or (publisher.draining and publisher.stays)
    return in_calls and publisher.process.runs and not publisher.parked and model.daemon_serves


def excused(model, publisher, members):
    """How many frames may be with members that do not take them, or that have gone."""
    takers = [each for each in members if oracle.consumes(model, each)]
    redelivers = _can_redeliver(model, publisher) and any(
        oracle.is_linked(model, each, publisher) for each in takers
    )
    # A lossless queue is deep enough for all but one of the frames that its publisher may acquire,
    # and for all of a driver's.
    deepened = publisher.driver_pool or publisher.hold - 1
    return sum(
        max(each.depth, deepened if each.lossless else 0) + each.hold
        for each in members
        if each not in takers
        and not (each.gone and (redelivers or each.gone_at < publisher.drained_at < NEVER))
    )


def frames_go_to_one_member(world):
    model = world.model
    for publisher, members in _groups(model):
        unreported = UnreportedReceipts(members)
        for sequence, seen in sorted(_sightings(publisher, members).items()):
            what = f"frame {sequence} of {publisher}"
            sent = publisher.sent.get(sequence)
            if not _may_be_retained_for(model, publisher, members, sent, seen):
                check_sightings(what, seen, _died_holding)
            sent_at = sent.sending_at if sent else 0
            if seen[0].redelivered and not unreported.explain(1, seen, sent_at, seen[0].at):
                raise Fault(
                    "a frame is wrongly marked redelivered", f"{what}, for {seen[0].member}"
                )
            _check_finish(publisher, what, seen[-1])


def _may_be_retained_for(model, publisher, members, sent, seen):
    """A group that has had no member for a while starts anew, as any late subscriber does."""

    def founds_group(member):
        return not any(
            _linked_at(model, each, publisher) < member.asked_at and each.gone_at > member.opened_at
            for each in members
        )

    def founders(sighting):
        # What the founder leaves in its queue goes to the other members.
        gone_at = seen[0].member.gone_at
        return [sighting.member, *(m for m in members if gone_at < m.asked_at < sighting.at)]

    return publisher.retain and any(
        (sent is None or sent.sending_at < max(each.member.opened_at, each.at))
        and any(map(founds_group, founders(each)))
        for each in seen[1:]
    )


def _check_finish(publisher, what, sighting):
    member = sighting.member
    waited_for = member.lossless and member.opened_at < publisher.gone_at and not publisher.retain
    # The report that it has let go may be on its way.
    known = sighting.letting_go_at != NEVER
    known = known and publisher.drained_at - sighting.at < IDLE_MEANS_DONE
    if waited_for and known and publisher.drained_at < min(sighting.letting_go_at, member.gone_at):
        raise Fault("finish does not wait for a group", f"{member} still held {what}")


def frames_reach_a_member(world):
    model = world.model

    def complaint():
        for publisher, members in _groups(model):
            who = f"group {members[0].group} ({', '.join(each.name for each in members)})"
            if not members[0].lossless:
                if _lacks_newest(model, publisher, members):
                    return Fault("the newest frame reaches no member", f"{who}, from {publisher}")
                continue
            missing, _ = undone(model, publisher, members)
            if missing and len(missing) > (most := excused(model, publisher, members)):
                _attend(world, publisher)
                return Fault(
                    "a lossless group loses a frame",
                    f"{who} lacks {len(missing)} frames of {publisher}, from {missing[:8]}. "
                    f"Members that are held up or gone can account for {most}",
                )
        return None

    world.expect(complaint, progress=lambda: model.tally["frames for groups"], every=0.01)


def _attend(world, publisher):
    if publisher.open and publisher.process.runs and world.model.daemon_serves:
        world.call(publisher.process, "tell", publisher.name, "attend")


def _lacks_newest(model, publisher, members):
    newest = max(publisher.sent, default=None)
    return all(
        oracle.consumes(model, each) and newest in oracle.missing_frames(model, each, publisher)
        for each in members
    )


def losses_are_counted(world):
    """In a member's `dropped`, or in what the daemon lists for the publisher."""
    model = world.model
    for publisher, members in _groups(model):
        if not members[0].lossless or not (lost := undone(model, publisher, members)[1]):
            continue
        model.tally["frames lost with two members"] += len(lost)
        if not _can_redeliver(model, publisher) or not publisher.open:
            continue

        def complaint(publisher=publisher, members=members):
            # One that two unseen deaths could explain may still have been on its way.
            lost = undone(model, publisher, members)[1]
            counted = _listed_as_lost(world, publisher) + sum(
                world.call(each.process, "tell", each.name, "dropped")
                for each in members
                if each.open and each.process.runs
            )
            if counted >= len(lost):
                return None
            _attend(world, publisher)
            return Fault("a group's loss is not counted", f"{counted} of {publisher}, for {lost}")

        world.expect(complaint, every=0.1)


def _listed_as_lost(world, publisher):
    return sum(
        stream["lost"]
        for stream in world.daemon.list("streams", "streams")
        if stream["name"] == publisher.stream
    )


def finishes_end(world):
    model = world.model

    def is_done(member):
        # Frames that it has passed on are not released yet.
        if member.targets or member.callers:
            return member.died
        return member.holds_nothing if member.gone else oracle.consumes(model, member)

    def complaint():
        for each in model.publishers.values():
            if not (each.draining and each.process.runs and model.daemon_serves):
                continue
            members = [
                one for one in model.subscribers_of(each.stream) if one.group and one.lossless
            ]
            if all(map(is_done, members)):
                return Fault("finish hangs", f"{each}, whose groups have nothing to wait for")
        return None

    world.expect(complaint, progress=lambda: model.tally["frames for groups"])
