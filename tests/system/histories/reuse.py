"""Steps and moves that have shared buffers reused, while witnesses watch the old ones."""

from . import checks, oracle, sandbox
from .draft import move
from .fault import Fault
from .steps import running, step
from .worker.relay import CHEAT, WAYS

STRANGER = "stranger"
# What a process may have open for this: a few for each witness, and what its caches keep.
FILES = 24


def _call(world, process, *call):
    result, refusal = world.call(process, "tell", "relay", *call, extra=20)
    checks.refusal_is_justified(world, refusal)
    return result


def _leave(world, process, way):
    world.call(process, "tell", "relay", "leave", way)


def _stranger(world):
    """A process of another user, if the test has a second one."""
    if STRANGER not in world.model.processes and sandbox.has_second_user():
        world.start(STRANGER, world.model.setup.files, second_user=True)
    return world.model.processes.get(STRANGER)


@step
def relay(world, maker, reader, count=1, *, made="clean", read="clean", by="token"):
    """Hands `count` buffers from one process to another, which may be the `stranger`.

    The first is left in the ways `made` and `read`, and the others cleanly. `by` is "token", "id",
    "keep" (the maker lets go before the reader opens it) or "nobody" (it is not shared).
    """
    model = world.model
    if not model.daemon_serves or maker == reader:
        return
    if reader == STRANGER:
        read, by = CHEAT, by.replace("id", "token")
    maker = running(world, maker)
    reader = _stranger(world) if reader == STRANGER else running(world, reader)
    if not maker or not reader:
        return
    if min(oracle.room_for_buffers(model, each) for each in (maker, reader)) < FILES:
        return
    if by == "keep" and not oracle.resources_are_ample(model):
        # If the reader were refused, the token would keep its buffer past the history's end.
        by = "token"
    for _ in range(count):
        _hand_over(world, maker, reader, made, read, by)
        made = read = "clean"


def _hand_over(world, maker, reader, made, read, by):
    model = world.model
    key = f"relay{world.actions}"
    if not (result := _call(world, maker, "make", key, {"token": 0, "keep": 600}.get(by))):
        return
    id_, token = result
    number, _, reuses = id_.partition(".")
    earlier = model.relayed.setdefault(number, {})
    if id_ in earlier:
        raise Fault("a buffer is reused under an old id", id_)
    dead_token = next(filter(None, reversed(earlier.values())), None)
    earlier[id_] = token
    model.tally["buffers handed over"] += by != "nobody"
    model.tally["reuses of shared buffers"] += bool(reuses and dead_token)
    early = by == "keep"
    if early:
        _leave(world, maker, made)
    if by != "nobody" and _call(world, reader, "take", key, id_, token, dead_token):
        _leave(world, reader, read)
    if not early:
        _leave(world, maker, made)
    model.tally["witnesses"] += (made != "clean") + (read != "clean" and by != "nobody")


@step
def dismiss(world, process):
    """Has its witnesses look once more, and let go."""
    if (process := world.model.processes.get(process)) and process.runs:
        world.call(process, "tell", "relay", "check", 0)


@move(12, "reuse")
def hand_over(draft):
    def way():
        return draft.chance(0.4) and draft.pick(WAYS[1:])

    # Mostly the same maker, since only its own allocations can reuse a buffer.
    maker = draft.processes[0] if draft.chance(0.7) and draft.processes else draft.process()
    reader = STRANGER if draft.chance(0.15) else draft.process()
    by = draft.pick((None, None, "keep", "keep", "id", "nobody"))
    draft.add("relay", maker, reader, count=draft.pick((2, 3, 6)), made=way(), read=way(), by=by)


@move(2, "reuse")
def dismiss_witnesses(draft):
    draft.add("dismiss", draft.pick(draft.processes))
