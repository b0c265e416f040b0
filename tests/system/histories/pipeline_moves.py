"""The ways in which a history can go on with origins, retained frames, groups and services."""

from .draft import move
from .model import RELEASE_FENCES, SEND_FENCES
from .moves import kill, publish, release_later, send, subscribe, unsubscribe


@move(3, "origins")
def send_with_cause(draft):
    source, target = draft.pick(draft.publishers), draft.pick(draft.publishers)
    if source:
        process, stream = draft.publishers[target][0], draft.publishers[source][1]
        name = subscribe(draft, process, stream, holding=True, paused=False, background=False)
        draft.add("send", source, count=2, pace_ms=1)
        draft.add("send", target, count=draft.pick((None, 3)), cause=name)


@move(4, "retain")
def come_late(draft):
    if name := draft.pick(draft.publishers):
        stream = draft.publishers[name][1]
        background = draft.sometimes("background", 0.5)
        draft.add("send", name, count=draft.pick((1, 3, 12)), pace_ms=1, background=background)
        if finishes := draft.sometimes("leaves", 0.3):
            draft.add("leave", name, finish=True)
        subscribe(draft, stream=stream)
        if draft.chance(0.4):
            draft.add("check")
        if finishes:
            del draft.publishers[name]
            draft.later("leave", name)


@move(2, "retain", "leaves", "fences", "holds")
def pass_by(draft):
    """Between two calls of the publisher, so that only the daemon knows of the subscriber."""
    if name := draft.pick(draft.publishers):
        draft.add("send", name)
        options = {"holding": True, "paused": False, "stall": False}
        passer = subscribe(draft, stream=draft.publishers[name][1], **options)
        draft.add("sleep", ms=5)
        unsubscribe(draft, passer)
        fence = draft.pick(RELEASE_FENCES)
        draft.add("release", passer, fence=fence)
        draft.add("sleep", ms=5)
        draft.add("send", name, count=6)
        draft.later("signal", fence)


@move(4, "shared")
def publish_too(draft):
    if stream := draft.pick([each for each in draft.streams if draft.is_shared(each)]):
        publish(draft, stream=stream)


@move(1, "shared", "leaves")
def finish_all(draft):
    stream = draft.pick(draft.streams)
    for name in [name for name, (_, of) in draft.publishers.items() if of == stream]:
        draft.add("leave", name, finish=True)
        del draft.publishers[name]
        draft.add("check")


def _own_process(draft):
    """So that its death takes nothing else with it."""
    draft.processes.append(draft.name("p"))
    draft.add("start", draft.processes[-1])
    return draft.processes[-1]


@move(3, "groups")
def work_in_group(draft):
    """Members get frames, and then something befalls one or two of them."""
    if not (source := draft.pick(draft.publishers)) or len(draft.processes) > 8:
        return
    policy = draft.pick(("latest", "lossless", "lossless", "lossless"))
    options = {"group": policy, "policy": policy, "stall": False}
    members = [
        subscribe(draft, _own_process(draft), draft.publishers[source][1], work_ms=work, **options)
        for work in draft.random.sample((None, 1, 2, 5), draft.pick((2, 3)))
    ]
    draft.add("send", source, count=draft.pick((6, 24, 60)), background=draft.chance(0.6))
    if draft.sometimes("leaves", 0.3):
        drain(draft, source)
    for name in members[: draft.pick((1, 1, 2))]:
        process = draft.subscribers[name][0]
        if draft.sometimes("kills", 0.7):
            kill(draft, process, busy=True)
        elif draft.sometimes("stops", 0.5):
            draft.add("stop", process)
            draft.later("continue", process)
        elif draft.sometimes("leaves", 0.5):
            unsubscribe(draft, name)
        if draft.chance(0.5):
            send(draft)


@move(1, "groups", "leaves")
def drain(draft, name=None):
    if name := name or draft.pick(draft.publishers):
        draft.add("drain", name)
        del draft.publishers[name]
        draft.later("leave", name)


def open_service(draft):
    for opening in draft.random.sample((serve, caller), 2):
        opening(draft, service="a")


