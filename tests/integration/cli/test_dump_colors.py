"""An image's color travels with it, as far as `dump`."""

import pickle

import numpy as np
import pytest
from PIL import Image
from support import colors

import tensorheap as th


def dumped(daemon, source, tmp_path, *options):
    daemon.run("dump", source, "-o", tmp_path / "x.png", *options)
    with Image.open(tmp_path / "x.png") as image:
        return np.asarray(image)


@pytest.mark.parametrize("format", ["NV12", "NV24"])
@pytest.mark.parametrize(("color", "full"), [*colors.USUAL, ("bt2020", False)])
def test_through_a_stream_and_a_restart(daemon, client, tmp_path, format, color, full):
    layout = th.Image(format, 16, 8, color=color, full_range=full)
    assert pickle.loads(pickle.dumps(layout)).color == color
    publisher = client.publish("s", layout, retain=1)
    with publisher.acquire() as frame, frame.write() as (luma, chroma):
        luma[:], chroma[:] = 130, (90, 60)
        frame.send()
    daemon.crash()
    seen = client.subscribe("s", layout=th.Image(format, 16, 8)).receive(timeout=30).layout
    assert (seen.color, seen.full_range) == (color, full)
    expected = colors.to_rgb(130, 90, 60, color, full)
    assert dumped(daemon, "s", tmp_path)[3, 5] == pytest.approx(expected, abs=0.51)
    overridden = dumped(daemon, "s", tmp_path, "--yuv", "jpeg")[3, 5]
    assert overridden == pytest.approx(colors.to_rgb(130, 90, 60, "bt601", True), abs=0.51)


def test_two_stated_colors_must_agree_and_a_misspelt_one_is_named(client):
    publisher = client.publish("s", th.Image("NV12", 16, 8, color="BT.709"))
    with pytest.raises(th.LayoutMismatch, match="bt709"):
        client.subscribe("s", layout=th.Image("NV12", 16, 8, color="bt601"))
    assert publisher.layout.color == "bt709"
    with pytest.raises(th.Error, match=r"unknown color.*srgb"):
        client.allocate(th.Image("NV12", 16, 8, color="srgb"))


def test_rgb565(daemon, client, tmp_path):
    buffer = client.allocate(th.Image("RGB565", 3, 1))
    with buffer.write() as pixels:
        pixels.flat = [0xF800, 0x07E0, 0x001F]
    assert dumped(daemon, buffer.id, tmp_path).tolist() == [(255 * np.eye(3)).tolist()]


@pytest.mark.parametrize("order", ["RGGB", "BGGR", "GRBG", "GBRG"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_bayer_has_a_sample_for_each_pixel(client, order, bits):
    with client.allocate(th.Image(f"S{order}{bits}", 6, 4)).write() as samples:
        assert samples.shape[:2] == (4, 6) and samples.itemsize == (1 if bits == 8 else 2)
