"""Counts what histories have put the system through, for the summary."""

from .deliveries import in_hand


def _roles(model, process):
    """For each kind of endpoint that it has: whether one of them has a call or a frame in hand."""

    def mine(endpoints):
        return [each for each in endpoints.values() if each.process is process and each.open]

    roles = {
        "workers": [in_hand(each) for each in mine(model.servers)],
        "callers": [each.under_way for each in mine(model.callers)],
        "members": [in_hand(each) for each in mine(model.subscribers) if each.group],
        "publishers": [not each.idle for each in mine(model.publishers)],
    }
    return {role: any(busy) for role, busy in roles.items() if busy}


def is_busy(model, process):
    return any(_roles(model, process).values())


def _count(model, role, busy):
    model.tally[f"kills of {role}"] += 1
    model.tally[f"kills of {role} in mid-work"] += busy


def count_kill(model, process):
    """Once, as the first of its roles."""
    _count(model, *next(iter(_roles(model, process).items()), ("other clients", False)))


def count_daemon_kill(model):
    _count(model, "the daemon", any(is_busy(model, each) for each in model.processes.values()))


def to_text(tally):
    return "".join(f"{count:8} {what}\n" for what, count in sorted(tally.items()) if count)
