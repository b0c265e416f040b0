"""Runs one history."""

from . import ending, steps
from .fault import Fault
from .model import Setup
from .world import World, log

# Fair seconds that anything due may take. What goes well takes milliseconds.
PATIENCE = 5.0


def run(history, programs, patience=PATIENCE, tally=None):
    """The first Fault, or None. What happened is added to `tally`."""
    setup = next((Setup(**step.options) for step in history if step.verb == "setup"), Setup())
    world = World(programs, setup, patience, any("heap" in step.options for step in history))
    effective = []
    try:
        world.await_daemon()
        for step in history:
            log.debug("step: %s", step)
            effective.append(step)
            actions = world.actions
            if step.verb != "setup":
                steps.STEPS[step.verb](world, *step.names, **step.options)
            if step.names and world.actions == actions:
                effective.pop()
        ending.end(world)
    except Fault as fault:
        world.trace_daemon()
        fault.history = effective
        return fault.with_traceback(None)
    finally:
        world.close()
        if tally is not None:
            tally.update(world.model.tally)
    return None
