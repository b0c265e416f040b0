"""Our declarations of AHardwareBuffer, against the header in Debian's android-platform-tools."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.daemon import ROOT
from system.android.debian import source_headers

pytestmark = [pytest.mark.full, pytest.mark.timeout(1200)]

CHECKS = (Path(__file__).parent / "declarations.cpp.in").read_text()
OURS = (ROOT / "base" / "memory" / "native_window.hpp").read_text()
LOOKED_UP = re.findall(
    r'"(AHardwareBuffer_\w+)",\s+found\.(\w+)',
    (ROOT / "base" / "memory" / "native_window.cpp").read_text(),
)


@pytest.fixture(scope="module")
def headers():
    return source_headers(
        "android-platform-tools",
        {
            "android/hardware_buffer.h": "*/nativewindow/include/android/hardware_buffer.h",
            "android/rect.h": "*/arect/include/android/rect.h",
            "system/graphics-base-v1.1.h": "*/libsystem/include/system/graphics-base-v1.1.h",
        },
    )


def disagreements(headers):
    source = CHECKS + "".join(f"SAME_CALL({ours}, {real});\n" for real, ours in LOOKED_UP)
    command = ["g++", "-std=c++20", "-fsyntax-only", "-isystem", headers]
    command += [f"-I{ROOT}/base", f"-I{ROOT}/base/include"]
    command += ["-D__ANDROID_API__=30", "-D__INTRODUCED_IN(level)=", "-D_Nonnull=", "-D_Nullable="]
    if "FORMAT_R8_UNORM" in (headers / "android" / "hardware_buffer.h").read_text():
        command.append("-DHEADER_HAS_R8")
    done = subprocess.run([*command, "-xc++", "-"], input=source, capture_output=True, text=True)
    return done.stderr if done.returncode != 0 else ""


def test_constants_structs_and_calls_agree(headers):
    assert disagreements(headers) == ""


def test_nothing_that_we_declare_goes_unchecked():
    constants = re.findall(r"^inline constexpr \S+ (\w+)", OURS, re.MULTILINE)
    assert set(constants) == set(re.findall(r"static_assert\((\w+) ==", CHECKS))
    assert set(re.findall(r"\(\*(\w+)\)\(", OURS)) == {ours for _, ours in LOOKED_UP}


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"(FORMAT_BLOB +=) 0x21", r"\1 0x22"),
        (r"uint32_t( +layers;)", r"uint64_t\1"),
        (r"(_lock\([^)]*)uint64_t usage", r"\1uint32_t usage"),
    ],
)
def test_a_header_that_differs_is_noticed(headers, tmp_path, pattern, replacement):
    changed = shutil.copytree(headers, tmp_path / "headers")
    header = changed / "android" / "hardware_buffer.h"
    header.write_text(re.sub(pattern, replacement, header.read_text()))
    assert "static assertion failed" in disagreements(changed)
