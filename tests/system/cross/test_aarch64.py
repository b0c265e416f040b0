"""The client, cross-compiled for aarch64 and run under qemu-user."""

import os
import re

import pytest
from support.daemon import BIN, ROOT
from system.packages.debian import unpacked
from system.packages.pipeline import EXPECTED, run, run_pipeline

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

LIBRARIES = [
    "libnghttp2-dev",
    "libnghttp2-14",
    "libprotobuf-c-dev",
    "libprotobuf-c1",
    "libexpected-dev",
    "libflatbuffers-dev",
    "libgtest-dev",
    "libgmock-dev",
]


@pytest.fixture(scope="module")
def target_root():
    return unpacked(*LIBRARIES, architecture="arm64")


@pytest.fixture(scope="module")
def programs(target_root):
    build = ROOT / "build" / "aarch64"
    toolchain = ROOT / "packaging" / "aarch64-linux-gnu.cmake"

    settings = [f"-DTARGET_ROOT={target_root}", "-DTENSORHEAP_DAEMON=OFF", "-DTENSORHEAP_TESTS=ON"]
    settings += ["-DCMAKE_CXX_FLAGS_RELEASE=-O1", "-DTENSORHEAP_WERROR=ON"]
    run("cmake", "-G", "Ninja", "-S", ROOT, "-B", build, "--toolchain", toolchain, *settings)
    jobs = os.environ.get("JOBS", os.cpu_count())
    run("cmake", "--build", build, "-j", jobs, "--target", "ring_test", "consumer_pipeline")
    return build / "bin"


@pytest.fixture
def emulator(target_root):
    libraries = target_root / "usr" / "lib" / "aarch64-linux-gnu"
    return ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", f"LD_LIBRARY_PATH={libraries}"]


def test_the_ring_tests_pass(programs, emulator):
    assert "AArch64" in run("readelf", "-h", programs / "ring_test")
    assert re.search(r"PASSED +\] [1-9]\d* tests", run(*emulator, programs / "ring_test"))


def test_a_pipeline_runs_against_the_native_daemon(programs, emulator):
    program = programs / "consumer_pipeline"
    assert run_pipeline(BIN / "tensorheap", *emulator, program) == EXPECTED