def _service(draft):
    """A service may have the name of a stream."""
    return draft.pick("aaax")


@move(4, "services")
def serve(draft, process=None, service=None):
    own = len(draft.processes) < 8 and draft.chance(0.6)
    name, process = draft.name("w"), process or (_own_process(draft) if own else draft.process())
    service = service or _service(draft)
    options = {
        **draft.endpoint_options(),
        "heap": None,
        "hold": draft.pick((None, None, 1, 4)),
        "layout": draft.layout(),
        "copies": draft.chance(0.5),
        "fence": draft.sometimes("fences", 0.3) and "prompt",
        "work_ms": draft.pick((None, None, 1, 3)),
        "paused": draft.sometimes("pauses", 0.15),
        "holding": draft.sometimes("holds", 0.15),
        **draft.batch_options(),
    }
    draft.add("serve", name, process, service, **options)
    draft.servers[name] = process, service
    if options["paused"]:
        draft.later("resume", name)
    if options["holding"]:
        release_later(draft, name)


@move(3, "services")
def caller(draft, process=None, service=None):
    name, process, service = draft.name("c"), process or draft.process(), service or _service(draft)
    options = {
        **draft.endpoint_options(),
        "heap": None,
        "align": draft.sometimes("needs", 0.7) and 256,
        "in_flight": draft.pick((None, None, 1, 2, 32 if "deep" in draft.features else 8)),
    }
    draft.add("caller", name, process, service, **options)
    draft.callers[name] = process, service
    return name


def _call_options(draft):
    timeout_ms = draft.sometimes("timeouts", 0.5) and draft.pick((1, 5, 20))
    fate = timeout_ms and draft.chance(0.5) and "slow"
    if draft.sometimes("failures", 0.3):
        fate = draft.pick(("fail", "drop"))
    return {"fate": fate, "timeout_ms": timeout_ms}


@move(14, "services")
def call(draft, name=None, **overrides):
    options = {
        **_call_options(draft),
        "count": draft.pick((None, 2, 6, 20)),
        "submit": draft.pick((None, None, 1, 4, 32)),
        "fence": draft.sometimes("fences", 0.2) and draft.pick(SEND_FENCES),
        "made_up": draft.sometimes("origins", 0.5),
        "background": draft.sometimes("background", 0.5),
        **overrides,
    }
    draft.add("call", name or draft.pick(draft.callers), **options)
    if options["fence"]:
        draft.later("signal", options["fence"])


@move(3, "services")
def lend(draft):
    if source := draft.pick(draft.publishers):
        name = draft.pick(draft.callers) or caller(draft)
        process, stream = draft.callers[name][0], draft.publishers[source][1]
        subscriber = subscribe(draft, process, stream, background=False, holding=False)
        draft.add("lend", subscriber, name, **_call_options(draft))
        draft.add("send", source, count=draft.pick((3, 12)), pace_ms=1)


@move(4, "services")
def disturb_service(draft):
    """Something befalls a worker or a caller, with calls under way."""
    endpoints = draft.pick((draft.servers, draft.servers, draft.callers))
    if not (name := draft.pick(endpoints)):
        return
    process, service = endpoints[name]
    call(draft, count=20, background=True)
    if draft.sometimes("kills", 0.5):
        kill(draft, process, busy=True)
    elif draft.sometimes("leaves", 0.5):
        draft.add("leave", name)
        del endpoints[name]
    elif draft.sometimes("holds", 0.5) and endpoints is draft.servers:
        draft.add("hold", name)
        release_later(draft, name)
    elif draft.sometimes("pauses", 0.5) and endpoints is draft.servers:
        draft.add("pause", name)
        draft.later("resume", name)
    if name not in endpoints and draft.chance(0.7):
        (serve if endpoints is draft.servers else caller)(draft, service=service)


@move(1, "services", "poison")
def poison(draft):
    if name := draft.pick(draft.callers):
        for _ in range(draft.pick((1, 2, 3))):
            serve(draft, draft.name("p"), draft.callers[name][1])
        call(draft, count=20, background=True)
        call(draft, name, count=1, fate="poison", background=False)
