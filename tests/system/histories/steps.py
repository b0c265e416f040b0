"""The steps of a history. One that makes no sense just then does nothing, so that any part of a
history is a history too."""

import signal
import time

from . import checks, oracle, services, tally
from .model import (
    SEND_FENCES,
    Buffers,
    Caller,
    Publisher,
    Receiver,
    Server,
    Subscriber,
    overlap,
)

STEPS = {}
# How long to wait for what may rightly not happen.
MOMENT = 0.02


def step(function):
    STEPS[function.__name__.rstrip("_")] = function
    return function


def running(world, name):
    """That process, if it can take a command. The first mention starts it."""
    start(world, name)
    process = world.model.processes.get(name)
    return process if process and process.runs else None


def _usable(endpoints, name):
    endpoint = endpoints.get(name)
    return endpoint if endpoint and endpoint.open and endpoint.process.runs else None


# Processes


@step
def start(world, name, files=None):
    """With fewer `files` than the setup's, it sends no descriptors: it only subscribes."""
    if name not in world.model.processes and world.model.daemon_serves:
        world.start(name, files or world.model.setup.files)


@step
def stop(world, name):
    if (process := world.model.processes.get(name)) and process.runs:
        world.defer_fences(process, False)
        process.stopped = True
        world.stop(process.pid)
        process.stopped_at = time.monotonic()


@step
def continue_(world, name):
    if (process := world.model.processes.get(name)) and process.alive and process.stopped:
        world.send_signal(process.pid, signal.SIGCONT)
        process.stopped, process.resumed_at = False, time.monotonic()
        world.defer_fences(process, True)


@step
def kill(world, name, busy=0):
    """With `busy`, it first waits a moment for the process to have a call or a frame in hand."""
    if (process := world.model.processes.get(name)) and process.alive:
        if busy:
            world.linger(10 * MOMENT, until=lambda: tally.is_busy(world.model, process))
        world.kill(process)


# The daemon


@step
def stop_daemon(world):
    if not world.model.state_lost:
        world.model.daemon_stopped = True
        world.stop(world.daemon.pid)


@step
def continue_daemon(world):
    """Also ends the slow heap's stall."""
    model = world.model
    if not model.daemon_serves and not model.state_lost:
        world.send_signal(world.daemon.pid, signal.SIGCONT)
        world.daemon.resume_heap()
        model.daemon_stopped = model.heap_stalled = False
        model.recovered_at = time.monotonic()


@step
def kill_daemon(world):
    """Its parent starts the next, which knows everything."""
    model = world.model
    if not model.state_lost:
        checks.daemon_is_the_same(world)
        model.daemon_stopped = True
        model.crashes += 1
        tally.count_daemon_kill(model)
        world.send_signal(world.daemon.pid, signal.SIGKILL)
        world.await_daemon()
        continue_daemon(world)


@step
def lose_state(world):
    """Kills the daemon and its parent for good. Linked streams must flow on."""
    world.model.state_lost = True
    world.daemon.kill_with_parent()


# Joining and leaving


def _join(world, kind, endpoints, name, process, stream, options):
    model = world.model
    if model.state_lost or name in endpoints or not (process := running(world, process)):
        return
    if not model.sends_fds(process) and (kind is not Subscriber or "fence" in options):
        return
    if not world.has_slow_heap:
        options.pop("heap", None)
    process.makes_fences |= "fence" in options
    background, stall = options.pop("background", 0), options.pop("stall", 0)
    endpoint = endpoints[name] = kind(name, process, stream, options, time.monotonic())
    if isinstance(endpoint, Receiver):
        endpoint.paused = endpoint.untouched = "paused" in options
        endpoint.holding = "holding" in options
    command = (process, "join", kind.__name__, name, stream, options)
    if stall and world.has_slow_heap:
        model.heap_stalled = True
        with world.daemon.stalling_allocations():
            world.call(*command)
            world.linger(MOMENT, until=lambda: not endpoint.joining)
        return
    world.call(*command)
    if not model.daemon_serves:
        world.linger(MOMENT, until=lambda: not endpoint.joining)
    elif not background:
        checks.joins_end(world)


@step
def publish(world, name, process, stream, **options):
    """Options: those of worker.publisher.Publisher, `background` (do not wait for the join) and
    `stall` (the slow heap takes until continue_daemon over it)."""
    others = world.model.publishers_of(stream)
    if "shared" in options and others:
        options["layout"] = others[-1].layout
    if all("shared" in options and each.shared for each in others if each.stays):
        _join(world, Publisher, world.model.publishers, name, process, stream, options)


