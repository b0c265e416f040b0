"""A clone on a minimal Debian 13, where ./dev must install all that it needs."""

import os

import pytest
from support.daemon import ROOT
from system.packages.pipeline import run

pytestmark = [
    pytest.mark.full,
    pytest.mark.timeout(5400),
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can enter another system"),
]


def in_debian_13(*command):
    return run(ROOT / "dev", "in-debian", "trixie", "env", "OPTIMIZE=-O0", *command)


def test_it_is_debian_13():
    assert in_debian_13("cat", "/etc/debian_version").startswith("13.")


def test_the_quick_tests_pass():
    output = in_debian_13("./dev", "test")
    assert "100% tests passed" in output
    assert " passed" in output.splitlines()[-1]


def test_the_demo_runs():
    assert "frames" in in_debian_13("./dev", "demo")


def built_with(groups, script):
    return in_debian_13(
        "bash", "-ec", f"source tools/lib.sh; need build test {groups}; ./dev build; {script}"
    )


def test_the_elements_pass_on_gstreamer_1_26():
    tests = "build/venv/bin/python -m pytest -m 'not vm' tests/integration/gstreamer"
    output = built_with("gstreamer", f"gst-launch-1.0 --version; TENSORHEAP_SKIPS_FAIL=1 {tests}")
    assert "GStreamer 1.26" in output and " passed" in output.splitlines()[-1]


def test_libcameras_virtual_camera_captures_into_a_stream():
    check = "build/venv/bin/python tests/system/elsewhere/virtual_camera.py"
    programs = "build/release/bin"
    output = built_with(
        "libcamera", f"{programs}/tensorheap run -- {check} {programs}/example_libcamera"
    )
    assert "('NV12', 640, 480) 20 frames with bars" in output
