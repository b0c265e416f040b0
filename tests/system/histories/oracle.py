"""What the promises entitle each endpoint to, given the model. Where they leave room, so does this.

Nothing here knows how the library works, or waits for anything.
"""

from .model import NEVER, SEND_FENCES, USUAL_FILES, Setup, is_pattern

# Pools of this many buffers in all fit the usual limit on descriptors several times over.
FEW_BUFFERS = 120


def memory_is_ample(model):
    return (
        model.setup == Setup(files=model.setup.files, roomy=model.setup.roomy) and not model.hoarded
    )


def resources_are_ample(model):
    """No refusal for want of memory, quota or descriptors can be justified."""
    return memory_is_ample(model) and _streams_are_small(model)


def room_for_buffers(model, process):
    """How many more plain buffers it can have without taking descriptors that its streams need."""
    held = sum(each.holders.get(process, 0) for each in model.buffers.values())
    has_streams = any(each.process is process for each in model.endpoints())
    return process.files // (32 if has_streams and not _streams_are_small(model) else 2) - held


def _streams_are_small(model):
    if model.setup.roomy:
        return True
    shares = sum(
        (each.depth + each.hold) * _publishers_at_once(model, each)
        for each in model.subscribers.values()
    )
    shares += sum(each.retain for each in model.publishers.values())
    # A stage's viewers have a share in the pool of each source.
    sources = 1 + sum(bool(each.targets) for each in model.subscribers.values())
    buffers = shares * min(sources, len(model.publishers) or 1)
    buffers += sum(each.driver_pool for each in model.publishers.values())
    buffers += _service_buffers(model)
    return buffers <= FEW_BUFFERS and all(
        process.files >= USUAL_FILES for process in model.processes.values()
    )


def _publishers_at_once(model, subscriber):
    publishers = model.publishers_of(subscriber.stream)
    return len({each if each.shared else each.stream for each in publishers}) or 1


def _service_buffers(model):
    """Each worker has replies for each caller."""
    return sum(
        2 * caller.in_flight + server.hold
        for caller in model.callers.values()
        for server in model.servers_of(caller.stream)
    )


def fed_by_driver(model, stream):
    return any(
        publisher.driver_pool
        for source in model.upstream(stream)
        for publisher in model.publishers_of(source)
    )


def may_refuse(model, stream):
    """Whether a newcomer to this stream may be turned away."""
    if not resources_are_ample(model):
        return True
    if not fed_by_driver(model, stream):
        return False
    subscribers = model.subscribers_of(stream)
    if model.stages_into(stream) or any(
        each.lossless or each.has_needs or each.targets or each.callers for each in subscribers
    ):
        return True
    # A driver's pool reserves one buffer for the publisher, and `hold` for each subscriber.
    reserved = 1 + sum(each.hold for each in subscribers)
    # One that returns frames with fences has its whole `depth + hold`, as in any pool.
    reserved += sum(
        each.depth for each in subscribers if each.release_fences or "fence" in each.options
    )
    return any(
        0 < each.driver_pool < reserved + each.retain for each in model.publishers_of(stream)
    )


def needs_travel(model, stream):
    """Forwarding takes needs to other pools, whose earlier frames may then pass a reader by."""
    related = {name for up in model.upstream(stream) for name in model.downstream(up)}
    return len(related) + len(model.stages_into(stream)) > 1 and any(
        "align" in each.options or "heap" in each.options
        for name in related
        for each in model.publishers_of(name) + model.subscribers_of(name)
    )


def consumes(model, subscriber, waiting=()):
    """Whether it takes frames and gives them back. `waiting` are those that wait for it to."""
    return (
        subscriber.open
        and subscriber.process.runs
        and not (subscriber.paused or subscriber.holding)
        and not model.pending((*SEND_FENCES, *subscriber.release_fences))
        # A cycle of lossless subscribers may fill up, and then rightly stands still.
        and subscriber not in waiting
        and all(
            target.gone or _can_forward(model, subscriber, target, (*waiting, subscriber))
            for target in subscriber.targets
        )
        and all(calls_must_end(model, caller) for caller in subscriber.callers if not caller.gone)
        # What it has lent comes back when the workers let go, even if the caller has closed.
        and all(_workers_let_go(model, caller.stream) for caller in subscriber.callers)
    )


