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
