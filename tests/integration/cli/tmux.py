"""A real terminal: a tmux server of its own, with one pane."""

import os
import subprocess

from support.daemon import BIN, wait_until


class Terminal:
    def __init__(self, socket, command, columns=100, rows=30):
        self._socket = socket
        self.tmux("new-session", "-d", "-x", columns, "-y", rows, command)

    def tmux(self, *arguments):
        environment = {
            **os.environ,
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "LC_ALL": "C.UTF-8",
            "SHELL": "/bin/sh",
            "HISTFILE": os.devnull,
            "NO_COLOR": "",
        }
        command = ["tmux", "-S", self._socket, "-f", os.devnull, *map(str, arguments)]
        return subprocess.check_output(command, env=environment, encoding="utf-8")

    def type(self, *keys):
        self.tmux("send-keys", "--", *keys)

    def resize(self, columns, rows):
        self.tmux("resize-window", "-x", columns, "-y", rows)

    def text(self, *, colours=False):
        return self.tmux("capture-pane", "-p", *(["-e"] if colours else []))

    def wait_for(self, wanted):
        """Returns the screen once it holds this text, or meets this condition."""
        condition = wanted if callable(wanted) else lambda text: wanted in text
        try:
            return wait_until(lambda: condition(text := self.text()) and text)
        except AssertionError:
            raise AssertionError(f"no {wanted!r} in:\n{self.text()}") from None

    def close(self):
        self.tmux("kill-server")
