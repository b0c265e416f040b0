"""Checks that wait for what the oracle says is due. Those that need no wait are made as things
happen: in events.py, and in the workers."""

import time
from collections import Counter

from . import groups, oracle, services
from .events import REFUSALS
from .fault import Fault
from .model import is_pattern

# How the kernel names buffers and links. The daemon's saved state is in a memfd too.
SHARED_MEMORY = ("/memfd:th:", "/memfd:th-link", "/memfd:gralloc")


def all_that_is_due(world):
    model = world.model
    daemon_is_the_same(world)
    joins_end(world)
    services.calls_end(world, model.callers.values())
    for publisher in model.publishers.values():
        if publisher.parked and publisher.open and publisher.process.runs:
            order_frames(world, publisher, 1)
    # Before any new frame, which could hide a lost wake-up.
    frames_are_sent(world, model.publishers.values())
    frames_arrive(world)
    groups.finishes_end(world)
    groups.frames_reach_a_member(world)
    ends_arrive(world)
    hold_limit_means_a_frame_waits(world)
    waits_for_subscribers_end(world)
    freed_buffers_are_gone(world)
    frames_flow(world)
    services.calls_end(world, model.callers.values())
    services.requests_go_to_one_worker(world)
    groups.frames_go_to_one_member(world)
    late_subscribers_get_no_older_frames(world)
    release_fences_are_kept(world)
    fds_fall_quiet(world)
    times_make_sense(world)


def _way(endpoint):
    return endpoint.options.get("way", "block")


def daemon_is_the_same(world):
    if not world.model.state_lost and world.daemon.pid_on_file() != world.daemon.pid:
        raise Fault("the daemon crashes", world.daemon.log()[-2000:])


def times_make_sense(world):
    """What the operator is told, from samples that may be half written by the stopped and dead."""
    if not world.model.daemon_serves or world.model.state_lost:
        return
    for stream in world.daemon.list("streams", "streams"):
        uptime = time.monotonic()
        for each in stream.get("publishers", ()):
            times = (each.get("idle_seconds") or 0, each.get("blocked_seconds") or 0)
            if not (max(times) <= uptime and 0 <= each.get("blocked", 0) <= 1):
                raise Fault("a publisher's times are impossible", str(each))
        for each in stream["subscribers"]:
            for name in "age", "held":
                median, worst = (each.get(f"{name}_p{share}") or 0 for share in (50, 99))
                if not 0 <= median <= worst <= uptime:
                    raise Fault("a subscriber's times are impossible", str(each))
            # The first frame on a link is always sampled, just after it is counted.
            if each["received"] > 1 and each.get("age_p50", 0) is None:
                raise Fault("a subscriber that receives has no times", str(each))


def joins_end(world):
    def complaint():
        for each in world.model.endpoints():
            if each.joining and each.process.runs:
                return Fault("a join hangs", str(each))
        return None

    if world.model.daemon_serves:
        world.expect(complaint, extra=5)


def order_frames(world, publisher, count, fence=None, pace_ms=0, cause=None):
    publisher.ordered += count
    publisher.parked = False
    world.call(publisher.process, "tell", publisher.name, "send", count, fence, pace_ms, cause)


def frames_are_sent(world, publishers):
    """Promises 4, 5, 9 and 11, for publishers."""

    def complaint():
        for each in publishers:
            if each.done < each.ordered and oracle.can_send(world.model, each):
                return Fault(
                    "a publisher stalls",
                    f"{each}, which waits by {_way(each)}, has sent {each.done} of {each.ordered} "
                    f"frames, and nothing may hold it up. {each.last_timeout}",
                )
        return None

    world.expect(complaint, progress=lambda: sum(each.done for each in publishers))


def frames_arrive(world):
    """Promises 2, 11 and 12: all frames for `lossless`, and the newest for `latest`."""
    model = world.model

    def complaint():
        for each in model.subscribers.values():
            if each.group or not oracle.consumes(model, each):
                continue
            for publisher in model.publishers_of(each.stream):
                if missing := oracle.missing_frames(model, each, publisher):
                    kind = "a lossless frame" if each.lossless else "one of the newest frames"
                    return Fault(
                        f"{kind} does not arrive",
                        f"{each}, which waits by {_way(each)}, lacks {missing[:8]} of "
                        f"{publisher.name}'s {len(publisher.sent)} frames. The last that it got "
                        f"were {sorted(each.got[publisher.name])[-8:]}",
                    )
        return None

    world.expect(complaint, progress=lambda: _frames_received(model))


