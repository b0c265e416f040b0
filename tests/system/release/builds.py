"""The two builds that are set against each other: this checkout's, and the release's."""

import dataclasses
import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.daemon import BUILD, ROOT

RELEASE_COMMIT = "9a9de03"
CACHE = ROOT / "build" / f"release-{RELEASE_COMMIT}"


@dataclasses.dataclass(frozen=True)
class Build:
    dir: Path

    @property
    def bin(self):
        return self.dir / "bin"

    @property
    def lib(self):
        return self.dir / "lib"

    @property
    def python(self):
        return self.dir / "python"


CURRENT = Build(BUILD)


def run(*command, **options):
    """Returns what the command printed. If it fails, so does the test, with that text."""
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def release_source():
    """The release's tree, taken from git once."""
    source = CACHE / "source"
    if not source.exists():
        known = subprocess.run(["git", "cat-file", "-e", RELEASE_COMMIT], cwd=ROOT)
        assert known.returncode == 0, f"this clone lacks {RELEASE_COMMIT}: git fetch --unshallow"
        draft = CACHE / "unpacking"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        run("git", "archive", "--output", CACHE / "source.tar", RELEASE_COMMIT, cwd=ROOT)
        run("tar", "-xf", CACHE / "source.tar", "-C", draft)
        (CACHE / "source.tar").unlink()
        draft.rename(source)
    return source


def release_build():
    """Builds the release's daemon, CLI, Python package and C example, unless they are given."""
    if given := os.environ.get("TENSORHEAP_RELEASE_BUILD"):
        return Build(Path(given).resolve())
    build = CACHE / "build"
    settings = {
        "TENSORHEAP_TESTS": "OFF",
        "TENSORHEAP_BENCH": "OFF",
        # Later compilers find more to warn of.
        "TENSORHEAP_WERROR": "OFF",
        "CMAKE_C_FLAGS_RELEASE": "-O0",
        "CMAKE_CXX_FLAGS_RELEASE": "-O0",
        "Python_EXECUTABLE": sys.executable,
    }
    definitions = [f"-D{name}={value}" for name, value in settings.items()]
    run("cmake", "-S", release_source(), "-B", build, "--preset", "release", *definitions)
    jobs = os.environ.get("JOBS", str(len(os.sched_getaffinity(0))))
    targets = ["tensorheapd", "tensorheap_cli", "tensorheap_python", "example_c"]
    run("cmake", "--build", build, "--parallel", jobs, "--target", *targets)
    return Build(build)
