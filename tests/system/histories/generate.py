"""Makes the history of a seed. It depends on nothing else, so it is the same for every build.

Each history has only some of the features. Rare combinations then come up far more often than if
each had them all, and one common fault does not hide the others.
"""

from . import moves, pipeline_moves, reuse
from .draft import MOVES, Draft, make_step
from .model import USUAL_FILES


def generate(seed, always=(), never=()):
    draft = Draft(seed, always, never)
    setup = make_step(
        "setup",
        heap_kib=draft.sometimes("full_heap", 1) and draft.pick((64, 128, 256, 1024)),
        quota=draft.sometimes("quota", 1) and draft.pick((8, 16, 40)),
        files=draft.sometimes("few_files", 0.9) and draft.pick((128, 256, 512)),
        daemon_files=draft.sometimes("few_files", 0.2) and USUAL_FILES,
    )
    if setup.options:
        draft.steps.append(setup)
    for opening in draft.random.sample((moves.publish, moves.subscribe), 2):
        opening(draft)
    if "services" in draft.features:
        pipeline_moves.open_service(draft)
    if "reuse" in draft.features:
        reuse.hand_over(draft)
    possible = [(each, weight) for each, weight, needed in MOVES if needed <= draft.features]
    functions, weights = zip(*possible, strict=True)
    for function in draft.random.choices(functions, weights, k=draft.random.randint(8, 50)):
        function(draft)
    return draft.steps
