"""A broken promise."""


class Fault(Exception):
    """`kind` has no names or numbers in it: two histories fail alike when their kinds are equal."""

    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind
        self.detail = detail
        # The steps that led to it, without those that did nothing.
        self.history = []


# The one kind that a stall of the whole machine could imitate, so it must be seen twice.
SLOW_CALL = "a call outlasts its timeout"
