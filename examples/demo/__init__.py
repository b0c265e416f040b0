"""A camera-to-inference pipeline of three processes. See docs/demo.md."""

import os
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorheap"


class DemoError(Exception):
    """Something that the user can put right."""


def printable(text: str) -> str:
    """File names and labels must not steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
