"""Makes a failing history short: leaves out steps, then options, while it fails alike."""

from dataclasses import replace


def shrink(history, fails, has_time):
    """`fails(history)` gives the part of it that led to the fault, or None."""

    def attempt(candidate):
        nonlocal history
        if has_time() and (failing := fails(candidate)) is not None:
            history = failing

    before = None
    while history != before and has_time():
        before = history
        # All that concerns one process, stream or endpoint often goes at once.
        for name in sorted({name for step in history for name in step.names}):
            rest = [step for step in history if name not in step.names]
            if len(rest) < len(history) - 1:
                attempt(rest)
        size = max(len(history) // 2, 1)
        while size:
            for start in reversed(range(0, len(history), size)):
                if start < len(history):
                    attempt(history[:start] + history[start + size :])
            size //= 2
        for index in range(len(history)):
            for key in list(history[index].options) if index < len(history) else ():
                if index < len(history):
                    options = {k: v for k, v in history[index].options.items() if k != key}
                    simpler = replace(history[index], options=options)
                    attempt([*history[:index], simpler, *history[index + 1 :]])
    return history
