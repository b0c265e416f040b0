"""Starts the three stages, on the daemon that TENSORHEAP_DIR names, and reads their results."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from examples.demo import DemoError
from examples.demo.model import ModelInput, open_session
from examples.demo.pictures import FRAME_SIZE, stage_picture
from examples.demo.trace import Trace
from numpy.typing import NDArray

import tensorheap as th

ROOT = Path(__file__).resolve().parents[2]
BIN = ROOT / "build" / "release" / "bin"


@dataclass(frozen=True, kw_only=True)
class Settings:
    model: Path
    pictures: Sequence[Path] = ()
    camera: str | None = None
    #: 0 is as fast as the stages go.
    fps: float = 15
    policy: Literal["latest", "lossless"] = "lossless"
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    bgr: bool = False
    gpu: bool = False
    runtime: Literal["onnxruntime", "openvino"] = "onnxruntime"


@dataclass(frozen=True)
class Outcome:
    scores: NDArray[Any]
    trace: Trace
    #: When the last stage sent it, in monotonic nanoseconds.
    finished: int


class Pipeline:
    def __init__(self, settings: Settings, folder: Path, client: th.Client) -> None:
        """`folder` takes the files that the stages read."""
        self.input = wanted = ModelInput.of(open_session(settings.model))
        table = folder / "table"
        table.write_bytes(wanted.table(settings.mean, settings.std, settings.bgr))
        self.converter_words = [
            wanted.dtype,
            "nchw" if wanted.channels_first else "nhwc",
            "bgr" if settings.bgr else "rgb",
            *map(str, (wanted.width, wanted.height, table)),
        ]
        self.staged = [folder / f"{index}.ppm" for index in range(len(settings.pictures))]
        for picture, target in zip(settings.pictures, self.staged, strict=True):
            stage_picture(picture, target)

        source = [BIN / "demo_source", settings.fps, *FRAME_SIZE, *self.staged]
        if settings.camera is not None:
            source = [BIN / "tensorheap", "capture", settings.camera, "--stream", "camera"]
        classify = [sys.executable, "-P", "-m", "examples.demo.classify"]
        convert = BIN / ("demo_convert_on_gpu" if settings.gpu else "demo_convert")
        self._commands: dict[str, Sequence[object]] = {
            "classify": [*classify, settings.policy, settings.model, settings.runtime],
            "convert": [convert, settings.policy, *self.converter_words],
            "source": source,
        }
        self.stages: dict[str, subprocess.Popen[bytes]] = {}
        self._scores = client.subscribe("scores", policy=settings.policy, depth=2, hold=1)

    def start(self, stage: str) -> None:
        # Ctrl-C is for the parent, which then stops the stages. setpriv does so if it is killed.
        self.stages[stage] = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *map(str, self._commands[stage])],
            env={**os.environ, "PYTHONPATH": str(ROOT)},
            stdin=subprocess.DEVNULL,
            process_group=0,
        )

    def kill(self, stage: str) -> None:
        process = self.stages.pop(stage)
        process.kill()
        process.wait()

    def next_outcome(self, timeout: float = 120) -> Outcome:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            try:
                with self._scores.receive(timeout=0.25) as frame, frame.read() as scores:
                    return Outcome(scores.copy(), Trace.unpack(frame.metadata), frame.timestamp)
            except th.Timeout:
                for stage, process in self.stages.items():
                    if (status := process.poll()) is not None:
                        raise DemoError(f"the {stage} stage ended with status {status}") from None
        raise DemoError(f"no frame came through in {timeout:g} s")


@contextlib.contextmanager
def running(settings: Settings) -> Iterator[Pipeline]:
    with (
        tempfile.TemporaryDirectory(prefix="tensorheap-demo-") as folder,
        th.connect(name="demo") as client,
    ):
        pipeline = Pipeline(settings, Path(folder), client)
        try:
            for stage in ("classify", "convert", "source"):
                pipeline.start(stage)
            yield pipeline
        finally:
            for stage in reversed(list(pipeline.stages)):
                pipeline.kill(stage)
