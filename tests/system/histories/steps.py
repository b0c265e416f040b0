"""The steps of a history. One that makes no sense just then does nothing, so that any part of a
history is a history too."""

import signal
import time

from . import checks, oracle
from .model import RELEASE_FENCES, SEND_FENCES, Buffers, Publisher, Subscriber

STEPS = {}
# How long to wait for what may rightly not happen.
MOMENT = 0.02


def step(function):
    STEPS[function.__name__.rstrip("_")] = function
    return function


def _process(world, name):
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
        _defer_fences(world, process, False)
        process.stopped = True
        world.stop(process.pid)


@step
def continue_(world, name):
    if (process := world.model.processes.get(name)) and process.alive and process.stopped:
        world.send_signal(process.pid, signal.SIGCONT)
        process.stopped, process.resumed_at = False, time.monotonic()
        _defer_fences(world, process, True)


@step
def kill(world, name):
    if (process := world.model.processes.get(name)) and process.alive:
        _defer_fences(world, process, False)
        world.kill(process)


def _defer_fences(world, process, defers):
    if process.runs and process.makes_fences:
        world.call(process, "defer_fences", defers)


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
    if model.state_lost or name in endpoints or not (process := _process(world, process)):
        return
    if not model.sends_fds(process) and (kind is Publisher or "fence" in options):
        return
    if not world.has_slow_heap:
        options.pop("heap", None)
    process.makes_fences |= "fence" in options
    background, stall = options.pop("background", 0), options.pop("stall", 0)
    endpoint = endpoints[name] = kind(name, process, stream, options, time.monotonic())
    if kind is Subscriber:
        endpoint.paused, endpoint.holding = "paused" in options, "holding" in options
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
    if all(each.gone for each in world.model.publishers_of(stream)):
        _join(world, Publisher, world.model.publishers, name, process, stream, options)


@step
def subscribe(world, name, process, stream, **options):
    """Options: those of worker.subscriber.Subscriber, `background` and `stall`."""
    _join(world, Subscriber, world.model.subscribers, name, process, stream, options)


@step
def leave(world, name, finish=0):
    """A subscriber that holds frames keeps them until `release`."""
    model = world.model
    if endpoint := _usable(model.publishers, name) or _usable(model.subscribers, name):
        endpoint.gone_at = time.monotonic()
        if finish and name in model.publishers:
            endpoint.finished = True
            world.call(endpoint.process, "tell", name, "finish")
        else:
            world.call(endpoint.process, "tell", name, "close")


# Publishers


@step
def send(world, name, count=1, fence=None, pace_ms=0, background=0):
    """`fence` is one of SEND_FENCES, or "prompt" for new ones that signal just after each send."""
    publisher = _usable(world.model.publishers, name)
    if not publisher or not publisher.has_pool:
        return
    world.use_fence(fence)
    publisher.process.makes_fences |= fence == "prompt"
    world.model.frames_have_fences |= fence is not None
    checks.order_frames(world, publisher, count, fence, pace_ms)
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
    if publisher and publisher.has_pool and not publisher.parked:
        publisher.parked = True
        world.call(publisher.process, "tell", name, "acquire_ahead")


@step
def await_subscriber(world, name):
    """Another thread waits for one subscriber more than there are."""
    if publisher := _usable(world.model.publishers, name):
        count = 1 + sum(each.open for each in world.model.subscribers_of(publisher.stream))
        publisher.awaited.append(count)
        world.call(publisher.process, "tell", name, "await_subscribers", count)


# Subscribers


@step
def pause(world, name):
    """It makes no more calls, once the one that it is in has ended."""
    if subscriber := _usable(world.model.subscribers, name):
        subscriber.paused = True
        world.call(subscriber.process, "tell", name, "pause")


@step
def resume(world, name):
    if (subscriber := _usable(world.model.subscribers, name)) and subscriber.paused:
        subscriber.paused = False
        world.call(subscriber.process, "tell", name, "resume")


@step
def hold(world, name):
    """It goes on receiving, and releases nothing."""
    if subscriber := _usable(world.model.subscribers, name):
        subscriber.holding = True
        world.call(subscriber.process, "tell", name, "start_holding")


@step
def release(world, name, fence=None):
    """Ends `hold`, from another thread. `fence` is one of RELEASE_FENCES."""
    subscriber = world.model.subscribers.get(name)
    if not subscriber or not subscriber.holding or not subscriber.process.runs:
        return
    if subscriber.opened_at > time.monotonic():
        return
    if not world.model.sends_fds(subscriber.process):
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
    if stage.process is publisher.process and stage.stream != publisher.stream:
        stage.targets.append(publisher)
        world.call(stage.process, "tell", name, "forward_to", target)


@step
def signal_(world, fence):
    world.signal_fence(fence)


# Plain buffers


def _allocator(world, name, count):
    """That process, if it can have `count` more buffers now."""
    process = _process(world, name) if world.model.daemon_serves else None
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


def end(world):
    """What follows every history: a check as things stand, one with all well, and the clean-up."""
    model = world.model
    check(world)
    continue_daemon(world)
    for name in model.processes:
        continue_(world, name)
    checks.joins_end(world)
    for name in model.subscribers:
        release(world, name)
        resume(world, name)
    for fence in RELEASE_FENCES:
        world.signal_fence(fence)
    for name, buffers in model.buffers.items():
        for process in list(buffers.holders):
            free(world, name, process.name)
    check(world)
    checks.drops_are_counted(world)
    for subscriber in list(model.subscribers.values()):
        if _is_left_out(world, subscriber):
            checks.frames_flow(world, also=[subscriber])
    checks.everything_is_given_back(world)


def _is_left_out(world, subscriber):
    """Whether a refused subscriber can be served now, which is so if a newcomer just like it is.

    The room that the first newcomer gives back may go to someone else, so there are two.
    """
    model = world.model
    publisher = model.publisher_of(subscriber.stream)
    if not (subscriber.open and publisher and oracle.is_refused(subscriber, publisher)):
        return False
    if subscriber.targets or model.state_lost or not oracle.consumes(model, subscriber):
        return False
    if not oracle.can_send(model, publisher):
        return False
    options = {k: v for k, v in subscriber.options.items() if k not in ("paused", "holding")}
    for attempt in range(2):
        name = f"{subscriber.name}-twin{attempt}"
        subscribe(world, name, subscriber.process.name, subscriber.stream, **options)
        checks.frames_flow(world)
        served = model.subscribers[name].got[publisher.name]
        leave(world, name)
        if not served:
            return False
        world.linger(5 * MOMENT)
    return True
