"""The ways in which a history of streams and buffers can go on."""

from .draft import move
from .model import RELEASE_FENCES, SEND_FENCES

PATTERNS = ("*", "*", "[ab]", "[!a]")


@move(4)
def publish(draft, process=None, stream=None, forward_only=False):
    stream = stream or draft.pick([each for each in draft.streams if not draft.publisher_of(each)])
    if stream is None:
        return None
    name, process = draft.name("P"), process or draft.process()
    options = draft.endpoint_options()
    if forward_only:
        options["forward_only"] = True
    elif draft.sometimes("drivers", 0.7):
        options["pool"] = draft.pick((3, 4, 4, 8, 16, 32))
    else:
        options["hold"] = draft.pick((None, None, 1, 4))
    if stream not in draft.layouts or draft.sometimes("sizes", 0.2):
        draft.layouts[stream] = draft.layout()
    options |= {
        "layout": draft.layouts[stream],
        "copies": draft.sometimes("sizes", 0.25),
        "shared": draft.is_shared(stream),
        "retain": draft.sometimes("retain", 0.7) and draft.pick((1, 1, 2, 8)),
    }
    if "hold" in options and draft.sometimes("lending", 0.7):
        options |= {"copies": True, "lends": draft.pick((1, 3))}
    if options.get("pool") and options["retain"] >= options["pool"]:
        options["retain"] = 1
    draft.add("publish", name, process, stream, **options)
    draft.publishers[name] = process, stream
    return name


@move(6)
def subscribe(draft, process=None, stream=None, **overrides):
    name, process = draft.name("s"), process or draft.reader()
    if stream is None and draft.sometimes("patterns", 0.5):
        stream = draft.pick(PATTERNS)
    stream = stream or draft.pick([*draft.streams, *(of for _, of in draft.publishers.values())])
    deep = draft.sometimes("deep", 0.5)
    options = {
        **draft.endpoint_options(),
        "policy": draft.sometimes("lossless", 0.4) and "lossless",
        "depth": draft.pick((16, 40, 100, 200) if deep else (None, None, 1, 2, 8)),
        "hold": draft.pick((None, 16, 60) if deep else (None, None, 1, 3)),
        "fence": draft.sometimes("fences", 0.2) and "prompt",
        "paused": draft.sometimes("pauses", 0.3),
        "holding": draft.sometimes("holds", 0.25),
        "stall": draft.sometimes("slow_heap", 0.25),
        **draft.batch_options(),
        **_membership(draft),
        **overrides,
    }
    draft.add("subscribe", name, process, stream, **options)
    draft.subscribers[name] = process, stream
    if options["paused"]:
        draft.later("resume", name)
    if options["holding"]:
        release_later(draft, name)
    if options["stall"]:
        subscribe(draft, stream=stream, stall=False, depth=1)
        send(draft)
        draft.add("continue_daemon")
    return name


def _membership(draft):
    if not draft.sometimes("groups", 0.5):
        return {}
    policy = draft.pick(("latest", "lossless", "lossless"))
    return {"group": policy, "policy": policy, "work_ms": draft.pick((None, None, 1))}


@move(1.5, "crowds")
def crowd(draft):
    process, stream = draft.process(), draft.pick(draft.streams)
    depth = draft.pick((1, 4, 32))
    for _ in range(draft.pick((4, 8, 16))):
        subscribe(draft, process, stream, paused=True, policy=None, stall=False, depth=depth)


@move(12)
def send(draft):
    background = draft.sometimes("background", 0.5)
    counts = (40, 150, 300) if draft.sometimes("deep", 0.5) else (None, 2, 3, 6, 12, 40)
    count = draft.pick(counts)
    fence = draft.sometimes("fences", 0.6) and draft.pick(("prompt",) * 4 + SEND_FENCES)
    pace_ms = (count or 1) <= 40 and draft.chance(0.6 if background else 0.15)
    options = {"count": count, "fence": fence, "pace_ms": pace_ms, "background": background}
    options["cause"] = draft.sometimes("origins", 0.3) and "made_up"
    draft.add("send", draft.pick(draft.publishers), **options)
    if fence in SEND_FENCES:
        draft.later("signal", fence)


@move(1)
def acquire(draft):
    draft.add("acquire", draft.pick(draft.publishers))


@move(2, "threads")
def await_subscriber(draft):
    draft.add("await_subscriber", draft.pick(draft.publishers))


@move(2)
def check(draft):
    draft.add("check")


@move(2, "background")
def sleep(draft):
    draft.add("sleep", ms=draft.pick((None, 5, 20)))


@move(5)
def undo(draft):
    if draft.undos:
        draft.steps.append(draft.undos.pop(draft.random.randrange(len(draft.undos))))


@move(2, "leaves")
def unsubscribe(draft, name=None):
    name = name or draft.pick(draft.subscribers)
    draft.add("leave", name)
    draft.subscribers.pop(name, None)


