"""tests/gpu on the double of CUDA and on lavapipe, and what happens without a driver."""

import os
import subprocess
import sys

import pytest
from support.daemon import BUILD, ROOT

import tensorheap as th


@pytest.mark.parametrize("name", ["cuda", "double", "vulkan"])
def test_these_pass(name):
    command = [sys.executable, "-m", "pytest", "-q", f"tests/gpu/test_{name}.py"]
    env = {**os.environ, "LD_LIBRARY_PATH": str(BUILD / "cuda"), "TENSORHEAP_SKIPS_FAIL": "1"}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("heap", "variable", "named"),
    [
        ("cuda:0", "LD_LIBRARY_PATH", "libcuda.so.1"),
        ("vulkan:0", "LD_LIBRARY_PATH", "no Vulkan loader.*libvulkan1"),
        ("vulkan:0", "VK_ICD_FILENAMES", "no driver.*mesa-vulkan-drivers"),
    ],
)
def test_a_missing_driver_is_named_and_harms_no_other_heap(
    start_daemon, tmp_path, heap, variable, named
):
    # An empty file hides the machine's own library.
    for name in ("libcuda.so.1", "libvulkan.so.1", "libvulkan.so"):
        (tmp_path / name).touch()
    start_daemon(env={**os.environ, variable: str(tmp_path)})
    with th.connect() as client:
        with pytest.raises(th.NoSuitableHeap, match=named):
            client.allocate(1, heap=heap)
        assert client.allocate(1).heap == "host"


def test_the_daemon_loads_no_driver_until_its_heap_is_named(daemon):
    with th.connect() as client:
        client.allocate(1)
    with open(f"/proc/{daemon.pid}/maps") as maps:
        assert not [line for line in maps if "vulkan" in line or "cuda" in line]


@pytest.mark.full
def test_our_declarations_agree_with_the_real_header():
    """PyTorch brings it."""
    headers = [*(ROOT / "build" / "venv").glob("lib/*/site-packages/nvidia/*/include/cuda.h")]
    if not headers:
        pytest.skip("no package of NVIDIA's has installed cuda.h")
    folders = [headers[0].parent, ROOT / "gpu/include", ROOT / "base", ROOT / "base/include"]
    source = ROOT / "tests/integration/gpu/declarations.cpp.in"
    command = [
        "c++",
        "-std=c++20",
        "-fsyntax-only",
        *(f"-I{one}" for one in folders),
        "-xc++",
        source,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
