"""Installs the package as a stranger would, into new environments outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support.daemon import ROOT

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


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


def install(requirement, folder):
    venv = folder / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip("--python", venv / "bin" / "python", "install", "--no-compile", requirement, folder=folder)
    return venv


def assert_pipeline_runs(venv):
    folder = venv.parent
    shutil.copy(ROOT / "examples" / "python" / "pipeline.py", folder)
    bare = {"env": {"PATH": str(venv / "bin")}, "cwd": folder}
    where = run("python", "-c", "import tensorheap; print(tensorheap.__file__)", **bare)
    assert Path(where).is_relative_to(venv)
    lines = run("tensorheap", "run", "--", "python", "pipeline.py", **bare).splitlines()
    assert lines == ["frame 0: brightness 10", "frame 1: brightness 20", "frame 2: brightness 30"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as it is, committed to a repository of its own."""
    copy = tmp_path_factory.mktemp("repository")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), names.split("\0")):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, "init")
    run(*git, "add", "--all")
    run(*git, "commit", "--no-gpg-sign", "--message", "Snapshot")
    return f"git+{copy.as_uri()}"


def test_pip_install_from_git_runs_a_pipeline(repository, tmp_path):
    assert_pipeline_runs(install(repository, tmp_path))


def test_the_wheel_carries_its_libraries_and_runs_a_pipeline(repository, tmp_path):
    pip("wheel", "--no-deps", "--wheel-dir", "built", repository, folder=tmp_path)
    (built,) = (tmp_path / "built").glob("*.whl")
    with_patchelf = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    run("auditwheel", "repair", "--wheel-dir", tmp_path / "dist", built, env=with_patchelf)
    (wheel,) = (tmp_path / "dist").glob("*manylinux*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"tensorheap/py.typed", "tensorheap/_native.pyi"} <= set(names)

    venv = install(wheel, tmp_path)
    assert_pipeline_runs(venv)
    programs = [*venv.rglob("tensorheap.scripts/*"), *venv.rglob("tensorheap/_native*.so")]
    assert len(programs) == 3
    for program in programs:
        needed = [line for line in run("ldd", program).splitlines() if "=>" in line]
        outside = {line.split(".so")[0].strip() for line in needed if str(venv) not in line}
        assert outside <= {"libatomic", "libc", "libgcc_s", "libm", "libstdc++", "libz"}