@move(2, "leaves")
def unpublish(draft):
    if name := draft.pick(draft.publishers):
        draft.add("leave", name, finish=draft.chance(0.3))
        process, stream = draft.publishers.pop(name)
        if "retain" in draft.features:
            draft.add("leave", name)
        if draft.sometimes("full_heap", 0.5):
            fill_heap(draft)
        if draft.chance(0.7):
            publish(draft, process if draft.chance(0.6) else None, stream)


@move(2, "pauses")
def pause(draft):
    name = draft.pick(draft.subscribers)
    draft.add("pause", name)
    draft.later("resume", name)


@move(2, "holds")
def hold(draft):
    name = draft.pick(draft.subscribers)
    draft.add("hold", name)
    release_later(draft, name)


def release_later(draft, name):
    fence = draft.sometimes("fences", 0.6) and draft.pick(RELEASE_FENCES)
    draft.later("release", name, fence=fence)
    if fence:
        draft.later("signal", fence)


@move(4, "forwarding")
def stage(draft):
    """Extends a chain, branches off one, or feeds a stream that exists."""
    source = draft.pick([of for _, of in draft.publishers.values()])
    if source is None:
        return
    # Frames that go only to later letters never come round again.
    cycles = "cycles" in draft.features
    targets = [of for of in draft.streams if of > source or (cycles and of != source)]
    if len(draft.streams) < 5 and (not targets or draft.chance(0.5)):
        draft.streams += "abcde"[len(draft.streams)]
        targets = draft.streams[-1]
    if target := draft.pick(targets):
        draft.layouts.setdefault(target, draft.layouts[source])
        publisher = draft.publisher_of(target) or publish(draft, None, target, draft.chance(0.7))
        process = draft.publishers[publisher][0]
        idle = [name for name, place in draft.subscribers.items() if place == (process, source)]
        heard = f"[!{target}]" if cycles and draft.sometimes("patterns", 0.3) else source
        name = (draft.chance(0.3) and draft.pick(idle)) or subscribe(
            draft, process, heard, background=False, holding=False
        )
        draft.add("forward", name, publisher)
        if draft.chance(0.3):
            fall_behind(draft, target, draft.publisher_of(source))
        elif draft.chance(0.7):
            subscribe(draft, stream=target)


@move(1.5, "pauses")
def fall_behind(draft, stream=None, source=None):
    """A subscriber's queue and hold fill up, at a pace that loses nothing on the way to it."""
    if source := source or draft.pick(draft.publishers):
        name = subscribe(draft, stream=stream or draft.publishers[source][1], holding=True)
        draft.add("send", source, count=draft.pick((12, 24)), pace_ms=1)
        if draft.sometimes("kills", 0.5):
            kill(draft, draft.subscribers[name][0])
        elif draft.sometimes("leaves", 0.5):
            unsubscribe(draft, name)


@move(2, "stops")
def stop(draft):
    process = draft.pick(draft.processes)
    draft.add("stop", process)
    draft.later("continue", process)


@move(1.5, "kills")
def kill(draft, process=None, busy=False):
    if process := process or draft.pick(draft.processes):
        draft.add("kill", process, busy=busy)
        draft.processes = [each for each in draft.processes if each != process]
        for endpoints in draft.publishers, draft.subscribers, draft.callers, draft.servers:
            for name in [name for name, place in endpoints.items() if place[0] == process]:
                del endpoints[name]


@move(1.5, "daemon_stops")
def stop_daemon(draft):
    # What the daemon has yet to tell a publisher that has made no call stays untold.
    for _ in range(draft.pick((0, 0, 1, 4))):
        subscribe(draft, depth=draft.pick((None, 32)))
    draft.add("stop_daemon")
    for _ in range(draft.random.randint(1, 4)):
        draft.pick((send, send, subscribe, unsubscribe, free, undo, check))(draft)
    if draft.sometimes("kills", 0.3):
        kill(draft)
        send(draft)
    (draft.add if draft.chance(0.8) else draft.later)("continue_daemon")


@move(1, "daemon_kills")
def kill_daemon(draft):
    draft.add("kill_daemon")


@move(1, "state_loss")
def lose_state(draft):
    if len(draft.steps) > 12:
        draft.add("lose_state")
        kill(draft)


@move(3, "buffers")
def allocate(draft):
    name, process = draft.name("b"), draft.process()
    draft.add("allocate", name, process, count=draft.pick((None, None, 3, 8, 50, 400)))
    draft.buffers[name] = [process]


@move(2, "buffers")
def open_buffers(draft):
    if name := draft.pick(draft.buffers):
        draft.buffers[name].append(draft.process())
        draft.add("open", name, draft.buffers[name][-1])


@move(3, "buffers")
def free(draft):
    if name := draft.pick(draft.buffers):
        holders = draft.buffers[name]
        draft.add("free", name, holders.pop(draft.random.randrange(len(holders))))
        if not holders:
            del draft.buffers[name]


@move(1, "buffers", "threads")
def churn(draft):
    draft.add("churn", draft.process(), threads=draft.pick((2, 4)))


@move(1.5, "full_heap")
def fill_heap(draft):
    name, process = draft.name("b"), draft.process()
    draft.add("fill_heap", name, process, spare_kib=draft.pick((None, 8, 16, 32)))
    draft.later("free", name, process)
