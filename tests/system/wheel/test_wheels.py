"""The wheels of ./dev wheel, on the oldest and the newest Python, outside the checkout."""

import json
import os
import re
import shutil
import zipfile
from pathlib import Path
from typing import NamedTuple

import pytest
from support.daemon import ROOT
from system.wheel.installs import assert_programs_work, copy_from_checkout, run

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]

#: For each, the name and packages of a conda prefix, and the NumPy to install. NumPy 2
#: needs a libstdc++, which the old system of one test lacks.
SYSTEMS = {
    "oldest": ("python3.10", "python=3.10", "numpy==1.24.0"),
    "3.11": ("python3.11-with-libstdcxx", "python=3.11", "libstdcxx", "numpy==2.0.*"),
    "newest": ("python-newest", "python>=3.14", "libstdcxx", "numpy"),
}
OWN_TESTS = [f"tests/integration/{name}" for name in ("arena", "pipelines", "python", "streams")]
#: What those tests import and read. None of it is the package.
THEIR_FILES = [
    *("pytest.ini", "tests/conftest.py", "tests/support", "tests/integration/faults"),
    *("base/include/tensorheap/result.hpp", "bindings/python/tensorheap/_native.pyi"),
    "examples/python",
]
#: They check the sources, or need other packages, which the newest Python may lack.
LEFT_OUT = [
    "test_public_apis.py",
    "test_wrong_values.py",
    "test_openvino.py",
    "test_onnxruntime.py",
    "test_opencv.py",
]
HERE = Path(__file__).parent
GLIBC = {"ld-linux-x86-64", "libc", "libdl", "libm", "libpthread", "libresolv", "librt", "libutil"}


class Installation(NamedTuple):
    interpreter: Path
    venv: Path


def conda_prefix(*arguments):
    script = 'source tools/lib.sh && conda_prefix "$@"'
    return Path(run("bash", "-c", script, "bash", *arguments, cwd=ROOT).strip())


def install(python, wheels, *arguments, **options):
    """pip chooses among the wheels, as it would from an index."""
    pip = [python, "-m", "pip", "install", "--only-binary", ":all:"]
    run(*pip, "--no-index", "--no-deps", "--find-links", wheels, "tensorheap", **options)
    run(*pip, "tensorheap", *arguments, **options)


@pytest.fixture(scope="module")
def wheels():
    run(ROOT / "dev", "wheel")
    return ROOT / "build" / "dist"


@pytest.fixture(scope="module", params=SYSTEMS)
def installed(request, wheels, tmp_path_factory):
    *python, numpy = SYSTEMS[request.param]
    interpreter, venv = conda_prefix(*python), tmp_path_factory.mktemp("venv")
    run(interpreter / "bin" / "python", "-m", "venv", venv)
    install(venv / "bin" / "python", wheels, numpy, "ml_dtypes", "pytest", "pytest-timeout")
    return Installation(interpreter, venv)


def test_three_wheels_serve_every_python_with_types_and_licences(wheels):
    tags = [wheel.stem.split("-", 2)[2] for wheel in sorted(wheels.glob("*.whl"))]
    pythons = ["cp310-cp310", "cp311-cp311", "cp312-abi3"]
    assert tags == [f"{python}-manylinux_2_28_x86_64" for python in pythons]
    for wheel in wheels.glob("*.whl"):
        names = zipfile.ZipFile(wheel).namelist()
        assert {"tensorheap/py.typed", "tensorheap/_native.pyi"} <= set(names)
        assert any(re.search("licenses/tensorheap/libgrpc.*LICENSE", name) for name in names)


def test_no_file_asks_the_system_for_more_than_glibc_2_28(wheels, tmp_path):
    for wheel in wheels.glob("*.whl"):
        zipfile.ZipFile(wheel).extractall(folder := tmp_path / wheel.stem)
        files = [path for path in folder.rglob("*") if path.is_file()]
        binaries = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
        carried = {path.name for path in binaries}
        assert {"tensorheap", "tensorheapd", "tensorheap-plan"} <= carried
        for binary in binaries:
            facts = run("readelf", "--wide", "--dynamic", "--version-info", binary)
            needed = set(re.findall(r"\(NEEDED\).*\[(.*)\]", facts)) - carried
            # The extension must unwind with the process's own libgcc, which every system has.
            allowed = GLIBC | {"libgcc_s"} if binary.name.startswith("_native") else GLIBC
            assert {name.split(".so")[0] for name in needed} <= allowed, binary
            minors = re.findall(r"Name: GLIBC_2\.(\d+)", facts)
            assert max(map(int, minors), default=0) <= 28, binary
            for paths in re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", facts):
                assert all(path.startswith("$ORIGIN") for path in paths.split(":")), binary


def test_the_programs_run_a_pipeline_and_make_a_plan(installed, tmp_path):
    assert_programs_work(installed.venv, tmp_path)


def test_the_packages_own_tests_pass_against_the_daemon_that_it_carries(installed, tmp_path):
    copy_from_checkout(tmp_path, *OWN_TESTS, *THEIR_FILES)
    for name in LEFT_OUT:
        (tmp_path / "tests" / "integration" / "python" / name).unlink()
    (tmp_path / "tests" / "integration" / "pipelines" / "test_users.py").unlink()
    env = {
        "PATH": f"{installed.venv / 'bin'}:{os.defpath}",
        "TENSORHEAP_BUILD": str(installed.venv),
    }
    command = ["python", "-m", "pytest", "-q", "-m", "not full and not vm", *OWN_TESTS]
    # That one builds its models with TFLite Micro.
    command += ["-k", "not two_models_that_run_in_turn"]
    summary = run(*command, env=env, cwd=tmp_path).splitlines()[-1]
    assert int(re.match(r"(\d+) passed", summary)[1]) > 200, summary


def test_a_service_and_its_caller_run_on_a_system_that_has_only_glibc_2_28(installed, tmp_path):
    glibc = conda_prefix("wheel") / "x86_64-conda-linux-gnu" / "sysroot" / "lib64"
    (root := tmp_path / "root").mkdir()
    (work := tmp_path / "work").mkdir()
    script = shutil.copy(ROOT / "examples" / "python" / "with_services.py", work)
    python, cli = installed.venv / "bin" / "python", installed.venv / "bin" / "tensorheap"

    def in_old_system(*command):
        enter = ["unshare", "--map-root-user", "--mount", "sh", HERE / "in_old_system.sh"]
        folders = [installed.interpreter, installed.venv, work]
        return run(*enter, root, glibc, *folders, "--", *command, env={"PATH": os.defpath})

    version = "import os; print(os.confstr('CS_GNU_LIBC_VERSION'), os.path.exists('/usr'))"
    assert in_old_system(python, "-c", version) == "glibc 2.28 False\n"
    assert in_old_system(cli, "run", "--", python, script) == f"{list(range(10))}\n"
    heaps = json.loads(in_old_system(cli, "run", "--", cli, "heaps", "--json"))
    assert "host" in [heap["name"] for heap in heaps["heaps"]]


def test_the_programs_are_found_and_work_after_an_install_for_one_user(wheels, tmp_path):
    python = conda_prefix(*SYSTEMS["newest"][:-1]) / "bin" / "python"
    home = {"PYTHONUSERBASE": str(tmp_path / "local")}
    install(python, wheels, env={**os.environ, **home, "PIP_USER": "1"})
    (tmp_path / "local" / "bin" / "python").symlink_to(python)
    assert_programs_work(tmp_path / "local", tmp_path, **home)