@step
def subscribe(world, name, process, stream, **options):
    """`stream` may be a pattern. Options: those of worker.subscriber.Subscriber and its base,
    `background` and `stall`. A group keeps the policy of its first member."""
    for each in world.model.subscribers.values():
        if each.group and each.group == options.get("group"):
            options["policy"] = each.options.get("policy", "latest")
    _join(world, Subscriber, world.model.subscribers, name, process, stream, options)


@step
def leave(world, name, finish=0):
    """A subscriber that holds frames keeps them until `release`. A publisher that retains frames
    and has finished stays until it leaves again."""
    model = world.model
    publisher = model.publishers.get(name)
    if publisher and publisher.lingers and not publisher.draining and publisher.process.runs:
        publisher.lingers = False
        world.call(publisher.process, "tell", name, "close")
    elif endpoint := _usable(model.publishers | model.callers | model.receivers, name):
        endpoint.gone_at = time.monotonic()
        if finish and publisher:
            publisher.finished, publisher.lingers = True, bool(publisher.retain)
            world.call(endpoint.process, "tell", name, "finish")
        else:
            world.call(endpoint.process, "tell", name, "close")


# Publishers


@step
def drain(world, name):
    """Another thread calls finish(timeout=) until it succeeds."""
    model = world.model
    publisher = _usable(model.publishers, name)
    if publisher and publisher.idle:
        publisher.gone_at = time.monotonic()
        publisher.finished = publisher.draining = True
        publisher.lingers = bool(publisher.retain)
        world.call(publisher.process, "tell", name, "drain")
        world.linger(MOMENT, until=lambda: not publisher.draining)


@step
def send(world, name, count=1, fence=None, pace_ms=0, background=0, cause=None):
    """`fence` is one of SEND_FENCES, or "prompt" for new ones that signal just after each send.

    `cause` is a subscriber of the same process that holds frames, or "made_up" for any origin.
    """
    publisher = _usable(world.model.publishers, name)
    if not publisher or not publisher.has_pool:
        return
    source = _usable(world.model.subscribers, cause)
    if cause != "made_up" and not (source and source.process is publisher.process):
        cause = None
    world.use_fence(fence)
    publisher.process.makes_fences |= fence == "prompt"
    world.model.frames_have_fences |= fence is not None
    checks.order_frames(world, publisher, count, fence, pace_ms, cause)
    if background:
        return
    if oracle.can_send(world.model, publisher):
        checks.frames_are_sent(world, [publisher])
    else:
        world.linger(MOMENT, until=lambda: publisher.idle)


@step
def acquire(world, name):
    """Acquires the frame that the next `send` begins with."""
    publisher = _usable(world.model.publishers, name)
    if publisher and publisher.has_pool and not (publisher.parked or "copies" in publisher.options):
        publisher.parked = True
        world.call(publisher.process, "tell", name, "acquire_ahead")


@step
def await_subscriber(world, name):
    """Another thread waits for one subscriber more than there are."""
    if publisher := _usable(world.model.publishers, name):
        parties = world.model.parties_of(publisher.stream)
        count = 1 + sum(any(each.open for each in party) for party in parties)
        publisher.awaited.append(count)
        world.call(publisher.process, "tell", name, "await_subscribers", count)


# Subscribers, and a service's workers


@step
def pause(world, name):
    """It makes no more calls, once the one that it is in has ended."""
    if subscriber := _usable(world.model.receivers, name):
        subscriber.paused = True
        world.call(subscriber.process, "tell", name, "pause")


@step
def resume(world, name):
    if (subscriber := _usable(world.model.receivers, name)) and subscriber.paused:
        subscriber.paused = subscriber.untouched = False
        world.call(subscriber.process, "tell", name, "resume")


@step
def hold(world, name):
    """It goes on receiving, and releases nothing."""
    if subscriber := _usable(world.model.receivers, name):
        subscriber.holding = True
        world.call(subscriber.process, "tell", name, "start_holding")


@step
def release(world, name, fence=None):
    """Ends `hold`, from another thread. `fence` is one of RELEASE_FENCES."""
    subscriber = world.model.receivers.get(name)
    if not subscriber or not subscriber.holding or not subscriber.process.runs:
        return
    if subscriber.opened_at > time.monotonic():
        return
    if not world.model.sends_fds(subscriber.process) or isinstance(subscriber, Server):
        fence = None
    if fence:
        world.use_fence(fence)
        subscriber.release_fences.add(fence)
    subscriber.holding = False
    world.call(subscriber.process, "tell", name, "stop_holding", fence)


