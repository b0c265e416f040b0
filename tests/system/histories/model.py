"""What has happened so far in a history. Times are time.monotonic(), which all processes share."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

NEVER = math.inf
USUAL_FILES = 1024
AMPLE_HEAP_KIB = 32 << 10
AMPLE_DAEMON_FILES = 16384
# Eventfds that every process inherits, and that the `signal` step signals, once each.
SEND_FENCES = ("f0", "f1", "f2")
RELEASE_FENCES = ("r0", "r1")


@dataclass
class Setup:
    heap_kib: int = AMPLE_HEAP_KIB
    quota: int = 0
    # The limit of every client that sends descriptors. The kernel holds the sum of a user's unread
    # ones against the sender's own limit, so nothing could protect a sender with a lower one.
    files: int = USUAL_FILES
    daemon_files: int = AMPLE_DAEMON_FILES


@dataclass(eq=False)
class Process:
    name: str
    files: int
    pid: int = 0
    makes_fences: bool = False
    stopped: bool = False
    resumed_at: float = -NEVER
    killed_at: float = NEVER

    @property
    def alive(self):
        return self.killed_at == NEVER

    @property
    def runs(self):
        return self.alive and not self.stopped


@dataclass(eq=False)
class Endpoint:
    name: str
    process: Process
    stream: str
    options: dict
    asked_at: float
    opened_at: float = NEVER
    # When it left, was killed or was refused.
    gone_at: float = NEVER
    # Its fd is readable, and its try_ calls give nothing.
    spinning: bool = False

    @property
    def gone(self):
        return self.gone_at != NEVER

    @property
    def open(self):
        return self.opened_at != NEVER and not self.gone

    @property
    def joining(self):
        return self.opened_at == NEVER and not self.gone

    def __str__(self):
        return f"{self.name} (of {self.stream}, in {self.process.name})"


class Sent(NamedTuple):
    # When the call to acquire began, and the call to send or forward.
    acquiring_at: float
    sending_at: float


@dataclass(eq=False)
class Publisher(Endpoint):
    sent: dict[int, Sent] = field(default_factory=dict)
    # Frames of its own that it was told to send, and that it has sent.
    ordered: int = 0
    done: int = 0
    # It was told to acquire one frame more than to send.
    parked: bool = False
    finished: bool = False
    # The counts for which threads are in wait_for_subscribers().
    awaited: list[int] = field(default_factory=list)
    last_timeout: str = ""

    @property
    def driver_pool(self):
        return self.options.get("pool", 0)

    @property
    def has_pool(self):
        return not self.options.get("forward_only")

    @property
    def idle(self):
        return self.done == self.ordered and not self.parked


@dataclass(eq=False)
class Subscriber(Endpoint):
    # Sequence numbers, by the name of their publisher.
    got: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    paused: bool = False
    # It was told to release nothing.
    holding: bool = False
    # When it was told that a publisher cannot serve it.
    refusals: list[float] = field(default_factory=list)
    # Whom it was told to forward to, the present one last, and how that has gone.
    targets: list[Publisher] = field(default_factory=list)
    forwarded_to: set[str] = field(default_factory=set)
    refused_by: set[str] = field(default_factory=set)
    release_fences: set[str] = field(default_factory=set)
    # A try_ call has raised HoldLimit, and no frame has come since.
    at_hold_limit: bool = False

    @property
    def lossless(self):
        return self.options.get("policy") == "lossless"

    @property
    def depth(self):
        return self.options.get("depth", 4)

    @property
    def hold(self):
        return self.options.get("hold", 2)

    @property
    def has_needs(self):
        return "align" in self.options or "heap" in self.options


class FencedRelease(NamedTuple):
    subscriber: Subscriber
    buffer: str
    fence: str
    at: float


@dataclass(eq=False)
class Buffers:
    """A batch of plain buffers, listed by the daemon under one name."""

    tokens: list[str]
    # How many of them each process holds.
    holders: dict[Process, int]


@dataclass
class Model:
    setup: Setup
    processes: dict[str, Process] = field(default_factory=dict)
    publishers: dict[str, Publisher] = field(default_factory=dict)
    subscribers: dict[str, Subscriber] = field(default_factory=dict)
    buffers: dict[str, Buffers] = field(default_factory=dict)
    # When each fence that has been used was signalled.
    fences: dict[str, float] = field(default_factory=dict)
    frames_have_fences: bool = False
    fenced_releases: list[FencedRelease] = field(default_factory=list)
    # When each buffer of a pool was acquired, by its id.
    acquisitions: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    daemon_stopped: bool = False
    heap_stalled: bool = False
    state_lost: bool = False
    # When the daemon was last out of service, and how often it has been killed.
    recovered_at: float = -NEVER
    crashes: int = 0
    # Plain buffers have taken much of the heap, or of a process's descriptors.
    hoarded: bool = False

    @property
    def daemon_serves(self):
        return not (self.daemon_stopped or self.heap_stalled or self.state_lost)

    def outage_since(self, moment):
        return not self.daemon_serves or self.recovered_at >= moment

    def sends_fds(self, process):
        return process.files >= self.setup.files

    def pending(self, fences):
        return any(self.fences.get(fence) == NEVER for fence in fences)

    def endpoints(self):
        return [*self.publishers.values(), *self.subscribers.values()]

    def endpoint(self, name):
        return self.publishers.get(name) or self.subscribers.get(name)

    def publishers_of(self, stream):
        """Past ones too, as for the other lists."""
        return [each for each in self.publishers.values() if each.stream == stream]

    def subscribers_of(self, stream):
        return [each for each in self.subscribers.values() if each.stream == stream]

    def publisher_of(self, stream):
        return next((each for each in self.publishers_of(stream) if each.open), None)

    def stages_into(self, stream):
        return [
            each
            for each in self.subscribers.values()
            if any(target.stream == stream for target in each.targets)
        ]

    def upstream(self, stream):
        """This stream, and all whose frames can reach it."""
        return _reach(stream, lambda name: (stage.stream for stage in self.stages_into(name)))

    def downstream(self, stream):
        """This stream, and all that its frames can reach."""
        return _reach(
            stream,
            lambda name: (to.stream for each in self.subscribers_of(name) for to in each.targets),
        )


def _reach(start, neighbours):
    found = [start]
    for name in found:
        found.extend(set(neighbours(name)) - set(found))
    return found
