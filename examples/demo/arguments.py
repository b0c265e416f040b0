"""The command line. Run by itself, it names the groups in deps/ that the arguments need."""

import argparse
import math
from pathlib import Path

#: Each takes about 50 of the daemon's descriptors, which at `ulimit -n 1024` run out at 15.
MAX_CAMERAS = 12
DEFAULT_OUTPUT = Path(__file__).resolve().parents[2] / "build" / "cameras.png"


def per_channel(text: str) -> list[float]:
    values = [float(word) for word in text.replace(",", " ").split()]
    if len(values) not in (1, 3) or not all(map(math.isfinite, values)):
        raise argparse.ArgumentTypeError("give one number, or three with commas between them")
    return values


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev demo",
        description="Runs a camera-to-inference pipeline of three processes, which pass frames "
        "without a copy.",
    )
    add = parser.add_argument
    source = parser.add_mutually_exclusive_group().add_argument
    source("--images", type=Path, nargs="+", metavar="PATH", help="pictures, or folders of them")
    source("--camera", metavar="DEVICE", help="a V4L2 camera, such as /dev/video0")
    add("--model", type=Path, metavar="FILE", help="an ONNX classifier (default: ResNet-18)")
    add("--labels", type=Path, metavar="FILE", help="its class names (default: ImageNet's)")
    add("--mean", type=per_channel, help="the model takes (pixel - mean) / std, pixels being")
    add("--std", type=per_channel, help="0 to 255 (default for float models: ImageNet's)")
    add("--bgr", action="store_true", help="the model wants blue first")
    add("--fps", type=float, help="pictures a second; 0 for no limit (default: 15)")
    add("--frames", type=int, help="how many to classify; 0 for until Ctrl-C (default: 60)")
    add("--gpu", action="store_true", help="convert and resize in a Vulkan compute shader")
    add("--runtime", choices=["onnxruntime", "openvino"], help="(default: onnxruntime)")

    add = parser.add_argument_group(
        "many cameras",
        "Cameras share two detectors and a classifier of crops. --model is then an ONNX detector "
        "(default: DETR, which needs PyTorch), and --fps and --frames are for each camera (with "
        "DETR, 1 and 3 by default).",
    ).add_argument
    add("--cameras", type=int, metavar="N", help=f"how many: 1 to {MAX_CAMERAS}")
    add("--classifier", type=Path, metavar="FILE", help="an ONNX classifier (default: ResNet-18)")
    add("--output", type=Path, metavar="FILE", help="the picture (default: build/cameras.png)")

    options = parser.parse_args()
    if options.fps is not None and not (options.fps == 0 or 0.1 <= options.fps <= 1e6):
        parser.error("--fps must be 0, or from 0.1 to 1000000")
    if options.frames is not None and options.frames < 0:
        parser.error("--frames cannot be negative")
    if options.std is not None and 0 in options.std:
        parser.error("--std cannot be 0")
    if options.cameras is None:
        if options.classifier or options.output:
            parser.error("--classifier and --output go with --cameras")
    elif not 1 <= options.cameras <= MAX_CAMERAS:
        parser.error(f"--cameras must be from 1 to {MAX_CAMERAS}")
    elif options.gpu or options.runtime:
        parser.error("--gpu and --runtime cannot be combined with --cameras")
    elif options.camera:
        parser.error("--cameras films pictures, and cannot be combined with --camera")
    elif not options.model and (options.labels or options.mean or options.std or options.bgr):
        parser.error("with --cameras, --labels, --mean, --std and --bgr describe a --model")
    return options


if __name__ == "__main__":
    given = parse_arguments()
    if given.cameras and not given.model:
        print("demo-detr")
    if given.gpu:
        print("vulkan")
    if given.runtime == "openvino":
        print("openvino")
