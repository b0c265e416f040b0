"""pip builds the package from a repository, with the system's compiler and libraries."""

import os
import shutil
import sys

import pytest
from support.daemon import ROOT
from system.wheel.installs import assert_programs_work, copy_from_checkout, run

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]


def pip(*arguments, folder):
    """Runs pip with the compiler flags of the release preset, so that ccache has the objects."""
    launcher = f"env;CCACHE_BASEDIR={folder};CCACHE_NOHASHDIR=1;ccache"
    env = {
        **os.environ,
        "TMPDIR": str(folder),
        "CC": "cc",
        "CXX": "c++",
        "CMAKE_C_COMPILER_LAUNCHER": launcher,
        "CMAKE_CXX_COMPILER_LAUNCHER": launcher,
        "CMAKE_ARGS": "-DTENSORHEAP_WERROR=ON",
        "CMAKE_BUILD_PARALLEL_LEVEL": os.environ.get("JOBS", str(os.cpu_count())),
    }
    run(sys.executable, "-m", "pip", *arguments, "--no-cache-dir", env=env, cwd=folder)


@pytest.fixture
def repository(tmp_path_factory):
    """The working tree as it is, committed to a repository of its own."""
    copy = tmp_path_factory.mktemp("repository")
    copy_from_checkout(copy)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, "init")
    run(*git, "add", "--all")
    run(*git, "commit", "--no-gpg-sign", "--message", "Snapshot")
    return f"git+{copy.as_uri()}"


def test_pip_install_from_git_runs_a_pipeline_and_a_service(repository, tmp_path):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip("--python", venv / "bin" / "python", "install", "--no-compile", repository, folder=tmp_path)
    assert_programs_work(venv, tmp_path)
    script = shutil.copy(ROOT / "examples" / "python" / "with_services.py", tmp_path)
    command = [venv / "bin" / "tensorheap", "run", "--", venv / "bin" / "python", script]
    assert run(*command, cwd=tmp_path, env={"PATH": os.defpath}) == f"{list(range(10))}\n"
