"""Options, names and messages."""

import ctypes
import os
import sys
import time
from collections.abc import Iterable
from typing import Any

from tensorheap._errors import Error, NotFound, PermissionDenied, SystemFailure

_libc = ctypes.CDLL(None)
_REPEAT_SECONDS = 60
_MOST_WARNINGS = 100
_warned: dict[str, float] = {}


class Options:
    """From words like NAME=VALUE. See cli/extras.cpp."""

    def __init__(self, words: list[str]) -> None:
        self._pairs = [word.partition("=")[::2] for word in words]

    def all(self, name: str) -> list[str]:
        return [value for key, value in self._pairs if key == name]

    def text(self, name: str, default: str = "") -> str:
        return (self.all(name) or [default])[-1]

    def number(self, name: str) -> int | None:
        return int(self.text(name)) if self.all(name) else None


def readings(name: str) -> list[dict[str, Any]]:
    """What subscribe() is given for it. With brackets, as cam[0], it may be a name or a pattern."""
    if "*" in name or "?" in name:
        return [{"pattern": name}]
    return [{"name": name}, *([{"pattern": name}] if "]" in name.partition("[")[2] else [])]


def is_named(name: str, patterns: Iterable[str]) -> bool:
    """By the daemon's rules for a pattern, from which Python's fnmatch differs."""
    return any(
        name == pattern or _libc.fnmatch(os.fsencode(pattern), os.fsencode(name), 0) == 0
        for pattern in patterns
    )


def say(message: str) -> None:
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in message[:2000])
    sys.stderr.write(f"tensorheap: {text}\n")
    sys.stderr.flush()


def warn(message: str) -> None:
    """For what may happen to every frame, or be made to by a peer."""
    now = time.monotonic()
    for old, said in list(_warned.items()):
        if now - said > _REPEAT_SECONDS:
            _warned.pop(old, None)
    if message not in _warned and len(_warned) < _MOST_WARNINGS:
        _warned[message] = now
        say(f"warning: {message}")


def file_error(error: OSError, what: str) -> Error:
    kinds = {FileNotFoundError: NotFound, PermissionError: PermissionDenied}
    return kinds.get(type(error), SystemFailure)(f"{what}: {error.strerror}")
