import os
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack

import pytest
from support.daemon import BUILD

PLUGINS = BUILD / "lib" / "gstreamer-1.0"


class Pipeline(subprocess.Popen):
    def __init__(self, description, *, prefix=(), verbose=False):
        command = [*prefix, "gst-launch-1.0", "-v" if verbose else "-q", *shlex.split(description)]
        self.log = open(os.memfd_create("log"), "w+")  # noqa: SIM115
        super().__init__(command, stdout=self.log, stderr=subprocess.STDOUT)

    @property
    def output(self):
        return os.pread(self.log.fileno(), 1 << 24, 0).decode(errors="replace")

    def finish(self):
        assert self.wait(60) == 0, self.output
        assert "CRITICAL" not in self.output
        return self.output

    def copies(self):
        """Waits for the end, and gives the `copied` property of the one element of ours."""
        return int(re.search(r"copied (\d+) frames", self.finish())[1])

    def error(self):
        assert self.wait(60) > 0, self.output
        return self.output


@pytest.fixture
def launch(daemon, monkeypatch, tmp_path):
    """Starts gst-launch-1.0 with the plugin, in a folder of its own."""
    if not shutil.which("gst-launch-1.0") or not (PLUGINS / "libgsttensorheap.so").exists():
        pytest.skip("GStreamer's tools or development files are not installed")
    monkeypatch.setenv("GST_PLUGIN_PATH", str(PLUGINS))
    monkeypatch.setenv("GST_REGISTRY", str(BUILD / "gstreamer-registry.bin"))
    monkeypatch.setenv("GST_DEBUG", "tensorheap:4")
    monkeypatch.setenv("GST_DEBUG_NO_COLOR", "1")
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def start(description, **options):
            pipeline = stack.enter_context(Pipeline(description, **options))
            stack.callback(pipeline.log.close)
            stack.callback(pipeline.kill)
            return pipeline

        yield start


@pytest.fixture
def client(daemon):
    import tensorheap

    with tensorheap.connect() as connected:
        yield connected
