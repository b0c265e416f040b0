"""Runs a camera-to-inference pipeline of three processes, which pass frames without a copy."""

import argparse
import collections
import io
import itertools
import math
import signal
import statistics
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from examples.demo import DemoError, hub, printable
from examples.demo.labels import best_class, labels_for, read_labels
from examples.demo.pictures import find_pictures, sample_pictures
from examples.demo.pipeline import BIN, Outcome, Pipeline, Settings, running

import tensorheap as th

# Figures cover this many of the latest frames, so that an endless run needs no more memory.
_WINDOW = 1000


def per_channel(text: str) -> list[float]:
    values = [float(word) for word in text.replace(",", " ").split()]
    if len(values) not in (1, 3) or not all(map(math.isfinite, values)):
        raise argparse.ArgumentTypeError("give one number, or three with commas between them")
    return values


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    add = parser.add_argument
    source = parser.add_mutually_exclusive_group().add_argument
    source("--images", type=Path, nargs="+", metavar="PATH", help="pictures, or folders of them")
    source("--camera", metavar="DEVICE", help="a V4L2 camera, such as /dev/video0")
    add("--model", type=Path, metavar="FILE", help="an ONNX classifier (default: ResNet-18)")
    add("--labels", type=Path, metavar="FILE", help="its class names (default: ImageNet's)")
    add("--mean", type=per_channel, help="the model takes (pixel - mean) / std, pixels being")
    add("--std", type=per_channel, help="0 to 255 (default for float models: ImageNet's)")
    add("--bgr", action="store_true", help="the model wants blue first")
    add("--fps", type=float, default=15, help="pictures a second; 0 for no limit (default: 15)")
    add("--frames", type=int, help="how many to classify; 0 for until Ctrl-C (default: 60)")
    options = parser.parse_args()
    if not (options.fps == 0 or 0.1 <= options.fps <= 1e6):
        parser.error("--fps must be 0, or from 0.1 to 1000000")
    if options.frames is not None and options.frames < 0:
        parser.error("--frames cannot be negative")
    if options.std is not None and 0 in options.std:
        parser.error("--std cannot be 0")
    return options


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
    pictures = [] if options.camera else find_pictures(options.images or sample_pictures())
    settings = Settings(
        model=options.model or hub.default_model(),
        pictures=pictures,
        camera=options.camera,
        fps=options.fps,
        # A camera does not wait, and each of the user's pictures should get its label.
        policy="latest" if options.camera else "lossless",
        mean=options.mean,
        std=options.std,
        bgr=options.bgr,
    )
    frames = max(60, len(pictures)) if options.frames is None else options.frames
    with running(settings) as pipeline:
        first = printable(options.camera or "source (C++)")
        model = printable(settings.model.name)
        print(f"{first} -> convert (C++) -> classify (Python, {model})\n", flush=True)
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
