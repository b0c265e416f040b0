"""What has happened so far in a history. Times are time.monotonic(), which all processes share."""

import functools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

NEVER = math.inf
USUAL_FILES = 1024
AMPLE_HEAP_KIB = 32 << 10
AMPLE_DAEMON_FILES = 16384
# Eventfds that every process inherits, and that the `signal` step signals, once each.
SEND_FENCES = ("f0", "f1", "f2")
RELEASE_FENCES = ("r0", "r1")


@functools.cache
def is_pattern(name):
    return bool(set(name) & set("*?["))


@functools.cache
def overlap(one, other):
    """Whether two names may stand for the same stream. Any two patterns may."""
    if is_pattern(one) and is_pattern(other):
        return True
    return fnmatchcase(one, other) or fnmatchcase(other, one)


@dataclass
class Setup:
    heap_kib: int = AMPLE_HEAP_KIB
    quota: int = 0
    # The limit of every client that sends descriptors. The kernel holds the sum of a user's unread
    # ones against the sender's own limit, so nothing could protect a sender with a lower one.
    files: int = USUAL_FILES
    daemon_files: int = AMPLE_DAEMON_FILES
    # Few endpoints are open at any time, however many there have been, so none may be refused.
    roomy: int = 0


@dataclass(eq=False)
class Process:
    name: str
    files: int
    pid: int = 0
    makes_fences: bool = False
    stopped: bool = False
    stopped_at: float = -NEVER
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

    @property
    def died(self):
        """Its process was killed before it left."""
        return self.gone and self.gone_at >= self.process.killed_at

    @property
    def layout(self):
        return self.options.get("layout", "plain")

    def __str__(self):
        return f"{self.name} (of {self.stream}, in {self.process.name})"


class Sent(NamedTuple):
    # When the call to acquire began, and when the call to send or forward began and ended.
    acquiring_at: float
    sending_at: float
    sent_at: float = NEVER


@dataclass(eq=False)
class Sighting:
    """A member of a group, or a worker of a service, has received a frame."""

    member: "Receiver"
    redelivered: bool
    at: float
    # When it began to release, forward or answer it; and whether that is known to be complete.
    letting_go_at: float = NEVER
    let_go: bool = False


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
    epoch: int | None = None
    # It has finished, and stays for late subscribers.
    lingers: bool = False
    # It is in finish(timeout=), and when that returned. It counts as gone from the start of that.
    draining: bool = False
    drained_at: float = NEVER

    @property
    def shared(self):
        return "shared" in self.options

    @property
    def hold(self):
        return self.options.get("hold", 2)

    @property
    def retain(self):
        return self.options.get("retain", 0)

    @property
    def stays(self):
        """Whether it may still have its place in the stream."""
        return not self.gone or (self.process.alive and (self.lingers or self.draining))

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
class Receiver(Endpoint):
    paused: bool = False
    # It was told to release nothing.
    holding: bool = False
    # It has never been told to make a call.
    untouched: bool = False
    # A try_ call has raised HoldLimit, and no frame has come since.
    at_hold_limit: bool = False
    # For a member or a worker: by (publisher, sequence), or by the name of the call.
    sightings: dict[object, Sighting] = field(default_factory=dict)

    @property
    def hold(self):
        return self.options.get("hold", 2)

    @property
    def holds_nothing(self):
        """Of one that has gone: it has let go of its frames, or is about to."""
        return not (self.process.alive and (self.holding or self.process.stopped))


@dataclass(eq=False)
class Server(Receiver):
    """A worker of the service that `stream` names."""

    # It has taken a poisonous request, and is to be killed.
    poisoned: bool = False


@dataclass(eq=False)
class Call:
    name: str
    fate: str
    has_timeout: bool
    lends_frame: bool
    began_at: float
    ended_at: float = NEVER
    # "reply" and the worker's name, or an error's code and message.
    outcome: str = ""
    detail: str = ""


@dataclass(eq=False)
class Caller(Endpoint):
    calls: dict[str, Call] = field(default_factory=dict)
    # Calls with its own buffers: how many it was told to make, and how many have ended.
    ordered: int = 0
    done: int = 0
    # Whether it has only made calls one by one, with one buffer, and with a timeout.
    one_buffer: bool = True
    all_timed: bool = True
    answered_by: set[str] = field(default_factory=set)

    @property
    def in_flight(self):
        return self.options.get("in_flight", 4)

    @property
    def under_way(self):
        return [each for each in self.calls.values() if not each.outcome]


@dataclass(eq=False)
class Subscriber(Receiver):
    # Sequence numbers, and when the first came, by the name of their publisher.
    got: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    first_got_at: dict[str, float] = field(default_factory=dict)
    # When it was first told that the stream has ended.
    ended_at: float = NEVER
    # Those to whom it was told to lend its frames.
    callers: list[Caller] = field(default_factory=list)
    # When it was told that a publisher cannot serve it.
    refusals: list[float] = field(default_factory=list)
    # Whom it was told to forward to, the present one last, and how that has gone.
    targets: list[Publisher] = field(default_factory=list)
    forwarded_to: set[str] = field(default_factory=set)
    refused_by: set[str] = field(default_factory=set)
    release_fences: set[str] = field(default_factory=set)

    @property
    def group(self):
        return self.options.get("group")

    @property
    def lossless(self):
        return self.options.get("policy") == "lossless"

    @property
    def depth(self):
        return self.options.get("depth", 4)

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
    callers: dict[str, Caller] = field(default_factory=dict)
    servers: dict[str, Server] = field(default_factory=dict)
    # What the summary counts.
    tally: Counter = field(default_factory=Counter)
    buffers: dict[str, Buffers] = field(default_factory=dict)
    # By buffer number: each id that the memory has had in a relay, with its token.
    relayed: dict[str, dict[str, str | None]] = field(default_factory=dict)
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
        return [*self.publishers.values(), *self.callers.values(), *self.receivers.values()]

    @property
    def receivers(self):
        return self.subscribers | self.servers

    def endpoint(self, name):
        return self.publishers.get(name) or self.callers.get(name) or self.receivers.get(name)

    def publishers_of(self, stream):
        """Past ones too, as for the other lists. `stream` may be a pattern, in all of them."""
        return [each for each in self.publishers.values() if overlap(each.stream, stream)]

    def subscribers_of(self, stream):
        return [each for each in self.subscribers.values() if overlap(each.stream, stream)]

    def open_publishers_of(self, stream):
        return [each for each in self.publishers_of(stream) if each.open]

    def parties_of(self, stream):
        """Its subscribers, in lists that count as one subscriber each: a group, or one alone."""
        parties = defaultdict(list)
        for each in self.subscribers_of(stream):
            parties[each.group or each].append(each)
        return list(parties.values())

    def party_of(self, subscriber, publisher):
        if not subscriber.group:
            return [subscriber]
        return [
            each for each in self.subscribers_of(publisher.stream) if each.group == subscriber.group
        ]

    def servers_of(self, service):
        return [each for each in self.servers.values() if each.stream == service]

    def callers_of(self, service):
        return [each for each in self.callers.values() if each.stream == service]

    def stages_into(self, stream):
        return [
            each
            for each in self.subscribers.values()
            if any(overlap(target.stream, stream) for target in each.targets)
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