def _frames_received(model):
    return sum(len(got) for each in model.subscribers.values() for got in each.got.values())


def frames_flow(world, also=()):
    """Every publisher that can send does, until every healthy subscriber has had a new frame.

    One frame must do wherever the oracle is sure of it. `also` are refused ones that are due.
    """
    model = world.model
    began = time.monotonic()
    next_round, gap = began, 0.005

    def send_round():
        nonlocal next_round, gap
        for publisher in model.publishers.values():
            if publisher.idle and oracle.can_send(model, publisher):
                order_frames(world, publisher, 1)
        next_round, gap = time.monotonic() + gap, min(2 * gap, 0.1)

    def lacks_new_frame(subscriber, publisher):
        got = (
            n for each in model.party_of(subscriber, publisher) for n in each.got[publisher.name]
        )
        newest = publisher.sent.get(max(got, default=None))
        return newest is None or newest.sending_at < began

    def is_starved(subscriber):
        return subscriber.open and any(
            lacks_new_frame(subscriber, publisher)
            and (subscriber in also or oracle.gets_new_frames(model, subscriber, publisher))
            for publisher in model.open_publishers_of(subscriber.stream)
        )

    def complaint():
        starved = list(filter(is_starved, model.subscribers.values()))
        if not starved:
            return None
        if time.monotonic() >= next_round:
            send_round()
        if also and also[0] in starved:
            return Fault("a refusal is for ever", f"{also[0]} gets nothing, and a newcomer does")
        who = "a stage" if any(each.targets for each in starved) else "a healthy subscriber"
        return Fault(f"{who} gets no more frames", ", ".join(map(str, starved)))

    send_round()
    frames_are_sent(world, model.publishers.values())
    frames_arrive(world)
    world.expect(complaint, every=0.005)
    frames_are_sent(world, model.publishers.values())


def ends_arrive(world):
    """A stream ends when its last publisher finishes, and for those that it then retains for."""
    model = world.model

    def end_of(subscriber):
        publishers = model.publishers_of(subscriber.stream)
        last = max(publishers, key=lambda each: each.gone_at, default=None)
        if not last or not last.finished or is_pattern(subscriber.stream):
            return None
        if any(each.draining for each in publishers) or oracle.may_pass_by(model, last.stream):
            return None
        was_there = subscriber.opened_at < last.gone_at or (last.lingers and last.stays)
        linked = was_there and oracle.linked_from_start(model, subscriber, last)
        return last.gone_at if linked else None

    def complaint():
        for each in model.subscribers.values():
            if not (oracle.consumes(model, each) and (at := end_of(each))):
                continue
            if world.call(each.process, "tell", each.name, "ended_at") < at:
                return Fault("a stream does not end", f"{each}, which waits by {_way(each)}")
        return None

    world.expect(complaint, every=0.01)


def late_subscribers_get_no_older_frames(world):
    model = world.model
    for each in model.subscribers.values():
        for publisher in model.publishers_of(each.stream):
            if len(model.party_of(each, publisher)) == 1 and (
                old := oracle.too_old(each, publisher)
            ):
                raise Fault(
                    "a frame that was not retained arrives", f"{each} got {old} of {publisher}"
                )


def _sole_publisher(model, subscriber):
    """The only one that it has had, if every frame that that one has sent is known."""
    publishers = model.publishers_of(subscriber.stream)
    if len(publishers) != 1 or model.stages_into(subscriber.stream):
        return None
    return publishers[0] if publishers[0].open and publishers[0].idle else None


def hold_limit_means_a_frame_waits(world):
    for each in world.model.subscribers.values():
        publisher = _sole_publisher(world.model, each)
        if not (publisher and each.at_hold_limit and each.options.get("threads", 1) == 1):
            continue
        # What another member has left behind comes after newer frames.
        if not each.group and max(publisher.sent, default=None) in each.got[publisher.name]:
            raise Fault("try_receive raises HoldLimit with no frame waiting", str(each))


def fds_fall_quiet(world):
    """Promise 11."""

    def complaint():
        for each in world.model.endpoints():
            calls = each.open and each.process.runs and not getattr(each, "paused", False)
            if calls and each.spinning:
                return Fault("an fd stays readable", f"{each} gets nothing from its try_ calls")
        return None

    world.expect(complaint)


