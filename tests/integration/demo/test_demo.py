import ctypes
import os
import random
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image
from support import vivid
from support.daemon import BIN, BUILD, ROOT

sys.path.insert(0, str(ROOT))
from examples.demo import DemoError, hub
from examples.demo.labels import best_class, labels_for, read_labels
from examples.demo.model import open_session
from examples.demo.pictures import FRAME_SIZE, find_pictures, sample_pictures, stage_picture
from examples.demo.pipeline import Settings, running


def demo(*arguments, **options):
    command = [BIN / "tensorheap", "run", "--", sys.executable, "-m", "examples.demo", *arguments]
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run(command, capture_output=True, text=True, env=env, **options)


def mean_colour_model(path, shape, dtype=onnx.TensorProto.FLOAT):
    """A classifier whose three scores are the means of its three channels."""
    axes = [2, 3] if shape[1] == 3 else [1, 2]
    graph = helper.make_graph(
        [
            helper.make_node("Cast", ["x"], ["real"], to=onnx.TensorProto.FLOAT),
            helper.make_node("ReduceMean", ["real"], ["y"], axes=axes, keepdims=0),
        ],
        "mean colour",
        [helper.make_tensor_value_info("x", dtype, shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [shape[0], 3])],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path
    )
    return path


def test_demo_names_a_cat_a_cat_and_shows_its_figures_and_buffers():
    done = demo("--frames", "8")
    assert done.returncode == 0, done.stderr
    assert re.search(r"chelsea\.png +\d+% .*\bcat\b", done.stdout), done.stdout
    assert re.search(r"coffee\.png +\d+% .*(espresso|cup)", done.stdout), done.stdout
    assert re.search(r"8 frames at [\d.]+ frames per second", done.stdout)
    assert re.search(r"hand-off to classify +[\d.]+ us", done.stdout)
    listing = done.stdout.split("$ tensorheap ls")[1]
    assert all(word in listing for word in ("camera", "tensors", "scores"))


def test_pipeline_equals_the_same_stages_in_one_process_bit_for_bit(daemon):
    stages = ctypes.CDLL(BUILD / "lib" / "libdemo_one_process.so")
    settings = Settings(model=hub.default_model(), pictures=sample_pictures(), fps=0)
    session = open_session(settings.model)
    with running(settings) as pipeline:
        words = (ctypes.c_char_p * 6)(*map(os.fsencode, pipeline.converter_words))
        expected = []
        for picture in pipeline.staged:
            tensor = np.empty(pipeline.input.layout.shape, np.float32)
            memory = ctypes.c_void_p(tensor.ctypes.data)
            assert stages.picture_to_tensor(bytes(picture), *FRAME_SIZE, words, 6, memory) == 0
            expected.append(session.run(None, {"image": tensor})[0].tobytes())
        assert len(set(expected)) == len(expected)
        # Three rounds, so that every buffer of every pool is used again.
        outcomes = [pipeline.next_outcome() for _ in range(3 * len(expected))]
    assert [outcome.scores.tobytes() for outcome in outcomes] == 3 * expected


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "means"),
    [
        (["batch", 3, "h", "w"], onnx.TensorProto.FLOAT, {}, (1.31, -0.29, -1.11)),
        ([1, 20, 30, 3], onnx.TensorProto.UINT8, {"bgr": True}, (40, 100, 200)),
        ([1, 3, 8, 8], onnx.TensorProto.FLOAT16, {"mean": [100], "std": [2]}, (50, 0, -30)),
    ],
)
def test_each_kind_of_model_gets_the_pixels_that_it_asks_for(
    daemon, tmp_path, shape, dtype, options, means
):
    Image.new("RGB", (640, 360), (200, 100, 40)).save(tmp_path / "orange.png")
    model = mean_colour_model(tmp_path / "model.onnx", shape, dtype)
    with running(Settings(model=model, pictures=[tmp_path / "orange.png"], **options)) as pipeline:
        scores = pipeline.next_outcome().scores[0]
    # NV12 costs up to five levels of a pixel.
    assert scores == pytest.approx(means, abs=5 if options else 5 / 57)


@pytest.mark.full
def test_users_own_model_labels_and_pictures(corpus):
    done = demo(
        *("--model", "models/squeezenet_fp16.onnx", "--bgr", "--mean", "0", "--std", "1"),
        *("--labels", "models/squeezenet_labels_1000.txt", "--images", "images", "--frames", "6"),
        cwd=corpus,
    )
    assert done.returncode == 0, done.stderr
    for picture, label in [("chelsea_cat", "cat"), ("kitten_224", "cat"), ("parrot", "macaw")]:
        assert re.search(rf"{picture}\.\w+ +\d+% .*{label}", done.stdout), done.stdout


