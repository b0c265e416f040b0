"""`./dev demo --cameras N`, as its user meets it."""

import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from integration.demo.cameras import DEMO, ENV, square
from PIL import Image, ImageColor
from support.daemon import BIN, ROOT, stop, wait_until

sys.path.insert(0, str(ROOT))
from examples.demo.arguments import MAX_CAMERAS
from examples.demo.cameras import HEIGHT, WIDTH
from examples.demo.cameras.detector import overlaps
from examples.demo.cameras.drawing import COLOURS, LINE

# It may read the checkout wherever that is, but has the kernel's limits for an ordinary user.
UNPRIVILEGED = [
    *("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"),
    *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
]


def demo(*arguments, prefix=(), **env):
    command = [*prefix, BIN / "tensorheap", "run", "--", *DEMO, *map(str, arguments)]
    env = {**os.environ, **ENV, "PATH": f"{BIN}:{os.environ['PATH']}", **env}
    return subprocess.run(command, capture_output=True, text=True, env=env)


def drawn_box(path, camera, track=1):
    """Reads a box back from the picture. Its caption must be above it, or inside."""
    sheet = np.asarray(Image.open(path))
    row, column = divmod(camera, sheet.shape[1] // WIDTH)
    tile = sheet[row * (HEIGHT + LINE) + LINE :, column * WIDTH :][:HEIGHT, :WIDTH]
    rows, columns = np.nonzero((tile == ImageColor.getrgb(COLOURS[track - 1])).all(axis=2))
    bottom = columns[rows == rows.max()]
    return np.array([bottom.min(), rows.min() and rows.min() + LINE, bottom.max(), rows.max()])


def assert_no_result_lost(output):
    results, frames = map(int, re.search(r"(\d+) results for (\d+) frames", output).groups())
    assert results == frames > 0, output


@pytest.mark.parametrize("cameras", [1, 6, MAX_CAMERAS])
def test_each_camera_gets_its_own_boxes_and_kinds_without_privileges(squares, tmp_path, cameras):
    prefix = ["prlimit", "--nofile=1024", *(UNPRIVILEGED if os.geteuid() == 0 else [])]
    # After 49 frames a camera has panned back to where it began.
    done = demo("--cameras", cameras, "--frames", 49, "--fps", 0, *squares, prefix=prefix)
    assert done.returncode == 0 and not done.stderr, done.stderr
    assert f"{49 * cameras} results for {49 * cameras} frames" in done.stdout
    shares = re.findall(r"detector-\d: frames (\d+), batches \d+", done.stdout)
    assert sum(map(int, shares)) == 49 * cameras
    for camera in range(cameras):
        line = rf"cam/{camera} {camera:02}\.bmp +#1 class 0 100% \(class {camera % 3}\)\n"
        assert re.search(line, done.stdout), done.stdout
        box = drawn_box(tmp_path / "out" / "boxes.png", camera)
        assert box == pytest.approx(square(camera), abs=5)


def check_photographs(done, path):
    """The boxes are model-labelled, in the pixels of each camera's first frame."""
    assert done.returncode == 0, done.stderr
    for camera, label, kind, box in [
        (0, "person", "", (2, 14, 326, 480)),
        (1, "cup", "espresso|cup", (175, 20, 446, 315)),
        (2, "motorcycle", "moped|scooter|brake", (66, 68, 605, 408)),
    ]:
        caption = re.search(rf"cam/{camera} .*#(\d) {label} \d+% \([^)]*({kind})", done.stdout)
        assert caption, done.stdout
        assert overlaps(np.array(box), drawn_box(path, camera, int(caption[1]))) > 0.7


def test_boxes_are_drawn_on_the_objects_of_real_photographs(corpus, tmp_path):
    model, path = corpus / "models" / "fastestdet.onnx", tmp_path / "boxes.png"
    check_photographs(demo("--cameras", 3, "--frames", 1, "--model", model, "--output", path), path)


@pytest.mark.full
@pytest.mark.timeout(900)
def test_the_default_detector_comes_from_the_hub_and_finds_them_too(tmp_path):
    path = tmp_path / "boxes.png"
    done = demo("--cameras", 3, "--frames", 1, "--output", path)
    check_photographs(done, path)
    assert "facebook/detr-resnet-50" in done.stdout


def test_ctrl_c_lets_the_frames_through_and_writes_the_picture(running, tmp_path):
    running.ctrl_c()
    status, output, _ = running.end()
    assert status == 0
    assert_no_result_lost(output)
    assert Image.open(tmp_path / "out" / "boxes.png").width == 2 * WIDTH
    wait_until(lambda: not running.daemon.buffers())


def test_a_second_ctrl_c_ends_a_pipeline_that_is_stuck(running):
    stop(running.stages()["recorder"])
    running.ctrl_c()
    while "Ctrl-C again" not in running.process.stderr.readline():
        assert running.process.poll() is None
    running.ctrl_c()
    assert running.end()[0] == 130


def test_no_result_is_lost_with_a_detector_that_is_killed_with_work_in_hand(running):
    def busy_workers():
        services = running.daemon.json("streams")["services"]
        (workers,) = (each["workers"] for each in services if each["name"] == "detect")
        return [worker["pid"] for worker in workers if worker["held"] + worker["lag"]]

    detectors = {pid for name, pid in running.stages().items() if name.startswith("detector")}
    for pid in detectors:
        stop(pid)
    victim = wait_until(busy_workers)[0]
    os.kill(victim, signal.SIGKILL)
    os.kill(*detectors - {victim}, signal.SIGCONT)
    running.read_until("its work goes to the other")
    running.wait_for_more_results()
    running.ctrl_c()
    status, output, errors = running.end()
    assert status == 0, errors
    assert_no_result_lost(output)


def test_no_result_is_lost_when_the_daemon_crashes(running):
    running.daemon.crash()
    running.wait_for_more_results()
    running.ctrl_c()
    status, output, errors = running.end()
    assert status == 0, errors
    assert_no_result_lost(output)


@pytest.mark.parametrize(
    "victims",
    [["camera-1"], ["tracker-2"], ["classifier"], ["recorder"], ["detector-0", "detector-1"]],
    ids="+".join,
)
def test_a_stage_that_dies_is_named_and_ends_the_others(running, victims):
    stages = running.stages()
    for name in victims:
        os.kill(stages[name], signal.SIGKILL)
    status, _, errors = running.end()
    assert status == 1
    assert re.search(rf"demo: ({'|'.join(victims)}) \(pid \d+\) was ended by signal 9", errors)


def test_no_stage_outlives_a_demo_that_is_killed(running):
    running.process.kill()
    assert running.end()[0] == -signal.SIGKILL


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--cameras", 0], f"from 1 to {MAX_CAMERAS}"),
        (["--cameras", MAX_CAMERAS + 1], f"from 1 to {MAX_CAMERAS}"),
        (["--cameras", 1, "--camera", "video0"], "cannot be combined with --camera"),
        (["--cameras", 1, "--bgr"], "describe a --model"),
        (["--output", "boxes.png"], "go with --cameras"),
        (["--cameras", 1, "--output", "nowhere/boxes.png"], "boxes.png: No such file"),
        (["--cameras", 1, "--output", "boxes.txt"], "must end in .png or .jpg"),
        (["--cameras", 1, "--model", "none.onnx"], "there is no model file none.onnx"),
    ],
)
def test_bad_arguments_are_refused_before_anything_starts(arguments, message):
    done = demo(*arguments)
    assert done.returncode in (1, 2) and done.stdout == ""
    assert message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "group"),
    [
        ([], ""),
        (["--cameras=6"], "demo-detr\n"),
        (["--cameras", "6", "--model", "detector.onnx"], ""),
        (["--cameras", "600"], ""),
    ],
)
def test_pytorch_is_installed_only_for_the_default_detector(arguments, group):
    command = [sys.executable, "-m", "examples.demo.arguments", *arguments]
    assert subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout == group
