"""What workers report: each handler enters it in the model, and checks what can be checked now."""

from . import oracle
from .fault import SLOW_CALL, Fault
from .model import NEVER, FencedRelease, Sent, Sighting, is_pattern, overlap
from .worker.report import SLACK

REFUSALS = {"exhausted", "quota_exceeded", "out_of_fds", "conflict", "too_large"}
DAEMON_GONE = {"state_lost", "no_daemon"}
HANDLERS = {}


def event(handler):
    HANDLERS[handler.__name__] = handler
    return handler


@event
def fault(world, process, kind, detail):
    raise Fault(kind, f"in {process.name}, {detail}")


@event
def slow_call(world, process, what, timeout, start, end):
    if process.stopped or process.resumed_at >= start:
        return
    lost = world.clock.lost_since(start, (process.pid, world.daemon.pid))
    if end - start - lost > timeout + SLACK:
        raise Fault(
            f"{SLOW_CALL} ({what.rpartition('.')[2]})",
            f"{what} in {process.name} took {end - start:.2f} s, with a timeout of {timeout} s "
            f"and at most {lost:.2f} s without a core",
        )


@event
def joined(world, process, name, at):
    world.model.endpoint(name).opened_at = at


@event
def join_failed(world, process, name, code, message, at):
    model = world.model
    endpoint = model.endpoint(name)
    endpoint.gone_at = at
    if model.state_lost:
        return
    if code == "already_published" and any(
        other.opened_at > other.process.killed_at for other in model.publishers_of(endpoint.stream)
    ):
        # The daemon may still be serving the call of one that was killed while it joined.
        return
    if code == "conflict" and name in model.subscribers and _comes_too_late(model, endpoint):
        return
    if code not in REFUSALS or not oracle.may_refuse(model, endpoint.stream):
        raise Fault(f"a join that fits is refused ({code})", f"{endpoint}: {message}")


def _comes_too_late(model, subscriber):
    publishers = model.publishers_of(subscriber.stream)
    return any(oracle.comes_too_late(subscriber, each) for each in publishers)


@event
def sent(world, process, name, sequence, buffer, acquiring_at, acquired_at, sending_at, sent_at):
    publisher = world.model.publishers[name]
    _enter_frame(publisher, sequence, Sent(acquiring_at, sending_at, sent_at))
    publisher.done += 1
    publisher.last_timeout = ""
    world.model.acquisitions[buffer].append(acquired_at)


@event
def forwarded(world, process, name, target, sequence, sending_at, sent_at):
    _enter_frame(world.model.publishers[target], sequence, Sent(sending_at, sending_at, sent_at))
    world.model.subscribers[name].forwarded_to.add(target)


def _enter_frame(publisher, sequence, frame):
    if publisher.sent.setdefault(sequence, frame) is not frame:
        raise Fault("a sequence number is repeated", f"{publisher} gave {sequence} twice")


@event
def got(world, process, name, publisher, sequence, stream, epoch, redelivered, in_order, at):
    model = world.model
    subscriber, publisher = model.subscribers[name], model.publishers[publisher]
    what = f"{subscriber} got {sequence} of {publisher}"
    if not overlap(publisher.stream, subscriber.stream) or stream not in (None, publisher.stream):
        raise Fault("a frame of another stream arrives", f"{what}, as one of {stream}")
    if sequence in subscriber.got[publisher.name]:
        raise Fault("a frame is repeated", f"{what} twice")
    # Only what a lossless group's member has left behind can come late, or again.
    inherits = subscriber.lossless and any(
        each.gone for each in model.party_of(subscriber, publisher) if each is not subscriber
    )
    if not in_order and not inherits:
        raise Fault("frames are out of order", f"{what} after a later one")
    if redelivered and not inherits:
        raise Fault("a frame is wrongly marked redelivered", what)
    if epoch is not None:
        _check_epoch(model, publisher, epoch)
    _check_not_after_end(model, subscriber, publisher, what)
    subscriber.got[publisher.name].add(sequence)
    subscriber.first_got_at.setdefault(publisher.name, at)
    subscriber.at_hold_limit = False
    if subscriber.group:
        subscriber.sightings[publisher.name, sequence] = Sighting(subscriber, redelivered, at)
        model.tally["frames for groups"] += 1
        model.tally["redelivered frames"] += redelivered


