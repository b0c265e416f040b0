"""`tensorheap plan` runs tensorheap-plan, which may or may not be installed."""

import json
import shutil
import subprocess

import pytest
from support.daemon import BIN

import tensorheap as th

PROBLEM = "id,lower,upper,size\na,0,2,64\nb,1,3,32\nc,2,4,64\n"


def run(program, *arguments, path="/nowhere", **options):
    command = [program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env={"PATH": path}, **options)


@pytest.fixture
def alone(tmp_path):
    """The CLI, in a folder without the planner."""
    (tmp_path / "bin").mkdir()
    return shutil.copy(BIN / "tensorheap", tmp_path / "bin")


def test_the_cli_links_no_onnx():
    assert "libonnx" in subprocess.check_output(["ldd", BIN / "tensorheap-plan"], text=True)
    assert "libonnx" not in subprocess.check_output(["ldd", BIN / "tensorheap"], text=True)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["-", "--json"], 0),
        (["--dir", "/nowhere", "--steps=0", "--", "-"], 0),
        (["--help"], 0),
        (["-", "--capacity", "1"], 1),
        (["-", "--colour"], 2),
        (["no such [file]"], 4),
    ],
)
def test_both_programs_give_the_same_answer(arguments, status):
    direct = run(BIN / "tensorheap-plan", *arguments, input=PROBLEM)
    passed_on = run(BIN / "tensorheap", "--dir", "/nowhere", "plan", *arguments, input=PROBLEM)
    assert (direct.returncode, passed_on.returncode) == (status, status)
    assert (direct.stdout, direct.stderr) == (passed_on.stdout, passed_on.stderr)


def test_its_version():
    assert run(BIN / "tensorheap-plan", "--version").stdout == f"tensorheap-plan {th.__version__}\n"


def test_without_it_the_error_names_the_package(alone, tmp_path):
    (tmp_path / "bin" / "tensorheap-plan").mkdir()
    (tmp_path / "tensorheap-plan").write_text("not executable")
    done = run(alone, "plan", "-", input=PROBLEM, path=str(tmp_path))
    assert (done.returncode, done.stdout) == (1, "")
    assert "Install the package tensorheap-plan" in done.stderr


@pytest.mark.parametrize("arguments", ["plan --help", "man plan", "completion words -- plan --"])
def test_help_manual_and_completion_do_not_need_it(alone, arguments):
    done = run(alone, *arguments.split())
    assert done.returncode == 0
    assert "--in-place" in done.stdout.replace("\\-", "-")


def test_it_is_found_on_the_path(alone):
    done = run(alone, "plan", "-", "--json", input=PROBLEM, path=f"/nowhere::{BIN}")
    assert json.loads(done.stdout)["arena_bytes"] == 96


def test_the_one_beside_the_cli_comes_first_even_through_a_link(tmp_path):
    (tmp_path / "tensorheap").symlink_to(BIN / "tensorheap")
    (tmp_path / "tensorheap-plan").symlink_to(shutil.which("false"))
    done = run(tmp_path / "tensorheap", "plan", "-", "--json", input=PROBLEM, path=str(tmp_path))
    assert json.loads(done.stdout)["arena_bytes"] == 96