@step
def forward(world, name, target):
    """From now on the subscriber forwards its frames to that publisher of the same process."""
    stage = _usable(world.model.subscribers, name)
    publisher = _usable(world.model.publishers, target)
    if not stage or not publisher:
        return
    if stage.process is publisher.process and not overlap(stage.stream, publisher.stream):
        stage.targets.append(publisher)
        world.call(stage.process, "tell", name, "forward_to", target)


@step
def signal_(world, fence):
    world.signal_fence(fence)


# Services


@step
def serve(world, name, process, service, **options):
    """Options: those of worker.server.Server and its base. Replies keep their first layout."""
    if others := world.model.servers_of(service):
        options["layout"] = others[0].layout
    _join(world, Server, world.model.servers, name, process, service, options)


@step
def caller(world, name, process, service, **options):
    """Options: those of worker.caller.Caller."""
    _join(world, Caller, world.model.callers, name, process, service, options)


@step
def call(world, name, count=1, background=0, **options):
    """Makes calls with its own buffers.

    `fate` is what a worker does: reply, slow (a late reply), fail, drop (release it unanswered) or
    poison (be killed). `submit` is how many to make at once. `fence` is one of SEND_FENCES. Other
    options: timeout_ms, pace_ms and made_up (with an origin).
    """
    model = world.model
    if not (caller := _usable(model.callers, name)):
        return
    world.use_fence(options.get("fence"))
    model.frames_have_fences |= "fence" in options
    caller.ordered += count
    caller.all_timed &= "timeout_ms" in options
    caller.one_buffer &= "submit" not in options and "threads" not in caller.options
    world.call(caller.process, "tell", name, "order", count, options)
    if not background:
        services.calls_end(world, [caller])
        world.linger(MOMENT, until=lambda: caller.done == caller.ordered)


@step
def lend(world, name, caller, **options):
    """From now on the subscriber makes a call with each frame. Options: fate and timeout_ms."""
    subscriber, caller = (
        _usable(world.model.subscribers, name),
        _usable(world.model.callers, caller),
    )
    if subscriber and caller and subscriber.process is caller.process:
        subscriber.callers.append(caller)
        caller.one_buffer = False
        caller.all_timed &= "timeout_ms" in options
        world.call(caller.process, "tell", name, "lend_to", caller.name, options)


# Plain buffers


def _allocator(world, name, count):
    """That process, if it can have `count` more buffers now."""
    process = running(world, name) if world.model.daemon_serves else None
    return process if process and oracle.room_for_buffers(world.model, process) >= count else None


def _buffers_call(world, process, *call):
    result, refusal = world.call(process, "tell", "buffers", *call, extra=20)
    checks.refusal_is_justified(world, refusal)
    return result


@step
def allocate(world, name, process, count=1):
    """Allocates, fills and shares a batch of buffers."""
    model = world.model
    if name not in model.buffers and (process := _allocator(world, process, count)):
        model.hoarded |= count > 8
        tokens = _buffers_call(world, process, "allocate", name, count)
        model.buffers[name] = Buffers(tokens, {process: count})


@step
def fill_heap(world, name, process, spare_kib=0):
    model = world.model
    # It takes them in halving sizes.
    count = model.setup.heap_kib.bit_length()
    if name not in model.buffers and (process := _allocator(world, process, count)):
        model.hoarded = True
        _buffers_call(world, process, "fill_heap", name, model.setup.heap_kib, spare_kib)
        model.buffers[name] = Buffers([], {process: count})


@step
def open_(world, name, process):
    """Opens the first few of a batch."""
    buffers = world.model.buffers.get(name)
    if not buffers or not buffers.holders or not buffers.tokens:
        return
    process = _allocator(world, process, len(buffers.tokens))
    if not process or process in buffers.holders:
        return
    if _buffers_call(world, process, "open", name, buffers.tokens):
        buffers.holders[process] = len(buffers.tokens)


@step
def free(world, name, process):
    buffers, process = world.model.buffers.get(name), world.model.processes.get(process)
    if buffers and process in buffers.holders and process.runs:
        del buffers.holders[process]
        world.call(process, "tell", "buffers", "free", name)


@step
def churn(world, process, threads=1):
    """Allocates and releases several times the heap, while other threads open a token."""
    if oracle.memory_is_ample(world.model) and (process := _allocator(world, process, threads + 2)):
        _buffers_call(world, process, "churn", threads)


# Time and checks


@step
def sleep(world, ms=1):
    world.linger(ms / 1000)


@step
def check(world):
    """Checks all that is due, with whoever is stopped, paused or holding left as they are."""
    for fence in SEND_FENCES:
        world.signal_fence(fence)
    checks.all_that_is_due(world)
