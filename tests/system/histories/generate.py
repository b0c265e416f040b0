"""Makes the history of a seed. It depends on nothing else, so it is the same for every build.

Each history has only some of the features. Rare combinations then come up far more often than if
each had them all, and one common fault does not hide the others.
"""

import random
from collections import Counter

from .history import Step
from .model import RELEASE_FENCES, SEND_FENCES, USUAL_FILES
from .worker.waiting import WAYS, WAYS_FOR_THREADS

# The share of histories that have each feature.
FEATURES = {
    "lossless": 0.5,
    "ways": 0.6,
    # The one way to wait that relies on an fd staying readable while frames wait.
    "level": 0.4,
    "threads": 0.25,
    "pauses": 0.5,
    "holds": 0.4,
    "leaves": 0.6,
    "forwarding": 0.4,
    "cycles": 0.3,
    "fences": 0.25,
    "drivers": 0.25,
    "needs": 0.2,
    "deep": 0.25,
    "crowds": 0.12,
    "few_files": 0.2,
    "small_readers": 0.15,
    "full_heap": 0.15,
    "quota": 0.07,
    "slow_heap": 0.12,
    "background": 0.35,
    "stops": 0.3,
    "kills": 0.4,
    "daemon_stops": 0.2,
    "daemon_kills": 0.15,
    "state_loss": 0.07,
    "buffers": 0.2,
}
MOVES = []


def move(weight, *features):
    """Registers a way to go on, for histories that have all these features."""

    def register(function):
        MOVES.append((function, weight, set(features)))
        return function

    return register


class Draft:
    """A history so far, and a guess at its outcome that keeps most later steps meaningful."""

    def __init__(self, seed, always, never):
        self.random = random.Random(seed)
        # Each is drawn apart, so that a new feature changes only the histories that have it.
        drawn = {
            name
            for name, share in FEATURES.items()
            if random.Random(f"{seed} {name}").random() < share
        }
        self.features = (drawn | set(always)) - set(never)
        self.steps = []
        self.streams = "abc"[: self.random.randint(1, 3)]
        self.processes = []
        # By name: (process, stream), or for buffers a list of holders.
        self.publishers, self.subscribers, self.buffers = {}, {}, {}
        # Steps that would undo earlier ones.
        self.undos = []
        self._counts = Counter()

    def chance(self, share):
        return self.random.random() < share

    def sometimes(self, feature, share):
        return feature in self.features and self.chance(share)

    def pick(self, choices):
        return self.random.choice(list(choices)) if choices else None

    def name(self, prefix):
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix]}"

    def add(self, verb, *names, **options):
        """Leaves out options that are false, and the step if a name is None."""
        if None not in names:
            self.steps.append(_step(verb, *names, **options))

    def later(self, verb, *names, **options):
        if None not in names:
            self.undos.append(_step(verb, *names, **options))

    def process(self):
        if len(self.processes) < 2 or (len(self.processes) < 5 and self.chance(0.3)):
            self.processes.append(self.name("p"))
            self.add("start", self.processes[-1])
            return self.processes[-1]
        return self.pick(self.processes)

    def reader(self):
        """A process for a subscriber, which may have fewer descriptors than the others."""
        if not self.sometimes("small_readers", 0.4):
            return self.process()
        name = self.name("p")
        self.add("start", name, files=self.pick((64, 128)))
        return name

    def publisher_of(self, stream):
        return next((name for name, (_, of) in self.publishers.items() if of == stream), None)

    def endpoint_options(self):
        threads = self.sometimes("threads", 0.5) and self.pick((2, 3))
        ways = [way for way in WAYS if way != "level" or "level" in self.features]
        return {
            "way": self.sometimes("ways", 0.8) and self.pick(WAYS_FOR_THREADS if threads else ways),
            "threads": threads,
            "wait": self.sometimes("ways", 0.2) and "sleep",
            "align": self.sometimes("needs", 0.4) and self.pick((16, 64, 256)),
            "heap": self.sometimes("slow_heap", 0.5) and "ahwb",
            "background": self.sometimes("background", 0.2),
        }


def _step(verb, *names, **options):
    return Step(verb, names, {k: 1 if v is True else v for k, v in options.items() if v})


def generate(seed, always=(), never=()):
    draft = Draft(seed, always, never)
    setup = _step(
        "setup",
        heap_kib=draft.sometimes("full_heap", 1) and draft.pick((64, 128, 256, 1024)),
        quota=draft.sometimes("quota", 1) and draft.pick((8, 16, 40)),
        files=draft.sometimes("few_files", 0.9) and draft.pick((128, 256, 512)),
        daemon_files=draft.sometimes("few_files", 0.2) and USUAL_FILES,
    )
    if setup.options:
        draft.steps.append(setup)
    for opening in draft.random.sample((publish, subscribe), 2):
        opening(draft)
    moves = [(each, weight) for each, weight, needed in MOVES if needed <= draft.features]
    functions, weights = zip(*moves, strict=True)
    for function in draft.random.choices(functions, weights, k=draft.random.randint(8, 50)):
        function(draft)
    return draft.steps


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
    draft.add("publish", name, process, stream, **options)
    draft.publishers[name] = process, stream
    return name


@move(6)
def subscribe(draft, process=None, stream=None, **overrides):
    name, process = draft.name("s"), process or draft.reader()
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
        **overrides,
    }
    draft.add("subscribe", name, process, stream, **options)
    draft.subscribers[name] = process, stream
    if options["paused"]:
        draft.later("resume", name)
    if options["holding"]:
        _release_later(draft, name)
    if options["stall"]:
        subscribe(draft, stream=stream, stall=False, depth=1)
        send(draft)
        draft.add("continue_daemon")
    return name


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
    _release_later(draft, name)


def _release_later(draft, name):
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
        publisher = draft.publisher_of(target) or publish(draft, None, target, draft.chance(0.7))
        process = draft.publishers[publisher][0]
        idle = [name for name, place in draft.subscribers.items() if place == (process, source)]
        name = (draft.chance(0.3) and draft.pick(idle)) or subscribe(
            draft, process, source, background=False, holding=False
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
def kill(draft, process=None):
    if process := process or draft.pick(draft.processes):
        draft.add("kill", process)
        draft.processes = [each for each in draft.processes if each != process]
        for endpoints in draft.publishers, draft.subscribers:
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
