"""Runs one history."""

from . import steps
from .fault import Fault
from .model import Setup
from .world import World

# Fair seconds that anything due may take. What goes well takes milliseconds.
PATIENCE = 5.0


def run(history, programs, patience=PATIENCE):
    """The first Fault, or None."""
    setup = next((Setup(**step.options) for step in history if step.verb == "setup"), Setup())
    world = World(programs, setup, patience)
    steps_run = 0
    try:
        world.await_daemon()
        for step in history:
            steps_run += 1
            if step.verb != "setup":
                steps.STEPS[step.verb](world, *step.names, **step.options)
        steps.end(world)
    except Fault as fault:
        fault.steps_run = steps_run
        return fault.with_traceback(None)
    finally:
        world.close()
    return None
