"""Runs a camera-to-inference pipeline of three processes, which pass frames without a copy."""

import collections
import io
import itertools
import signal
import statistics
import subprocess
import sys
from collections.abc import Iterable

from examples.demo import DemoError, hub, printable
from examples.demo.arguments import parse_arguments
from examples.demo.cameras.run import run_cameras
from examples.demo.labels import best_class, labels_for, read_labels
from examples.demo.pictures import find_pictures, sample_pictures
from examples.demo.pipeline import BIN, Outcome, Pipeline, Settings, running

import tensorheap as th

# Figures cover this many of the latest frames, so that an endless run needs no more memory.
_WINDOW = 1000


def show_labels(
    pipeline: Pipeline, settings: Settings, given: dict[int, str] | None, frames: int
) -> list[Outcome]:
    """Prints each picture's label once, and a camera's whenever it changes."""
    outcomes: collections.deque[Outcome] = collections.deque(maxlen=_WINDOW)
    names = [printable(picture.name) for picture in settings.pictures]
    width = max(map(len, names), default=12)
    labels: dict[int, str] = {}
    previous = None
    try:
        for count in range(frames) if frames else itertools.count():
            outcomes.append(outcome := pipeline.next_outcome())
            labels = labels or labels_for(outcome.scores.size, given)
            index, probability = best_class(outcome.scores)
            if count < len(names) or (not names and index != previous):
                name = names[outcome.trace.picture] if names else f"frame {count}"
                print(
                    f"  {name:{width}}  {probability:4.0%}  {printable(labels[index])}", flush=True
                )
            previous = index
    except KeyboardInterrupt:
        print()
    return list(outcomes)


def median(nanoseconds: Iterable[int], unit: str) -> str:
    samples = [sample for sample in nanoseconds if sample >= 0]
    if not samples:
        return "not measured: the stage was never idle. Try a lower --fps"
    return f"{statistics.median(samples) / {'us': 1e3, 'ms': 1e6}[unit]:.1f} {unit}"


def show_figures(outcomes: list[Outcome]) -> None:
    if len(outcomes) < 2:
        return
    traces = [outcome.trace for outcome in outcomes]
    fps = (len(outcomes) - 1) * 1e9 / (outcomes[-1].finished - outcomes[0].finished)
    print(f"\n{len(outcomes)} frames at {fps:.1f} frames per second. Medians:")
    for what, figure in {
        "hand-off to convert": median((t.handoff_to_convert for t in traces), "us"),
        "hand-off to classify": median((t.handoff_to_classify for t in traces), "us"),
        "inference": median((t.inference for t in traces), "ms"),
        "camera to scores": median((o.finished - o.trace.captured for o in outcomes), "ms"),
    }.items():
        print(f"  {what:20}  {figure}")


def main() -> None:
    options = parse_arguments()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    given = read_labels(options.labels) if options.labels else None
    if options.cameras:
        run_cameras(options, given)
        return
    pictures = [] if options.camera else find_pictures(options.images or sample_pictures())
    settings = Settings(
        model=options.model or hub.default_model(),
        pictures=pictures,
        camera=options.camera,
        fps=15 if options.fps is None else options.fps,
        # A camera does not wait, and each of the user's pictures should get its label.
        policy="latest" if options.camera else "lossless",
        mean=options.mean,
        std=options.std,
        bgr=options.bgr,
        gpu=options.gpu,
        runtime=options.runtime or "onnxruntime",
    )
    frames = max(60, len(pictures)) if options.frames is None else options.frames
    with running(settings) as pipeline:
        first = printable(options.camera or "source (C++)")
        model = printable(settings.model.name)
        converter = "Vulkan" if settings.gpu else "C++"
        runtime = "OpenVINO" if settings.runtime == "openvino" else "Python"
        print(f"{first} -> convert ({converter}) -> classify ({runtime}, {model})\n", flush=True)
        show_figures(show_labels(pipeline, settings, given, frames))
        print("\n$ tensorheap ls", flush=True)
        subprocess.run([BIN / "tensorheap", "ls"], check=True)


if __name__ == "__main__":
    try:
        main()
    except (DemoError, th.Error, OSError) as error:
        sys.exit(f"demo: {printable(str(error))}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
