"""Builds that leave parts out. They share the release build's flags, and so its ccache."""

import json
import os
import re
import subprocess

import pytest
from support.daemon import ROOT

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

EXTRAS = ["TESTS", "BENCH", "EXAMPLES", "PYTHON"]
PARTS = ["PLANNER", "METRICS", "DRM", "CAPTURE", "VULKAN", "SYSTEMD"]


def off(*names):
    return [f"-DTENSORHEAP_{name}=OFF" for name in names]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def output(*command):
    done = run(*command)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def configure(folder, *settings):
    command = ["cmake", "--preset", "release", "--fresh", "-B", folder, *off(*EXTRAS), *settings]
    return run(*command, cwd=ROOT)


def targets(folder, *settings):
    done = configure(folder, *settings)
    assert done.returncode == 0, done.stderr
    listing = output("ninja", "-C", folder, "-t", "targets", "all")
    return set(re.findall(r"^(tensorheap\w*): phony", listing, re.MULTILINE))


def build(folder, *wanted):
    jobs = os.environ.get("JOBS", str(os.cpu_count()))
    output("cmake", "--build", folder, "--parallel", jobs, "--target", *wanted)


def test_the_client_builds_without_flatc():
    folder = ROOT / "build" / "client-alone"
    # A variable that is set keeps CMake from searching, so this is a machine without flatc.
    made = targets(folder, *off("DAEMON"), "-DFLATC=OFF", "-DFLATBUFFERS_INCLUDE_DIR=OFF")
    assert not [name for name in made if re.search("plan|arena|cli_|tflite", name)]
    build(folder, "tensorheap_client", "tensorheap_c")
    assert "flatbuffers" not in output("ninja", "-C", folder, "-t", "deps")


def test_the_client_alone_has_arenas_where_flatc_is_found(tmp_path):
    made = targets(tmp_path, *off("DAEMON"))
    assert "tensorheap_arena_shared" in made
    assert "tensorheap_plan" not in made


def test_the_plan_program_needs_no_daemon(tmp_path):
    made = targets(tmp_path, *off("DAEMON"), "-DTENSORHEAP_PLAN=ON")
    assert "tensorheap_plan" in made
    assert not {"tensorheapd", "tensorheap_cli"} & made


def test_without_libonnx_only_the_plan_program_goes(tmp_path):
    made = targets(tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_ONNX=ON")
    assert {"tensorheapd", "tensorheap_cli", "tensorheap_arena_shared"} <= made
    assert "tensorheap_plan" not in made


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("-DTENSORHEAP_PLANNER=ON -DFLATC=OFF", "TENSORHEAP_PLANNER is ON, and needs flatc"),
        ("-DTENSORHEAP_PLAN=ON -DTENSORHEAP_PLANNER=OFF", "needs TENSORHEAP_PLANNER"),
        ("-DTENSORHEAP_PLAN=ON -DCMAKE_DISABLE_FIND_PACKAGE_ONNX=ON", "needs libonnx"),
    ],
)
def test_a_part_that_is_asked_for_is_never_left_out_quietly(tmp_path, settings, cause):
    done = configure(tmp_path, *off("DAEMON"), *settings.split())
    assert done.returncode != 0
    assert cause in " ".join(done.stderr.split())


@pytest.fixture(scope="module")
def smallest():
    folder = ROOT / "build" / "smallest"
    assert "tensorheap_plan" not in targets(folder, *off(*PARTS))
    build(folder, "tensorheapd", "tensorheap_cli")
    return folder / "bin"


def test_the_smallest_daemon_links_none_of_the_parts_and_is_healthy(smallest):
    libraries = output("ldd", smallest / "tensorheapd", smallest / "tensorheap")
    assert not re.findall("lib(?:onnx|prometheus|civetweb|drm)", libraries)
    cli = smallest / "tensorheap"
    checks = json.loads(output(cli, "run", "--", cli, "doctor", "--json"))["checks"]
    assert {check["subject"]: check["status"] for check in checks}["heap host"] == "ok"


def test_it_says_what_it_lacks(smallest):
    cli = smallest / "tensorheap"
    assert "  capture " not in output(cli, "--help")
    done = run(cli, "capture", "/dev/video0", "--stream", "camera")
    assert done.returncode == 1
    assert "-DTENSORHEAP_CAPTURE=ON" in done.stderr


def test_it_says_that_it_cannot_serve_metrics(smallest, tmp_path):
    (tmp_path / "board.toml").write_text('metrics_address = "127.0.0.1:0"')
    done = run(smallest / "tensorheap", "run", "--config", tmp_path / "board.toml", "--", "true")
    assert "built without prometheus-cpp" in done.stderr
