"""Promise 13 for services: what callers and workers report, and the checks of that."""

from . import oracle
from .deliveries import UnreportedReceipts, check_sightings, sightings_by_frame
from .events import DAEMON_GONE, REFUSALS, event
from .fault import Fault
from .model import NEVER, Call, Sighting


@event
def calling(world, process, name, call, fate, has_timeout, lends_frame, at):
    caller = world.model.callers[name]
    caller.calls[call] = Call(call, fate, has_timeout, lends_frame, at)
    world.model.tally["calls"] += 1


@event
def call_not_made(world, process, name, code, message):
    """It could not allocate the buffer to lend."""
    model = world.model
    model.callers[name].done += 1
    if not (code in DAEMON_GONE and model.state_lost) and (
        code not in REFUSALS or oracle.resources_are_ample(model)
    ):
        raise Fault(f"a buffer that fits is refused ({code})", message)


@event
def call_ended(world, process, name, call, outcome, detail, at):
    model = world.model
    caller = model.callers[name]
    call = caller.calls[call]
    call.outcome, call.detail, call.ended_at = outcome, detail, at
    caller.done += not call.lends_frame
    caller.one_buffer &= outcome in ("reply", "request_failed")
    model.tally[f"calls ended in {outcome}"] += 1
    if outcome == "reply":
        caller.answered_by.add(detail)
    if not _may_end_so(model, caller, call):
        raise Fault(f"a call ends wrongly ({outcome})", f"{call} of {caller}")


def _may_end_so(model, caller, call):
    servers = model.servers_of(caller.stream)
    match call.outcome:
        case "reply":
            return call.fate in ("reply", "slow") and model.servers[call.detail] in servers
        case "request_failed":
            # A worker's reason names its call. requests_go_to_one_worker() judges the rest.
            return "<" not in call.detail or f"<{call.name}>" in call.detail
        case "timeout":
            return call.has_timeout
        case "closed":
            return caller.gone
        case "conflict" if _may_conflict(caller, call, servers):
            return True
        case code if code in REFUSALS:
            return (
                oracle.may_refuse(model, "*") if call.lends_frame else _may_be_told(model, caller)
            )
    return call.outcome in DAEMON_GONE and model.state_lost


def _may_conflict(caller, call, servers):
    met = 1 if call.lends_frame else caller.options.get("align", 1)
    return any(each.options.get("align", 1) > met for each in servers)


def _may_be_told(model, caller):
    """What was admitted keeps working, so only a later worker can be the cause."""
    return not oracle.resources_are_ample(model) and any(
        each.opened_at > caller.asked_at for each in model.servers_of(caller.stream)
    )


@event
def took(world, process, name, call, redelivered, at):
    model = world.model
    server, caller = model.servers[name], model.callers[call.partition("/")[0]]
    if caller.stream != server.stream:
        raise Fault("a request of another service arrives", f"{server} got {call}")
    if call in server.sightings:
        raise Fault("a request is repeated", f"{server} got {call} twice")
    server.sightings[call] = Sighting(server, redelivered, at)
    model.tally["redelivered requests"] += redelivered


@event
def poisoned(world, process, name):
    world.model.servers[name].poisoned = True


def calls_end(world, callers):
    """Meanwhile it kills the workers that take a poisonous request."""
    model = world.model

    def complaint():
        for server in model.servers.values():
            if server.poisoned and server.open:
                model.tally["workers poisoned"] += 1
                world.kill(server.process)
        for each in callers:
            if each.done == each.ordered and not each.under_way:
                continue
            timed = each.all_timed and each.open and each.process.runs and model.daemon_serves
            if timed or oracle.calls_must_end(model, each):
                return Fault(
                    "a call of a service hangs",
                    f"{each} has ended {each.done} of {each.ordered}, and waits for "
                    f"{each.under_way[:4]}",
                )
        return None

    world.expect(
        complaint, progress=lambda: (model.tally["calls"], model.tally["workers poisoned"])
    )


def _left_unanswered(sighting):
    return sighting.member.gone and not sighting.let_go


def requests_go_to_one_worker(world):
    """Workers' reports can be behind their callers', so this may have to wait for them."""
    model = world.model

    def complaint():
        try:
            for service in {each.stream for each in model.callers.values()}:
                check_service(model.callers_of(service), model.servers_of(service))
        except Fault as fault:
            return fault
        return None

    world.expect(complaint)


def check_service(callers, servers):
    sightings = sightings_by_frame(servers)
    marked, failed = UnreportedReceipts(servers), UnreportedReceipts(servers)
    calls = [(call, caller) for caller in callers for call in caller.calls.values()]
    for call, caller in sorted(calls, key=lambda pair: pair[0].began_at):
        what, seen = f"{call} of {caller}", sightings.get(call.name, [])
        # A worker that closes can still be about to report what it had received.
        seen = sorted(seen, key=lambda each: min(each.at, each.member.gone_at))
        check_sightings(what, seen, _left_unanswered)
        if seen and seen[0].redelivered and not marked.explain(1, seen, call.began_at, seen[0].at):
            raise Fault("a request is wrongly marked redelivered", what)
        if call.outcome == "request_failed" and not _worker_failed_it(call, seen):
            deaths = sum(map(_left_unanswered, seen))
            if not failed.explain(2 - deaths, seen, call.began_at, call.ended_at):
                raise Fault("a request fails without cause", f"{what}, after {deaths} deaths")
    for caller in callers:
        _check_in_flight(caller, sightings)


def _worker_failed_it(call, seen):
    if call.fate == "fail" and f"<{call.name}>" not in call.detail:
        return False
    return call.fate in ("fail", "drop") and any(
        each.letting_go_at < call.ended_at for each in seen
    )


def _check_in_flight(caller, sightings):
    """A call keeps its place until the worker lets go, even after a timeout."""
    changes = []
    for name in caller.calls:
        for each in sightings.get(name, ()):
            end = min(each.letting_go_at, each.member.gone_at)
            if each.at < end < NEVER:
                changes += (each.at, 1), (end, -1)
    held = 0
    for _, change in sorted(changes):
        held += change
        if held > caller.in_flight:
            raise Fault("a caller has too many calls in flight", f"{caller} has {held}")
