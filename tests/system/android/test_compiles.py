"""The client and the heaps compile as for Android: with Clang and libc++.

No package of Debian has bionic's headers. ANDROID_SYSROOT names a folder with them in usr/include,
such as the NDK's sysroot. Without it the C library is this machine's.
"""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.daemon import BUILD, ROOT
from system.android.debian import binary_package, run

INCLUDED = ["base", "base/include", "client", "client/include", "heaps/include", "heaps/src"]
INCLUDED += ["bindings/c/include", "gpu/include", "adapters/cuda/include"]
LIBRARIES = ["tl", "nghttp2", "protobuf-c"]


def sources(folder):
    return sorted(path for path in (ROOT / folder).rglob("*.cpp") if path.name != "drm_dumb.cpp")


@pytest.fixture(scope="module")
def compiler(tmp_path_factory):
    # Installing it would remove the libunwind that GStreamer's headers depend on.
    [libcxx] = binary_package("libc++-19-dev").glob("usr/lib/llvm-19/include/c++/v1")
    command = ["clang++-19", "-std=c++20", "-fsyntax-only", "-Wall", "-Wextra", "-Werror"]
    command += ["-Wno-missing-field-initializers", '-DTENSORHEAP_VERSION="0"', "-nostdinc++"]
    command += ["-DTENSORHEAP_HAS_VULKAN=1"]
    command += ["-isystem", libcxx, "-isystem", BUILD / "proto"]
    command += [f"-I{ROOT / folder}" for folder in INCLUDED]
    if sysroot := os.environ.get("ANDROID_SYSROOT"):
        # These alone, so that no header of glibc can stand in for one that bionic lacks.
        libraries = tmp_path_factory.mktemp("libraries")
        for name in LIBRARIES:
            (libraries / name).symlink_to(Path("/usr/include") / name)
        command += ["--target=aarch64-linux-android30", f"--sysroot={sysroot}"]
        command += ["-isystem", libraries]
    return command


@pytest.mark.full
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("folder", ["base", "heaps"])
def test_each_file_compiles(compiler, folder):
    with ThreadPoolExecutor(int(os.environ.get("JOBS", os.cpu_count()))) as pool:
        assert list(pool.map(lambda source: run(*compiler, source), sources(folder)))


@pytest.mark.full
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("folder", ["client", "bindings/c"])
def test_it_compiles_as_the_one_unit_that_it_is_built_as(compiler, folder):
    unit = "".join(f'#include "{source}"\n' for source in sources(folder))
    assert unit
    run(*compiler, "-xc++", "-", input=unit)


def test_what_bionic_lacks_is_used_only_where_it_is_provided_for():
    glibc_only = re.compile(
        r"program_invocation_\w+|secure_getenv|get_current_dir_name|strerror(?:name|desc)_np"
        r"|pthread_cancel|shm_open|<execinfo\.h>|<gnu/"
    )
    for folder in ["base", "client", "heaps", "bindings/c"]:
        for path in (ROOT / folder).rglob("*.[ch]pp"):
            text = path.read_text()
            assert "__BIONIC__" in text or not glibc_only.search(text), path