@pytest.mark.vm
def test_a_green_picture_from_a_real_camera_driver_is_called_green(tmp_path):
    node = vivid.node()
    vivid.show(vivid.GREEN)
    model = mean_colour_model(tmp_path / "model.onnx", [1, 3, 8, 8])
    labels = tmp_path / "labels.txt"
    labels.write_text("red\ngreen\nblue\n")
    done = demo("--camera", node, "--model", model, "--labels", labels, "--frames", "5")
    assert done.returncode == 0, done.stderr
    assert re.findall(r"frame \d+ +\d+% +(\w+)", done.stdout) == ["green"], done.stdout
    assert re.search(r"5 frames at", done.stdout)
    assert "dma:system" in done.stdout.split("$ tensorheap ls")[1]


def test_a_missing_camera_is_named(tmp_path):
    model = mean_colour_model(tmp_path / "model.onnx", [1, 3, 8, 8])
    done = demo("--camera", tmp_path / "video9", "--model", model)
    assert done.returncode == 1
    assert "video9" in done.stderr and "Traceback" not in done.stderr


def test_bad_models_and_pictures_are_refused_by_name(daemon, tmp_path):
    junk = tmp_path / "junk.png"
    junk.write_text("neither a picture nor a model")
    good = mean_colour_model(tmp_path / "good.onnx", [1, 3, 8, 8])
    batch = mean_colour_model(tmp_path / "batch.onnx", [4, 3, 8, 8])
    for settings, message in [
        (Settings(model=tmp_path / "none.onnx"), "there is no model file .*none.onnx"),
        (Settings(model=junk), "junk.png is not an ONNX model"),
        (Settings(model=batch), r"must take one image.*\[4, 3, 8, 8\]"),
        (Settings(model=good, pictures=[junk]), "cannot read the picture .*junk.png"),
    ]:
        with pytest.raises(DemoError, match=message), running(settings):
            pass


def test_pictures_are_found_and_read_as_people_save_them(tmp_path):
    with pytest.raises(DemoError, match="no pictures in"):
        find_pictures([tmp_path])
    upright = Image.new("L", (160, 90), 200)
    upright.paste(40, (0, 0, 80, 90))
    exif = Image.Exif()
    exif[0x0112] = 6  # As a phone that was held on its side.
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "PHONE.JPG", exif=exif)
    upright.convert("CMYK").save(tmp_path / "print.jpeg")
    upright.convert("RGBA").save(tmp_path / "web.webp")
    Image.fromarray(np.asarray(upright).astype(np.uint16) << 8).save(tmp_path / "deep.png")
    (tmp_path / "._PHONE.JPG").write_text("a resource fork")
    (tmp_path / "notes.txt").write_text("not a picture")
    found = find_pictures([tmp_path])
    assert [path.name for path in found] == ["PHONE.JPG", "deep.png", "print.jpeg", "web.webp"]
    for path in found:
        stage_picture(path, tmp_path / "staged")
        green = np.asarray(Image.open(tmp_path / "staged"))[360, [100, 1180], 1]
        assert green.tolist() == pytest.approx([40, 200], abs=4), path


@pytest.mark.parametrize(
    "content",
    [
        "tench\ncafé, bar\n".encode(),
        "\ufefftench\r\n\r\ncafé, bar\r\n\r\n".encode(),
        "tench\r\ncafé, bar".encode("utf-16"),
        "tench\ncafé, bar".encode("cp1252"),
        'index;name\n1;"café, bar"\n0;tench\n;\n'.encode(),
        'wnid,Label,id,\nn1,tench,0,\nn2,"café, bar",1,\n'.encode(),
        "0,tench\n1,café, bar\n".encode(),
        '["tench", "café, bar"]'.encode(),
        '{"id2label": {"0": "tench", "1": "café, bar"}}'.encode(),
    ],
)
def test_labels_read_the_same_however_they_were_saved(tmp_path, content):
    (tmp_path / "labels").write_bytes(content)
    assert read_labels(tmp_path / "labels") == {0: "tench", 1: "café, bar"}


def test_fuzzed_labels_are_read_or_refused(tmp_path):
    chance, path, outcomes = random.Random(18), tmp_path / "labels", set()
    pieces = [
        *'[]{}",;:\t\n\r \0',
        "0",
        "1",
        "9" * 5000,
        "cat",
        "name",
        "id2label",
        "null",
        "\u00b2",
    ]
    for _ in range(3000):
        text = "".join(chance.choices(pieces, k=chance.randrange(12)))
        path.write_bytes(text.encode(chance.choice(["utf-8", "utf-16", "cp1252"])))
        try:
            labels = read_labels(path)
            assert all(type(key) is int and type(name) is str for key, name in labels.items())
            outcomes.add("read")
        except DemoError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_labels_that_do_not_fit_the_model_are_refused():
    with pytest.raises(DemoError, match="classes 0 to 1, but the 2 labels are numbered 1 to 2"):
        labels_for(2, {1: "a", 2: "b"})


def test_best_class_takes_logits_and_probabilities():
    assert best_class(np.log([[1, 3]]) - 5) == (1, pytest.approx(0.75))
    assert best_class(np.array([0.25, 0.75])) == (1, 0.75)
    assert best_class(np.array([64, 192], np.uint8)) == (1, 0.75)
