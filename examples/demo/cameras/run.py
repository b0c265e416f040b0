"""Loads the models and the pictures, starts the stages, and sees them to their end."""

import argparse
import itertools
import signal
import sys

from examples.demo import DemoError, hub, printable
from examples.demo.arguments import DEFAULT_OUTPUT
from examples.demo.cameras import stages
from examples.demo.cameras.classifier import Classifier
from examples.demo.cameras.detector import Detector
from examples.demo.cameras.onnx_detector import OnnxDetector
from examples.demo.cameras.onnx_model import Scaling
from examples.demo.cameras.processes import INTERRUPTS, Processes
from examples.demo.cameras.recording import Recording, check_output
from examples.demo.cameras.scene import Scene, Shutter
from examples.demo.pictures import find_pictures, sample_pictures

_SAMPLES = (
    "astronaut.png",
    "coffee.png",
    "motorcycle_left.png",
    "chelsea.png",
    "camera.png",
    "motorcycle_right.png",
)


def load_detector(options: argparse.Namespace, labels: dict[int, str] | None) -> Detector:
    if options.model:
        return OnnxDetector(options.model, labels, Scaling(options.mean, options.std, options.bgr))
    print("demo: loading DETR", file=sys.stderr)
    try:
        from examples.demo.cameras.detr import Detr  # PyTorch is large, and slow to import.

        return Detr()
    except ImportError as error:
        raise DemoError(f"DETR needs the packages in deps/demo-detr.pip: {error}") from None


def run_cameras(options: argparse.Namespace, labels: dict[int, str] | None) -> None:
    output = options.output or DEFAULT_OUTPUT
    check_output(output)
    # DETR takes a core more than a second for each frame.
    fps, frames = (15, 60) if options.model else (1, 3)
    shutter = Shutter(
        options.cameras,
        fps if options.fps is None else options.fps,
        frames if options.frames is None else options.frames,
    )
    pictures = itertools.cycle(find_pictures(options.images or sample_pictures(_SAMPLES)))
    scenes = {f"cam/{index}": Scene(next(pictures), shutter) for index in range(options.cameras)}
    model = load_detector(options, labels)
    models = {"detector-0": model, "detector-1": model.another()}
    classifier = Classifier(options.classifier or hub.default_model())
    recording = Recording(output, scenes, model.labels, classifier.labels)

    with Processes() as processes:
        detectors = [processes.start(name, stages.detector, each) for name, each in models.items()]
        _stop_on_interrupt(shutter)
        print(
            f"{len(scenes)} x (camera -> tracker) -> recorder. The trackers share:\n"
            f"  detect    {printable(model.name)}, in pids {detectors[0].pid} and "
            f"{detectors[1].pid} (try killing one)\n"
            f"  classify  {printable(classifier.name)}\n",
            flush=True,
        )
        processes.start("classifier", stages.classifier, classifier)
        recorder = processes.start("recorder", stages.recorder, recording, processes.joined)
        for index, stream in enumerate(scenes):
            processes.start(f"tracker-{index}", stages.tracker, stream, processes.joined)
        # A camera cannot wait for its subscribers, since one might be `tensorheap record`.
        processes.wait_until_joined(1 + len(scenes), pool=detectors)
        for index, (stream, scene) in enumerate(scenes.items()):
            processes.start(f"camera-{index}", stages.camera, stream, scene)
        processes.wait_for(recorder, pool=detectors)
    for name, each in models.items():
        print(f"  {name}: frames {each.frames.value}, batches {each.batches.value}")


def _stop_on_interrupt(shutter: Shutter) -> None:
    """The first Ctrl-C stops the cameras and lets their frames through. The second ends it all."""

    def stop(*_: object) -> None:
        for number in INTERRUPTS:
            signal.signal(number, signal.default_int_handler)
        shutter.stop()
        print("\nFinishing the frames under way. Ctrl-C again to quit now.", file=sys.stderr)

    for number in INTERRUPTS:
        signal.signal(number, stop)