def serves(server):
    """Whether it takes requests and answers them."""
    return (
        server.open
        and server.process.runs
        and not (server.paused or server.holding or server.poisoned)
    )


def _workers_let_go(model, service):
    return all(
        serves(each) or (each.gone and each.holds_nothing) for each in model.servers_of(service)
    )


def may_sit_on_a_call(server, caller):
    """Whether a worker that does not serve has, or may have, received one of that caller's."""
    if any(name in caller.calls and not each.let_go for name, each in server.sightings.items()):
        return True
    return server.process.stopped and any(
        each.began_at < server.process.stopped_at
        and each.outcome not in ("reply", "request_failed")
        for each in caller.calls.values()
    )


def calls_must_end(model, caller):
    """Whether even its calls that have no timeout must."""
    if not (caller.open and caller.process.runs) or model.pending(SEND_FENCES):
        return False
    servers = model.servers_of(caller.stream)
    if any(each.open and not serves(each) and may_sit_on_a_call(each, caller) for each in servers):
        return False
    # A call stays with an idle worker if its buffer does not meet the needs of those that serve.
    met = (
        1 if any(each.lends_frame for each in caller.under_way) else caller.options.get("align", 1)
    )
    suitable = [each for each in servers if each.open and each.options.get("align", 1) <= met]
    idle = any(each.open and not serves(each) for each in servers)
    if idle and not any(map(serves, suitable)):
        return False
    if not model.daemon_serves:
        # The daemon has no part in a call whose buffer the workers know.
        known = all(each.open and each.name in caller.answered_by for each in servers)
        return any(map(serves, servers)) and known and caller.one_buffer
    # Where resources are short, a caller is admitted if any one worker has room for it. That may
    # have been one that was still joining, or has left since.
    admitting = [
        each
        for each in servers
        if each.asked_at < caller.opened_at and each.gone_at > caller.asked_at
    ]
    return any(
        resources_are_ample(model)
        or (each.opened_at < caller.asked_at and all(map(serves, admitting)))
        or each.name in caller.answered_by
        for each in servers
        if serves(each)
    )


def _can_forward(model, stage, target, waiting):
    if target.name not in stage.forwarded_to and not model.daemon_serves:
        return False
    # An acquired frame has a place in every lossless queue.
    return not target.parked and _has_room(model, target, waiting)


def _has_room(model, publisher, waiting=()):
    return all(
        _party_has_room(model, party, publisher, waiting)
        for party in model.parties_of(publisher.stream)
        if party[0].lossless
    )


def _party_has_room(model, party, publisher, waiting):
    in_the_way = [
        each
        for each in party
        if not (
            _is_known_gone(model, each, publisher) if each.gone else consumes(model, each, waiting)
        )
    ]
    # One member that takes frames is enough.
    return not in_the_way or any(
        not each.gone and each not in in_the_way and is_linked(model, each, publisher)
        for each in party
    )


def is_linked(model, subscriber, publisher):
    """Whether the publisher has a link to it, or must get one now."""
    if model.stages_into(publisher.stream) and may_refuse(model, publisher.stream):
        return False
    return bool(subscriber.got[publisher.name]) or (
        model.daemon_serves
        and (admitted_by(subscriber, publisher) or not may_refuse(model, publisher.stream))
    )


def _is_known_gone(model, subscriber, publisher):
    """Only the daemon can tell of one that never had its end of the link."""
    had_link = admitted_by(subscriber, publisher) or subscriber.got[publisher.name]
    return model.daemon_serves or bool(had_link)


