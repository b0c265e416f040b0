"""The many-camera demo, with made-up scenes."""

import os
import signal
import subprocess
import sys

import numpy as np
from support.daemon import ROOT, wait_until

DEMO = [sys.executable, "-m", "examples.demo"]
ENV = {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))}


def square(camera):
    """Where each camera's object is, in its first frame."""
    left, top = 60 + camera % 4 * 120, 40 + camera // 4 * 100
    return np.array([left, top, left + 100, top + 80])


class Running:
    """Three cameras that run until they are stopped, each of which has had its first result."""

    def __init__(self, daemon, arguments):
        self.daemon = daemon
        self.process = subprocess.Popen(
            [*DEMO, "--cameras", "3", "--frames", "0", *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, **ENV},
            process_group=0,
        )

    def read_until(self, text):
        while text not in (line := self.process.stdout.readline()):
            assert line, self.process.stderr.read()

    def stages(self):
        return {each["name"]: each["pid"] for each in self.daemon.json("clients")["clients"]}

    def wait_for_more_results(self):
        def sent():
            streams = self.daemon.json("streams")["streams"]
            return sum(each["sent"] for each in streams if each["name"] == "results")

        before = wait_until(sent)
        wait_until(lambda: sent() > before + 20)

    def ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def end(self):
        """Every stage has the pipes, so this also waits for the last of them."""
        output, errors = self.process.communicate(timeout=60)
        assert "Traceback" not in errors, errors
        return self.process.returncode, output, errors
