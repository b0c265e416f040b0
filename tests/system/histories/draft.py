"""A history while it is being made, and the features that it may have."""

import random
from collections import Counter

from .history import Step
from .worker.contents import VARYING
from .worker.waiting import WAYS, WAYS_FOR_BATCHES, WAYS_FOR_THREADS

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
    "lending": 0.25,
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
# Those that the first release lacks.
PIPELINE_FEATURES = {
    "sizes": 0.3,
    "origins": 0.15,
    "retain": 0.2,
    "shared": 0.2,
    "patterns": 0.2,
    "groups": 0.3,
    "batches": 0.25,
    "services": 0.25,
    # For services only.
    "timeouts": 0.5,
    "failures": 0.4,
    "poison": 0.3,
    # The release would fail it: its cache overwrites what a forked child sees.
    "reuse": 0.2,
}
FEATURES |= PIPELINE_FEATURES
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
        self.callers, self.servers = {}, {}
        # By stream: whether it is shared, and its layout.
        self._shared, self.layouts = {}, {}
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
            self.steps.append(make_step(verb, *names, **options))

    def later(self, verb, *names, **options):
        if None not in names:
            self.undos.append(make_step(verb, *names, **options))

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

    def is_shared(self, stream):
        return self._shared.setdefault(stream, self.sometimes("shared", 0.7))

    def layout(self):
        return self.sometimes("sizes", 0.8) and self.pick(VARYING)

    def batch_options(self):
        if not self.sometimes("batches", 0.5):
            return {}
        return {
            "way": self.pick(WAYS_FOR_BATCHES),
            "batch": self.pick((2, 3, 8)),
            "linger_ms": self.pick((None, 1, 5)),
            "hold": self.pick((None, 4, 8)),
        }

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


def make_step(verb, *names, **options):
    return Step(verb, names, {k: 1 if v is True else v for k, v in options.items() if v})