def can_send(model, publisher):
    """Whether nothing that the promises allow stands in the way of its next acquire."""
    if not (publisher.open and publisher.process.runs and publisher.has_pool):
        return False
    if model.pending(SEND_FENCES) or not _has_room(model, publisher):
        return False
    readers = [
        each for name in model.downstream(publisher.stream) for each in model.subscribers_of(name)
    ]
    lost_stage = any(each.gone or to.gone for each in readers for to in each.targets + each.callers)
    if publisher.driver_pool:
        return _driver_has_buffer(model, publisher, readers, lost_stage)
    # What a lost stage had forwarded is replaced, which takes the daemon and memory.
    return not lost_stage or (model.daemon_serves and resources_are_ample(model))


def _driver_has_buffer(model, publisher, readers, lost_stage):
    for each in readers:
        if model.pending(each.release_fences):
            return False
        if each.gone and not each.holds_nothing:
            return False
        if not all(_workers_let_go(model, caller.stream) for caller in each.callers):
            return False
    present = [each for each in readers if not each.gone]
    if lost_stage or len(model.publishers_of(publisher.stream)) > 1:
        # Buffers that were lent over a link that is gone come back when their readers let go.
        return model.daemon_serves and all(consumes(model, each) for each in present)
    # Only a stage that runs can take frames back from its own subscribers' queues.
    return all(
        consumes(model, each) for each in present if each.targets or each.callers or each.lossless
    )


def admitted_by(subscriber, publisher):
    """It joined while this publisher was there, so it cannot be refused any more."""
    # A pattern leaves out a stream that does not suit it, and joins all the same.
    if is_pattern(subscriber.stream):
        return False
    return publisher.opened_at < subscriber.asked_at and subscriber.opened_at < publisher.gone_at


def comes_too_late(subscriber, publisher):
    """One that has finished, and stays for its retained frames, cannot meet new needs."""
    lingered = publisher.finished and publisher.retain and publisher.gone_at < subscriber.opened_at
    return lingered and subscriber.has_needs


def linked_from_start(model, subscriber, publisher):
    """Whether the publisher's next frame after both had joined was offered to it."""
    if comes_too_late(subscriber, publisher):
        return False
    return (
        admitted_by(subscriber, publisher) or not may_refuse(model, publisher.stream)
    ) and not model.outage_since(max(subscriber.asked_at, publisher.asked_at))


def may_pass_by(model, stream):
    """Whether forwarding may keep single frames of this stream from its subscribers."""
    return needs_travel(model, stream) or (model.stages_into(stream) and may_refuse(model, stream))


def missing_frames(model, subscriber, publisher):
    """The frames that have been sent, that it has not got, and that it must get if it consumes."""
    got = subscriber.got[publisher.name]
    missing = publisher.sent.keys() - got
    if not subscriber.lossless and missing:
        newest = max(publisher.sent) - _frames_kept(model, subscriber, publisher)
        missing = {sequence for sequence in missing if sequence > newest}
    if not missing or may_pass_by(model, publisher.stream):
        return []
    first = -1 if linked_from_start(model, subscriber, publisher) else min(got, default=NEVER)
    retained = retained_frames(model, subscriber, publisher)

    def offered(sequence):
        sent = publisher.sent[sequence]
        return sequence in retained or subscriber.opened_at < (
            sent.acquiring_at if subscriber.has_needs else sent.sending_at
        )

    return sorted(each for each in missing if each > first and offered(each))


def retained_frames(model, subscriber, publisher):
    """Those that it must start with, or else be offered, though they were sent before it joined."""
    if not publisher.retain or subscriber.has_needs or not publisher.sent:
        return ()
    # The join may have happened at any moment of the call.
    before = [n for n, sent in publisher.sent.items() if sent.sending_at <= subscriber.opened_at]
    newest = max(before, default=-1)
    # A process that is stopped or dead may have sent frames that it has not reported.
    at_rest = publisher.idle and not model.stages_into(publisher.stream)
    if newest == max(publisher.sent) and not at_rest and not publisher.process.runs:
        return ()
    stayed = publisher.gone_at > subscriber.opened_at or (publisher.lingers and publisher.stays)
    return range(newest + 1 - min(publisher.retain, subscriber.depth), newest + 1) if stayed else ()


