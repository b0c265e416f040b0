"""A history as data and as text: one step a line, such as `subscribe s1 p0 a depth=8`."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Step:
    verb: str
    names: tuple[str, ...] = ()
    # Each option has a default, so that shrinking can leave it out.
    options: dict = field(default_factory=dict)

    def __str__(self):
        options = (f"{key}={value}" for key, value in self.options.items())
        return " ".join((self.verb, *self.names, *options))


def parse(text):
    steps = []
    for line in text.splitlines():
        if words := line.partition("#")[0].split():
            names = tuple(word for word in words[1:] if "=" not in word)
            pairs = (word.split("=", 1) for word in words[1:] if "=" in word)
            options = {key: int(value) if value.isdigit() else value for key, value in pairs}
            steps.append(Step(words[0], names, options))
    return steps


def to_text(steps):
    return "".join(f"{step}\n" for step in steps)
