"""Camera-to-inference pipelines of several processes. See docs/demo.md."""

import os
from pathlib import Path

# Otherwise ONNX Runtime starts a thread that reports on its use, which a fork would leave behind.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorheap"


class DemoError(Exception):
    """Something that the user can put right."""


def printable(text: str) -> str:
    """File names and labels must not steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
