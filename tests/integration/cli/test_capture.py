"""`tensorheap capture` on vivid's odd formats and inputs. tests/system/vm has the usual ones."""

import fcntl
import struct
import subprocess

import pytest
from support import vivid
from support.daemon import BIN, wait_until

pytestmark = pytest.mark.vm

SELECT_INPUT = 0xC0045627
WEBCAM, HDMI = 0, 3
SIGNAL, TIMINGS = 0x00F0F000 + 62, 0x00F0F000 + 63
AS_SET, NO_SIGNAL, SELECTED = 0, 1, 4


def ask(request, *values):
    with open(vivid.node()) as camera:
        return fcntl.ioctl(camera, request, struct.pack(f"{len(values)}I", *values))


@pytest.fixture(autouse=True)
def as_it_was():
    yield
    ask(SELECT_INPUT, WEBCAM)
    vivid.show()


def capture(daemon, *options):
    return daemon.run(
        "capture", vivid.node(), "--stream", "s", "--frames", 1, *options, check=False
    )


@pytest.mark.parametrize("format", ["NV24", "RGB565", "SRGGB8", "SGBRG10", "SGRBG16"])
def test_a_green_picture_is_dumped_green(daemon, tmp_path, format):
    from PIL import Image

    vivid.show(vivid.GREEN)
    command = [BIN / "tensorheap", "capture", vivid.node(), "--stream", "s", "--format", format]
    with subprocess.Popen([*command, "--size", "320x180"]) as camera:
        try:
            wait_until(lambda: daemon.json("streams")["streams"], 100)
            daemon.run("dump", "s", "-o", tmp_path / "x.png", "--timeout", "100s")
        finally:
            camera.terminate()
    with Image.open(tmp_path / "x.png") as image:
        assert image.convert("RGB").getpixel((100, 100)) == pytest.approx((0, 255, 0), abs=3)


def test_a_format_that_we_lack_is_not_blamed_on_the_camera(daemon):
    assert "tensorheap cannot describe that format" in capture(daemon, "--format", "YVYU").stderr


def test_the_drivers_own_buffers_can_be_declared_contiguous(start_daemon):
    daemon = start_daemon("devices.npu.contiguous = true")
    options = ["--memory", "driver", "--device", "npu", "--format", "YUYV"]
    assert "say so with --contiguous" in capture(daemon, *options).stderr
    assert (done := capture(daemon, *options, "--contiguous")).returncode == 0, done.stderr


def test_an_hdmi_input_is_followed_through_a_change_of_mode(daemon, client):
    ask(SELECT_INPUT, HDMI)
    ask(vivid.SET_CONTROL, SIGNAL, NO_SIGNAL)
    assert "has no signal" in capture(daemon).stderr
    ask(vivid.SET_CONTROL, SIGNAL, SELECTED)
    ask(vivid.SET_CONTROL, TIMINGS, 0)
    subscriber, sizes = client.subscribe("s", depth=1), set()
    command = [BIN / "tensorheap", "capture", vivid.node(), "--stream", "s", "--format", "YUYV"]
    with subprocess.Popen(command) as camera:
        try:
            for _ in range(200):
                with subscriber.receive(timeout=100) as frame:
                    sizes.add((frame.layout.width, frame.layout.height))
                if len(sizes) == 2:
                    break
                ask(vivid.SET_CONTROL, TIMINGS, 2)
        finally:
            camera.terminate()
            camera.wait()
            ask(vivid.SET_CONTROL, SIGNAL, AS_SET)
    assert len(sizes) == 2 and camera.returncode == 0