def _check_epoch(model, publisher, epoch):
    owners = [each for each in model.publishers.values() if each.epoch == epoch]
    if owners != [publisher] and (owners or publisher.epoch is not None):
        raise Fault("an epoch is not one publisher's", f"{publisher} has {epoch}")
    publisher.epoch = epoch


def _check_not_after_end(model, subscriber, publisher, what):
    if subscriber.ended_at == NEVER or subscriber.options.get("threads", 1) > 1:
        return
    first_finish = min(
        each.gone_at for each in model.publishers_of(publisher.stream) if each.finished
    )
    if publisher.opened_at < first_finish and oracle.linked_from_start(
        model, subscriber, publisher
    ):
        raise Fault("a frame comes after the end of its stream", what)


@event
def letting_go(world, process, name, key, at):
    world.model.receivers[name].sightings[key].letting_go_at = at


@event
def let_go(world, process, name, key):
    world.model.receivers[name].sightings[key].let_go = True


@event
def released_with_fence(world, process, name, buffer, fence, at):
    model = world.model
    model.fenced_releases.append(FencedRelease(model.subscribers[name], buffer, fence, at))


@event
def hold_limit(world, process, name):
    world.model.receivers[name].at_hold_limit = True


@event
def spinning(world, process, name, is_spinning):
    world.model.endpoint(name).spinning = is_spinning


@event
def timed_out(world, process, name, message):
    world.model.publishers[name].last_timeout = message


@event
def saw_subscribers(world, process, name, count):
    world.model.publishers[name].awaited.remove(count)


@event
def drained(world, process, name, at):
    publisher = world.model.publishers[name]
    publisher.draining, publisher.drained_at = False, at


@event
def failed(world, process, name, call, code, message, at):
    """A call of an endpoint that was admitted has raised an error."""
    model = world.model
    endpoint = model.endpoint(name)
    if code in DAEMON_GONE and model.state_lost:
        return
    if call == "receive" and code == "end_of_stream":
        if name in model.subscribers and _may_have_ended(model, endpoint, at):
            endpoint.ended_at = min(endpoint.ended_at, at)
            return
    elif call == "receive" and code in REFUSALS and name in model.servers:
        # A worker may hear of a caller that it cannot serve.
        if not oracle.resources_are_ample(model):
            return
    elif call == "receive" and code in REFUSALS and _may_be_told(model, endpoint):
        endpoint.refusals.append(at)
        return
    raise Fault(f"what was admitted fails ({call}: {code})", f"{endpoint}: {message}")


def _may_have_ended(model, subscriber, at):
    """A publisher has finished, and none that it shared the stream with is still there."""
    publishers = model.publishers_of(subscriber.stream)
    return not is_pattern(subscriber.stream) and any(
        not any(
            other.opened_at < each.gone_at
            and other.gone_at > at
            and oracle.linked_from_start(model, subscriber, other)
            for other in publishers
        )
        for each in publishers
        if each.finished
    )


def _may_be_told(model, subscriber):
    """A subscriber hears once of each later publisher that cannot serve it."""
    if is_pattern(subscriber.stream) and not subscriber.lossless:
        return False
    if not (oracle.may_refuse(model, subscriber.stream) or _comes_too_late(model, subscriber)):
        return False
    if model.stages_into(subscriber.stream):
        return True
    later = sum(
        (each.gone_at > subscriber.asked_at or (each.finished and each.retain))
        and not oracle.admitted_by(subscriber, each)
        for each in model.publishers_of(subscriber.stream)
    )
    return len(subscriber.refusals) < later * (1 + model.crashes)


@event
def forward_failed(world, process, name, target, code, message):
    model = world.model
    stage = model.subscribers[name]
    # Another thread's first forward may have been refused just before this one's was granted.
    first = target not in stage.forwarded_to or stage.options.get("threads", 1) > 1
    refusal = code in REFUSALS and oracle.may_refuse(model, model.publishers[target].stream)
    if not first or not (refusal or (code in DAEMON_GONE and model.state_lost)):
        raise Fault(f"what was admitted fails (forward: {code})", f"{stage}: {message}")
    stage.refused_by.add(target)
