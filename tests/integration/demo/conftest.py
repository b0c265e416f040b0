import sys

import numpy as np
import pytest
from integration.demo.cameras import Running, square
from PIL import Image
from support.daemon import ROOT
from support.models import bright_box_detector, strongest_channel_classifier

sys.path.insert(0, str(ROOT))
from examples.demo.arguments import MAX_CAMERAS
from examples.demo.cameras import HEIGHT, WIDTH
from examples.demo.cameras.scene import PAN


@pytest.fixture
def squares(tmp_path):
    """Arguments for cameras that see a red, green or blue square, each in a place of its own."""
    for camera in range(MAX_CAMERAS):
        picture = Image.new("RGB", (WIDTH + PAN, HEIGHT))
        box = square(camera) + np.array([PAN // 2, 0] * 2)
        picture.paste(("red", "lime", "blue")[camera % 3], box.tolist())
        picture.save(tmp_path / f"{camera:02}.bmp")
    (tmp_path / "out").mkdir()
    (tmp_path / "out").chmod(0o777)
    return [
        *("--model", bright_box_detector(tmp_path / "detector.onnx")),
        *("--classifier", strongest_channel_classifier(tmp_path / "classifier.onnx")),
        *("--images", tmp_path, "--output", tmp_path / "out" / "boxes.png"),
    ]


@pytest.fixture
def running(daemon, squares):
    run = Running(daemon, squares)
    try:
        for _ in range(3):
            run.read_until("cam/")
        yield run
    finally:
        run.process.kill()
        run.process.wait()