def waits_for_subscribers_end(world):
    model = world.model

    def complaint():
        for each in model.publishers.values():
            if not (each.awaited and each.open and each.process.runs):
                continue
            # Forwarding may leave a subscriber paused, and so not counted.
            if model.stages_into(each.stream) and oracle.may_refuse(model, each.stream):
                continue
            count = sum(
                any(one.open and oracle.admitted_by(one, each) for one in party)
                for party in model.parties_of(each.stream)
            )
            if min(each.awaited) <= count:
                return Fault("wait_for_subscribers misses a join", f"{each} has {count}")
        return None

    if model.daemon_serves:
        world.expect(complaint)


def release_fences_are_kept(world):
    model = world.model
    for subscriber, buffer, fence, released_at in model.fenced_releases:
        until = min(model.fences[fence], subscriber.process.killed_at)
        if any(released_at < at < until for at in model.acquisitions[buffer]):
            raise Fault(
                "a buffer is reused before its release fence signals",
                f"{subscriber} released {buffer} with {fence}",
            )


def drops_are_counted(world):
    model = world.model
    for each in model.subscribers.values():
        publisher = _sole_publisher(model, each)
        if not publisher or not oracle.consumes(model, each) or model.state_lost:
            continue
        party = model.party_of(each, publisher)
        if not all(oracle.consumes(model, one) and _sole_publisher(model, one) for one in party):
            continue
        got = {sequence for one in party for sequence in one.got[publisher.name]}
        linked = oracle.admitted_by(each, publisher) or oracle.linked_from_start(
            model, each, publisher
        )
        if not linked or max(publisher.sent, default=None) not in got:
            continue
        offered = {n for n, sent in publisher.sent.items() if sent.sending_at > each.opened_at}

        def complaint(each=each, party=party, offered=offered, publisher=publisher):
            dropped = sum(world.call(one.process, "tell", one.name, "dropped") for one in party)
            got = {sequence for one in party for sequence in one.got[publisher.name]}
            least, most = len(offered - got), len(publisher.sent) - len(got)
            if least <= dropped <= most:
                return None
            return Fault("drops are miscounted", f"{each} counts {dropped}, not {least} to {most}")

        world.expect(complaint)


def refusal_is_justified(world, error):
    """Of a plain buffer."""
    if error is None:
        return
    code, message = error
    is_ample = oracle.resources_are_ample if code == "out_of_fds" else oracle.memory_is_ample
    if code not in REFUSALS or is_ample(world.model):
        raise Fault(f"a buffer that fits is refused ({code})", message)


def freed_buffers_are_gone(world):
    """Without another call of whoever freed them."""
    freed = {name for name, buffers in world.model.buffers.items() if not buffers.holders}

    def complaint():
        listed = world.daemon.list("ls", "buffers")
        left = Counter(each["name"] for each in listed if not each["cached"])
        if names := freed & left.keys():
            return Fault("a release does not reach the daemon", str({n: left[n] for n in names}))
        return None

    if freed and world.model.daemon_serves:
        world.expect(complaint, every=0.2)


def everything_is_given_back(world):
    """First with the clients still connected, since a disconnection would hide a leak."""
    model = world.model
    living = [each for each in model.processes.values() if each.alive]
    for endpoint in model.endpoints():
        endpoint.gone_at = min(endpoint.gone_at, time.monotonic())
    for process in living:
        world.call(process, "close_all")

    def still_charged():
        for client in world.daemon.list("clients", "clients"):
            roles = "publishers", "subscribers", "workers", "callers"
            endpoints = sum(client.get(role, 0) for role in roles)
            if endpoints or client["bytes"] != client["cached_bytes"]:
                return Fault("a client that has closed everything is still charged", str(client))
        return None

    def still_kept():
        for heap in world.daemon.list("heaps", "heaps"):
            if heap["used"] or heap["buffers"]:
                return Fault("memory outlives every client", str(heap))
        files = [each for each in world.daemon.open_files() if each.startswith(SHARED_MEMORY)]
        return Fault("the daemon leaks descriptors", str(files)) if files else None

    if not model.state_lost:
        world.expect(still_charged, every=0.1)
    for process in living:
        if leaked := world.call(process, "disconnect"):
            raise Fault("a client leaks descriptors", f"{process.name} still has {leaked}")
    if not model.state_lost:
        world.expect(still_kept, every=0.1)
        daemon_is_the_same(world)
