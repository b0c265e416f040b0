"""The daemon and the CLI, built by Clang against conda-forge's gRPC, protobuf, Boost and spdlog."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from support.daemon import BIN, BUILD, ROOT
from system.packages.pipeline import run

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]

NEWEST = ROOT / "build" / "newest"
PROGRAMS = ["tensorheapd", "tensorheap"]


@pytest.fixture(scope="module")
def build():
    """The usual build with those two programs, in a folder that every user can reach."""
    if not any(map(shutil.which, ["micromamba", "mamba", "conda"])):
        pytest.skip("none of micromamba, mamba and conda is installed")
    run(ROOT / "dev", "build-for", "newest", "tensorheapd", "tensorheap_cli")
    prefix = (ROOT / "build" / "newest-root").resolve()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        libraries = folder / "newest"
        libraries.mkdir()
        (folder / "lib").symlink_to(BUILD / "lib")
        (folder / "bin").mkdir()
        for program in BIN.iterdir():
            if program.name not in PROGRAMS:
                (folder / "bin" / program.name).symlink_to(program)
        for program in PROGRAMS:
            copy = shutil.copy(NEWEST / "bin" / program, folder / "bin")
            for library in re.findall(r"=> (/\S+)", run("ldd", copy)):
                if Path(library).resolve().is_relative_to(prefix):
                    shutil.copy(library, libraries)
            run(Path(sys.executable).with_name("patchelf"), "--set-rpath", libraries, copy)
        yield folder


def test_it_has_none_of_debians_versions_of_them(build):
    loaded = run("ldd", build / "bin" / "tensorheapd")
    for library in ["grpc++", "protobuf", "spdlog"]:
        assert f"{build}/newest/lib{library}.so" in loaded
    # The first gRPC that names no connection after its descriptor.
    assert int(re.search(r"libgrpc\+\+\.so\.1\.(\d+)", loaded)[1]) >= 74


@pytest.mark.parametrize("tests", ["protocol", "access", "faults/test_restart.py", "metrics"])
def test_these_pass(build, tests):
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not full and not vm"]
    environment = {**os.environ, "TENSORHEAP_BUILD": str(build)}
    run(*command, f"tests/integration/{tests}", cwd=ROOT, env=environment)
