"""The parts of `./dev demo --cameras` that need no daemon: models, tracks and scenes."""

import sys

import numpy as np
import pytest
from PIL import Image
from support.daemon import ROOT
from support.models import bright_box_detector, save_model, strongest_channel_classifier

sys.path.insert(0, str(ROOT))
from examples.demo import DemoError
from examples.demo.cameras import HEIGHT, WIDTH
from examples.demo.cameras.classifier import Classifier
from examples.demo.cameras.detector import overlaps
from examples.demo.cameras.onnx_detector import OnnxDetector
from examples.demo.cameras.onnx_model import Scaling
from examples.demo.cameras.scene import Scene, Shutter
from examples.demo.cameras.tracking import Tracks
from examples.demo.pictures import sample_pictures


def detector(path, labels=None, **scaling):
    return OnnxDetector(path, labels, Scaling(**scaling))


def bright(height, width, box):
    picture = np.zeros((height, width, 3), np.uint8)
    picture[box[1] : box[3], box[0] : box[2]] = 255
    return picture


# The boxes are model-labelled, in the photographs' own pixels.
@pytest.mark.parametrize(
    ("model", "photograph", "label", "box"),
    [
        ("fastestdet", "astronaut.png", "person", (20, 15, 365, 512)),
        ("fastestdet", "coffee.png", "cup", (170, 18, 412, 285)),
        ("fastestdet", "motorcycle_left.png", "motorcycle", (90, 75, 685, 450)),
        ("ultraface_rfb_320", "astronaut.png", "face", (178, 65, 270, 175)),
    ],
)
def test_a_real_detector_puts_its_box_on_the_object(corpus, model, photograph, label, box):
    model = detector(corpus / "models" / f"{model}.onnx")
    (found,) = model.detect([np.asarray(Image.open(*sample_pictures([photograph])))])
    boxes = found["boxes"][[model.labels[each] == label for each in found["classes"]]]
    assert len(boxes) == 1 and overlaps(np.array(box), boxes[0]) > 0.7, found


@pytest.mark.parametrize("batch", ["batch", 1])
def test_each_picture_of_a_batch_gets_its_own_boxes_in_its_own_pixels(tmp_path, batch):
    model = detector(bright_box_detector(tmp_path / "model.onnx", batch))
    wide, tall, dark = model.detect(
        [
            bright(256, 640, (100, 20, 300, 200)),
            bright(384, 128, (64, 300, 128, 384)),
            bright(64, 64, (0, 0, 0, 0)),
        ]
    )
    assert wide["boxes"].tolist() == [pytest.approx([100, 20, 300, 200], abs=3)]
    assert tall["boxes"].tolist() == [pytest.approx([64, 300, 128, 384], abs=3)]
    assert [array.shape for array in dark.values()] == [(0, 4), (0,), (0,)]
    assert (model.frames.value, model.batches.value) == (3, 1)


def test_given_labels_and_scaling_replace_the_usual_ones(tmp_path):
    path = bright_box_detector(tmp_path / "model.onnx")
    dim = bright(128, 128, (8, 8, 40, 40)) // 4
    assert len(detector(path).detect([dim])[0]["boxes"]) == 0
    model = detector(path, {0: "lamp"}, std=[64])
    assert model.detect([dim])[0]["boxes"].tolist() == [[8, 8, 40, 40]]
    assert model.labels == {0: "lamp"}
    with pytest.raises(DemoError, match="classes 0 to 0, but the 2 labels"):
        detector(path, {0: "lamp", 1: "moon"})


def test_models_of_the_wrong_kind_are_refused_with_what_they_have(tmp_path):
    sound = save_model(tmp_path / "sound.onnx", "g (float[1, 9] x) => (float[1, 9] y) {y = Abs(x)}")
    total = save_model(
        tmp_path / "total.onnx",
        "g (float[1, 3, 8, 8] x) => (float y) {y = ReduceSum<keepdims = 0>(x)}",
    )
    classifier = strongest_channel_classifier(tmp_path / "classifier.onnx")
    for load, path, message in [
        (detector, sound, r"sound.onnx: the model must take one image.*\[1, 9\]"),
        (detector, total, r"total.onnx: each output must be .* float32 \[\]"),
        (detector, classifier, r"classifier.onnx is not a detector.* gives \[1, 3\], where"),
        (Classifier, bright_box_detector(tmp_path / "b.onnx"), r"not a classifier.*\[1, 5, 8\]"),
    ]:
        with pytest.raises(DemoError, match=message):
            load(path)


def test_a_track_keeps_its_number_while_its_object_moves_or_is_briefly_missed():
    tracks = Tracks()

    def see(*objects):
        boxes = np.array([(x, 0, x + 50, 50) for x, _ in objects], np.float32).reshape(-1, 4)
        classes = np.array([label for _, label in objects], np.int32)
        new = tracks.update({"boxes": boxes, "scores": np.ones(len(boxes)), "classes": classes})
        view = tracks.in_view()
        return len(new), dict(zip(view["tracks"], view["boxes"][:, 0], strict=True))

    assert see((0, 7), (200, 7)) == (2, {1: 0, 2: 200})
    assert see((190, 7), (10, 7)) == (0, {1: 10, 2: 190})
    assert see() == (0, {})
    assert see((15, 7), (190, 8)) == (1, {1: 15, 3: 190})
    for _ in range(20):
        see()
    assert see((15, 7)) == (1, {4: 15})


@pytest.mark.parametrize("size", [(1, 1), (4000, 3), (3, 4000), (672, 480), (4032, 3024)])
def test_a_picture_of_any_shape_makes_frames_that_fit(tmp_path, size):
    Image.new("L", size).save(tmp_path / "picture.png")
    scene = Scene(tmp_path / "picture.png", Shutter(cameras=1, fps=0, frames=50))
    assert {frame.shape for frame in scene.film()} == {(scene.height, scene.width, 3)}
    assert 0 < scene.width <= WIDTH and 0 < scene.height <= HEIGHT and scene.filmed == 50
