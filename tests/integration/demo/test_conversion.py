"""The demo's second stage gives the right pixels, on the CPU and in the shader."""

import re
import subprocess
import sys

import numpy as np
import pytest
from integration.demo.test_demo import demo
from support import colors, vivid
from support.daemon import BIN, ROOT
from support.models import save_model

import tensorheap as th

sys.path.insert(0, str(ROOT))
from examples.demo.pipeline import Settings, running

PROGRAMS = ["demo_convert", "demo_convert_on_gpu"]


@pytest.fixture(autouse=True)
def validated(monkeypatch, capfd):
    monkeypatch.setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
    yield
    assert "Validation" not in capfd.readouterr().out


@pytest.fixture(params=PROGRAMS)
def convert(request, daemon, tmp_path):
    """Gives the tensor that a stage makes of each (layout, planes), with 8 x 4 pixels."""

    def run(pictures, dtype="uint8", axes="nhwc", order="rgb"):
        (tmp_path / "table").write_bytes(np.tile(np.arange(256), 3).astype(dtype).tobytes())
        command = [
            BIN / request.param,
            "lossless",
            dtype,
            axes,
            order,
            "8",
            "4",
            tmp_path / "table",
        ]
        with th.connect() as client, subprocess.Popen(["stdbuf", "-oL", *command]) as stage:
            try:
                tensors = client.subscribe("tensors", policy="lossless")
                for layout, planes in pictures:
                    with client.publish("camera", layout) as camera:
                        camera.wait_for_subscribers(timeout=60)
                        camera.send(planes)
                        with tensors.receive(timeout=60) as frame, frame.read() as tensor:
                            yield tensor[0].astype(float)
            finally:
                stage.kill()

    return run


def noise(*shape):
    return np.random.default_rng(sum(shape)).integers(0, 256, shape, np.uint8)


def expected(y, u, v, color, full):
    """From 40 x 16 pixels, of which the middle 32 count."""
    whole = (each.repeat(16 // len(each), 0).repeat(40 // each.shape[1], 1) for each in (y, u, v))
    return colors.to_rgb(*(colors.resized(each[:, 4:36], 4, 8) for each in whole), color, full)


def yuv_pictures():
    y, half, tall, whole = noise(16, 40), noise(8, 20, 2), noise(16, 20, 2), noise(16, 40, 2)
    packed = np.stack([y, tall.reshape(16, 40)], -1)
    return {
        "NV12": ((y, half), half),
        "NV21": ((y, half[..., ::-1].copy()), half),
        "I420": ((y, half[..., 0].copy(), half[..., 1].copy()), half),
        "NV24": ((y, whole), whole),
        "YUYV": (packed, tall),
        "UYVY": (packed[..., ::-1].copy(), tall),
    }, y


def test_each_format_in_each_color_is_within_rounding_of_the_standard(convert):
    formats, y = yuv_pictures()
    cases = [(format, *color) for format in formats for color in colors.USUAL]
    pictures = [
        (th.Image(format, 40, 16, color=color, full_range=full), formats[format][0])
        for format, color, full in cases
    ]
    for (format, *color), tensor in zip(cases, convert(pictures), strict=True):
        chroma = formats[format][1]
        wanted = expected(y, chroma[..., 0], chroma[..., 1], *color)
        assert tensor == pytest.approx(wanted, abs=0.51), (format, color)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_each_size_of_element_with_channels_first_and_blue_first(convert, dtype):
    pixels = noise(4, 8, 4)
    (tensor,) = convert([(th.Image("RGBA", 8, 4), pixels)], dtype, "nchw", "bgr")
    np.testing.assert_array_equal(tensor, pixels[..., 2::-1].transpose(2, 0, 1))


@pytest.mark.parametrize(
    "options",
    [["--gpu"], pytest.param(["--gpu", "--runtime", "openvino"], marks=pytest.mark.full)],
    ids=" ".join,
)
def test_the_demo_still_names_a_cat_a_cat(options):
    done = demo("--frames", "6", *options)
    assert done.returncode == 0, done.stderr
    assert re.search(r"chelsea\.png +\d+% .*\bcat\b", done.stdout), done.stdout
    assert "Validation" not in done.stdout


@pytest.mark.vm
@pytest.mark.timeout(800)
def test_a_camera_the_shader_and_openvino_work_on_the_same_dma_bufs(daemon, tmp_path):
    graph = "twice (float[1, 9, 16, 3] x) => (float[1, 9, 16, 3] y) { y = Add(x, x) }"
    model = save_model(tmp_path / "model.onnx", graph)
    stages = {"gpu": True, "runtime": "openvino", "policy": "latest"}
    settings = Settings(model=model, camera=vivid.node(), mean=[0], std=[1], **stages)

    def on_the_cpu(frame):
        with frame.read() as pixels:
            planes = pixels[..., 0], pixels[:, 0::2, 1], pixels[:, 1::2, 1]
            means = (colors.resized(plane, 9, 16) for plane in planes)
            return colors.to_rgb(*means, frame.layout.color, frame.layout.full_range)

    def compare(pipeline, camera):
        """Gives a frame's layout and its tensor, once the picture has changed."""
        for _ in range(3):
            camera.receive(timeout=300).release()
        with camera.receive(timeout=300) as frame:
            assert frame.layout.format == "YUYV"
            layout, wanted, since = frame.layout, on_the_cpu(frame), frame.timestamp
        while (outcome := pipeline.next_outcome(600)).trace.captured < since:
            pass
        assert outcome.scores[0] / 2 == pytest.approx(wanted, abs=1)
        return layout, outcome.scores[0] / 2

    with running(settings) as pipeline, th.connect() as client:
        camera = client.subscribe("camera", depth=1, hold=1)
        pipeline.next_outcome(600)
        for color, full in colors.USUAL:
            pipeline.kill("source")
            vivid.show(vivid.BARS, color, full)
            pipeline.start("source")
            layout, tensor = compare(pipeline, camera)
            assert (layout.color, layout.full_range) == (color, full)
            # The bars are at 75%, and this one is red.
            assert tensor[4, 10] == pytest.approx([191, 0, 0], abs=3)

        source, shader, runtime = (
            vivid.dma_bufs_of(pipeline.stages[name].pid)
            for name in ("source", "convert", "classify")
        )
        assert source & shader and shader & runtime
        # Written after the imports, into the same buffers.
        vivid.show(vivid.GREEN, color, full)
        assert compare(pipeline, camera)[1][4, 10] == pytest.approx([0, 255, 0], abs=3)
        assert vivid.dma_bufs_of(pipeline.stages["source"].pid) >= source
    vivid.show()
