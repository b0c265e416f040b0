"""Cross builds for Arm, run under qemu-user and on Debian 13's kernels in a virtual machine."""

import re

import pytest
from support.daemon import BIN, ROOT
from system.packages.pipeline import EXPECTED, run, run_pipeline

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]

EMULATORS = {"arm64": "qemu-aarch64", "armhf": "qemu-arm"}
PROGRAMS = ["ring_test", "word_size_test", "consumer_pipeline"]


def dev(*arguments):
    return run("env", "OPTIMIZE=-O0", ROOT / "dev", *arguments)


@pytest.fixture(scope="module", params=EMULATORS)
def emulated(request):
    """Gives the command for a program. The build takes warnings for errors."""
    name = request.param
    dev("build-for", name, "all", *PROGRAMS)
    emulator = [EMULATORS[name], "-L", ROOT / "build" / f"{name}-root"]
    return lambda program: [*emulator, ROOT / "build" / name / "bin" / program]


@pytest.mark.parametrize("program", ["ring_test", "word_size_test"])
def test_these_pass(emulated, program):
    assert re.search(r"PASSED +\] [1-9]\d* test", run(*emulated(program)))


def test_a_pipeline_runs_against_the_native_daemon(emulated):
    assert run_pipeline(BIN / "tensorheap", *emulated("consumer_pipeline")) == EXPECTED


def test_one_command_makes_the_arm64_packages(tmp_path):
    folder = ROOT / "build" / "arm64" / "packages"
    for stale in folder.glob("*.deb"):
        stale.unlink()
    dev("package", "--arch", "arm64")
    packages = {path.name.split("_")[0]: path for path in folder.glob("*.deb")}
    libraries = {"libtensorheap1", "libtensorheap-adapters1", "libtensorheap-dev"}
    assert packages.keys() == {"tensorheap", "tensorheap-plan", *libraries}
    for package in packages.values():
        assert run("dpkg-deb", "--field", package, "Architecture") == "arm64\n"
        run("dpkg-deb", "--extract", package, tmp_path)

    def depends(name):
        entries = run("dpkg-deb", "--field", packages[name], "Depends").split(", ")
        return {entry.split()[0] for entry in entries}

    runtimes = {"libc6", "libgcc-s1", "libstdc++6"}
    assert depends("libtensorheap1") == {*runtimes, "libnghttp2-14", "libprotobuf-c1", "libcsv3"}
    assert any(name.startswith("libgrpc++") for name in depends("tensorheap"))
    assert "AArch64" in run("readelf", "-h", tmp_path / "usr/lib/libtensorheap.so.1")
    assert list(tmp_path.glob("usr/share/man/man1/tensorheap-ls.1*"))
    emulator = ["qemu-aarch64", "-L", ROOT / "build" / "arm64-root"]
    for program in ["tensorheap", "tensorheapd"]:
        assert run(*emulator, tmp_path / "usr/bin" / program, "--version").startswith(program)


@pytest.mark.parametrize(("kernel", "page_kib"), [("arm64", 4), ("arm64-16k", 16)])
def test_heaps_and_capture_work_on_debian_13s_kernels(kernel, page_kib):
    output = dev("vm-test", "--kernel", kernel)
    assert f"on aarch64, with pages of {page_kib} KiB" in output
    passed = "\n".join(line for line in output.splitlines() if line.startswith("[       OK ]"))
    for tested in ["udmabuf", "drm_card0", "Capture."]:
        assert tested in passed


def test_the_manuals_recipe_builds_the_client():
    dev("build-for", "arm64", "tensorheap_base")
    page = (ROOT / "docs" / "install.md").read_text()
    recipe = re.search(r"^    cmake [^\n]*--toolchain.*?\n$", page, re.MULTILINE | re.DOTALL)[0]
    # A build type without flags is unoptimised.
    run("env", "CMAKE_BUILD_TYPE=None", "sh", "-ec", recipe, cwd=ROOT)
    assert "AArch64" in run("readelf", "-h", ROOT / "build/arm/lib/libtensorheap.so")
