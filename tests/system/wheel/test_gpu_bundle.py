"""The bundle of `./dev gpu-test`, on a Python 3.12 that has no packages."""

import os
import subprocess

import pytest
from support.daemon import BUILD, ROOT
from system.wheel.installs import run
from system.wheel.test_wheels import conda_prefix

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]


def test_it_is_small_and_all_but_pytorch_runs_from_it_on_the_double(tmp_path):
    run(ROOT / "dev", "gpu-test", "--bundle", bundle := tmp_path / "bundle")
    assert sum(path.stat().st_size for path in bundle.rglob("*")) < 50 << 20
    python = conda_prefix("python3.12", "python=3.12") / "bin" / "python"
    run(python, "-m", "venv", "--without-pip", tmp_path / "bare")
    env = {
        "PATH": os.defpath,
        "PYTHON": tmp_path / "bare/bin/python",
        "LD_LIBRARY_PATH": BUILD / "cuda",
    }
    done = subprocess.run([bundle / "run"], env=env, capture_output=True, text=True)
    failed = [line for line in done.stderr.splitlines() if line.startswith("gpu-test: failed: ")]
    assert [line.split(": ")[-1] for line in failed] == ["runtimes", "the benchmark of CUDA"], (
        done.stdout
    )
    assert "No module named 'torch'" in done.stderr and "staging copy" in done.stdout