def too_old(subscriber, publisher):
    """The frames that it has got, and that were neither retained nor sent after it joined."""
    before = [n for n, sent in publisher.sent.items() if sent.sent_at < subscriber.asked_at]
    oldest = max(before, default=-1) + 1 - publisher.retain
    return sorted(each for each in subscriber.got[publisher.name] if each < oldest)


def _frames_kept(model, subscriber, publisher):
    """How many of the newest frames a `latest` queue is sure to have."""
    # Frames that are behind a fence, or with the next stage, take up its share.
    if subscriber.targets or subscriber.callers:
        return 0
    if subscriber.release_fences or "fence" in subscriber.options:
        return 0
    forwarded = model.stages_into(publisher.stream)
    at_rest = publisher.idle and not forwarded
    # A stopped process may have sent a frame that it has yet to report.
    if not publisher.open or not (publisher.process.runs or at_rest):
        return 0
    if fed_by_driver(model, publisher.stream):
        return 1 if at_rest else 0
    return subscriber.depth if _unread_fds_suffice(model) else 1


def _unread_fds_suffice(model):
    """A user's publishers divide 5/8 of the limit among their links. Beyond it queues are short."""

    def link_depth(subscriber):
        pools = [each.driver_pool or 4 for each in model.publishers_of(subscriber.stream)]
        return max(subscriber.depth, *pools, 0) if subscriber.lossless else subscriber.depth

    def links(subscriber):
        # A link that has ended counts until it is drained. A `latest` subscriber keeps one such.
        publishers = max(len(model.publishers_of(subscriber.stream)), 1)
        at_once = _publishers_at_once(model, subscriber)
        return publishers if subscriber.lossless else min(publishers, 2 * at_once)

    unread = sum((link_depth(each) + 2) * links(each) for each in model.subscribers.values())
    unread += 2 * _service_buffers(model) + sum(
        2 * each.retain for each in model.publishers.values()
    )
    # An AHardwareBuffer travels as a descriptor inside a socket, and the kernel counts both.
    per_buffer = 2 if any("heap" in each.options for each in model.endpoints()) else 1
    return unread * (per_buffer + model.frames_have_fences) <= model.setup.files * 5 // 8


def is_refused(model, subscriber, publisher):
    """A `latest` reader of several publishers is not told, so it may be whenever a newcomer may."""
    if (is_pattern(subscriber.stream) or publisher.shared) and not subscriber.lossless:
        return may_refuse(model, publisher.stream)
    return any(at > publisher.asked_at for at in subscriber.refusals)


def gets_new_frames(model, subscriber, publisher, visited=()):
    """Whether that one's frames must reach it, or its group, if all that can send keep sending."""
    if not publisher.open or subscriber in visited or not consumes(model, subscriber):
        return False
    stream = publisher.stream
    stages = model.stages_into(stream)
    linked = bool(subscriber.got[publisher.name])
    if is_refused(model, subscriber, publisher) and (stages or not linked):
        return False
    if not model.daemon_serves and (
        not linked or needs_travel(model, stream) or (stages and may_refuse(model, stream))
    ):
        return False
    return can_send(model, publisher) or any(
        stage.targets[-1] is publisher
        and publisher.name not in stage.refused_by
        and source.layout == publisher.layout
        # Other members might take every frame.
        and all(each is stage or each.gone for each in model.party_of(stage, source))
        and gets_new_frames(model, stage, source, (*visited, subscriber))
        for stage in stages
        for source in model.publishers_of(stage.stream)
    )
