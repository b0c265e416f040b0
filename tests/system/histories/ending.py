"""How every history ends."""

from . import checks, groups, oracle, reuse, services, steps
from .model import RELEASE_FENCES


def end(world):
    """What follows every history: a check as things stand, one with all well, and the clean-up."""
    model = world.model
    steps.check(world)
    steps.continue_daemon(world)
    for name in model.processes:
        steps.continue_(world, name)
    checks.joins_end(world)
    for name in model.receivers:
        steps.release(world, name)
        steps.resume(world, name)
    for fence in RELEASE_FENCES:
        world.signal_fence(fence)
    for name, buffers in model.buffers.items():
        for process in list(buffers.holders):
            steps.free(world, name, process.name)
    for name in model.processes:
        reuse.dismiss(world, name)
    _serve_waiting_calls(world)
    steps.check(world)
    checks.drops_are_counted(world)
    groups.losses_are_counted(world)
    for subscriber in list(model.subscribers.values()):
        if _is_left_out(world, subscriber):
            checks.frames_flow(world, also=[subscriber])
    checks.everything_is_given_back(world)


def _serve_waiting_calls(world):
    """Calls that have had no worker get one, so that each must end."""
    model = world.model
    for each in model.callers.values():
        # Each poisonous request takes two.
        for attempt in range(8):
            services.calls_end(world, model.callers.values())
            waits = each.open and (each.under_way or each.done < each.ordered)
            if waits and all(server.gone for server in model.servers_of(each.stream)):
                name = f"{each.name}-worker{attempt}"
                steps.serve(world, name, name, each.stream)


def _is_left_out(world, subscriber):
    """Whether a refused subscriber can be served now, which is so if a newcomer just like it is.

    The room that the first newcomer gives back may go to someone else, so there are two.
    """
    model = world.model
    publishers = model.open_publishers_of(subscriber.stream)
    if not subscriber.open or subscriber.group or len(publishers) != 1:
        return False
    if not oracle.is_refused(model, subscriber, publisher := publishers[0]):
        return False
    if subscriber.targets or model.state_lost or not oracle.consumes(model, subscriber):
        return False
    if not oracle.can_send(model, publisher):
        return False
    options = {k: v for k, v in subscriber.options.items() if k not in ("paused", "holding")}
    for attempt in range(2):
        name = f"{subscriber.name}-twin{attempt}"
        steps.subscribe(world, name, subscriber.process.name, subscriber.stream, **options)
        checks.frames_flow(world)
        served = model.subscribers[name].got[publisher.name]
        steps.leave(world, name)
        if not served:
            return False
        world.linger(5 * steps.MOMENT)
    return True
