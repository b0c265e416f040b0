"""What the recorder keeps: each camera's last result, and figures for the summary."""

import collections
import statistics
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from examples.demo import DemoError, printable
from examples.demo.cameras import Fields
from examples.demo.cameras.drawing import Mark, annotate, contact_sheet
from examples.demo.cameras.scene import Scene
from numpy.typing import NDArray
from PIL import Image

import tensorheap as th

# The median covers this many of the latest results, so that an endless run needs no more memory.
_WINDOW = 1000
_NAMED_OBJECTS = 3


def check_output(path: Path) -> None:
    """Before the run, and not after it."""
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise DemoError(f"cannot write {path}: its name must end in .png or .jpg")
    try:
        with path.open("ab") if path.exists() else tempfile.TemporaryFile(dir=path.parent):
            pass
    except OSError as error:
        raise DemoError(
            f"cannot write {path}: {error.strerror}. Choose another file with --output"
        ) from None


class Recording:
    def __init__(
        self, output: Path, scenes: dict[str, Scene], labels: dict[int, str], kinds: dict[int, str]
    ) -> None:
        """`scenes` are by stream. `labels` are the detector's, and `kinds` the classifier's."""
        self._output = output
        self._scenes = scenes
        self._labels = labels
        self._kinds = kinds
        self._last: dict[str, Fields] = {}
        self._counts: collections.Counter[str] = collections.Counter()
        self._ages: collections.deque[int] = collections.deque(maxlen=_WINDOW)
        self._began = self._ended = 0
        self._width = max(len(self._title(camera)) for camera in scenes)

    def add(self, origin: th.Origin, captured: int, fields: Mapping[str, NDArray[Any]]) -> None:
        self._began = min(self._began or captured, captured)
        self._ended = time.monotonic_ns()
        self._ages.append(self._ended - captured)
        camera = origin.stream
        self._last[camera] = {name: array.copy() for name, array in fields.items()}
        self._counts[camera] += 1
        if self._counts[camera] == 1:
            captions = [mark.caption for mark in self._marks(camera)] or ["nothing"]
            if (more := len(captions) - _NAMED_OBJECTS) > 0:
                captions[_NAMED_OBJECTS:] = [f"{more} more"]
            # One write, so that no other process prints in the middle of the line.
            line = f"  {self._title(camera):{self._width}}  {', '.join(captions)}\n"
            print(line, end="", flush=True)

    def finish(self) -> None:
        """Writes the picture, and prints the summary."""
        results, filmed = self._counts.total(), sum(s.filmed for s in self._scenes.values())
        print(f"\n{results} results for {filmed} frames", end="")
        if results:
            rate = results * 1e9 / (self._ended - self._began)
            median = statistics.median(self._ages) / 1e6
            print(f", at {rate:.1f} a second. Camera to recorder: {median:.0f} ms (median)")
            contact_sheet(self._pictures()).save(self._output)
            print(f"Each camera's last frame, with its boxes: {printable(str(self._output))}")
        else:
            print(", so there is no picture")
        if any(self._counts[camera] != scene.filmed for camera, scene in self._scenes.items()):
            raise DemoError("each frame should have had one result")

    def _title(self, camera: str) -> str:
        return f"{camera} {printable(self._scenes[camera].name)}"

    def _marks(self, camera: str) -> list[Mark]:
        names = ("tracks", "boxes", "classes", "scores", "kinds")
        rows = zip(*(self._last[camera][name].tolist() for name in names), strict=True)
        marks = []
        for track, box, label, score, kind in rows:
            first_name = self._kinds[kind].split(",")[0]
            caption = f"#{track} {self._labels[label]} {score:.0%} ({first_name})"
            marks.append(Mark(track, box, printable(caption)))
        return marks

    def _pictures(self) -> dict[str, Image.Image]:
        return {
            self._title(camera): annotate(self._last[camera]["picture"], self._marks(camera))
            for camera in self._scenes
            if camera in self._last
        }
