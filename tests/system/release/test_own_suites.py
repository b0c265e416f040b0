"""The release's own tests and its C example, run on this build, but for those in changed.py."""

import ast
import functools
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from support.daemon import ROOT
from system.release.builds import CACHE, CURRENT, release_source, run
from system.release.changed import CHANGED, left_out

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800, func_only=True)]

#: Folders of the release's tests/. These are also run with one side old and the other new.
CLIENT_SUITES = ["python", "arena", "quotas", "access"]
OTHER_SUITES = ["adapters", "cli", "faults", "metrics", "planner", "protocol"]
#: Of these, the tests that the release marked `full` are run too.
HEAVY_SUITES = ["python", "gstreamer"]

#: Each is compiled as one file, since the headers are most of the cost.
CPP_SUITES = {
    "client": ["client/buffer_test", "client/forward_test", "client/stream_test"],
    "arena": ["arena/arena_test"],
    "adapters": ["adapters/c_test", "adapters/pool_test", "adapters/relocation_test"],
    "devices": [
        "devices/hardware_buffer_test",
        "devices/import_test",
        "devices/needs_test",
        "npu/npu_test",
    ],
}
CPP_LIBRARIES = [
    "tensorheap",
    *(f"tensorheap-{x}" for x in ("arena", "c", "npu", "pool", "relocation")),
]


def run_python_suite(suite, markers, build_dir, package, changed):
    environment = {**os.environ, "TENSORHEAP_BUILD": str(build_dir), "PYTHONPATH": str(package)}
    # The release would look for grpcurl in its own tree.
    environment["PATH"] += f":{ROOT / 'build' / 'conda' / 'bin'}"
    skips_fail = environment.pop("TENSORHEAP_SKIPS_FAIL", None)
    command = [sys.executable, "-m", "pytest", f"tests/{suite}", "-q", "-m", markers]
    command += [f"--deselect={test}" for test in changed if "::" in test]
    output = run(*command, "-p", "no:cacheprovider", cwd=release_source(), env=environment)
    print(output)
    # Some need a corpus of real models, which is not in git.
    skipped = [line for line in re.findall("^SKIPPED.*", output, re.M) if "corpus" not in line]
    assert not (skipped and skips_fail), skipped


@pytest.mark.parametrize("suite", CLIENT_SUITES + OTHER_SUITES)
def test_python_suite(suite):
    changed = left_out(client="new", daemon="new")
    run_python_suite(suite, "not vm and not full", CURRENT.dir, CURRENT.python, changed)


@pytest.mark.parametrize("suite", HEAVY_SUITES)
def test_heavy_python_suite(suite):
    changed = left_out(client="new", daemon="new")
    run_python_suite(suite, "not vm and full", CURRENT.dir, CURRENT.python, changed)


@pytest.mark.parametrize(
    ("client", "daemon"), [("old", "new"), ("new", "old")], ids=["old_client", "old_daemon"]
)
@pytest.mark.parametrize("suite", CLIENT_SUITES)
def test_python_suite_across_ages(builds, tmp_path, suite, client, daemon):
    programs = {
        "tensorheapd": builds[daemon],
        "tensorheap": builds[client],
        # The release's is not built.
        "fault_actor": CURRENT,
    }
    (tmp_path / "bin").mkdir()
    for name, build in programs.items():
        shutil.copy(build.bin / name, tmp_path / "bin")
    changed = left_out(client=client, daemon=daemon)
    run_python_suite(suite, "not vm and not full", tmp_path, builds[client].python, changed)


def declarations(stub):
    """The public names of a stub, each with its positional parameters and its keywords."""
    found = {}

    def visit(scope, prefix):
        for node in scope.body:
            name = node.target.id if isinstance(node, ast.AnnAssign) else getattr(node, "name", "_")
            if name.startswith("_") and not name.endswith("__"):
                continue
            found[prefix + name] = [], set()
            if isinstance(node, ast.ClassDef):
                visit(node, f"{name}.")
            elif isinstance(node, ast.FunctionDef):
                positional = [each.arg for each in node.args.posonlyargs + node.args.args]
                found[prefix + name] = positional, {each.arg for each in node.args.kwonlyargs}

    visit(ast.parse(stub.read_text()), "")
    return found


@pytest.mark.parametrize("stub", ["_native.pyi", "_arena.pyi"])
def test_the_package_has_every_member_and_parameter_of_the_release_s(builds, stub):
    old, new = (declarations(builds[age].python / "tensorheap" / stub) for age in ("old", "new"))
    assert old and not old.keys() - new.keys()
    for name, (positional, keywords) in old.items():
        assert new[name][0][: len(positional)] == positional, name
        assert keywords <= {*new[name][0], *new[name][1]}, name


@functools.cache
def compile_suite(suite):
    """Against this checkout's public headers and shared libraries, as a user's program would be."""
    tests = release_source() / "tests"
    folder = CACHE / "suites"
    folder.mkdir(exist_ok=True)
    source, program = folder / f"{suite}.cpp", folder / suite
    parts = ["support/daemon", *CPP_SUITES[suite]]
    source.write_text("".join(f'#include "{part}.cpp"\n' for part in parts))
    public = run("git", "ls-files", "*/include/tensorheap/*", cwd=ROOT).split()
    includes = sorted({ROOT / path.partition("/tensorheap/")[0] for path in public})
    # The last is for the serialised form of a request.
    includes += [
        Path(__file__).with_name("cpp"),
        tests,
        tests.parent / "client/adapters/relocation",
    ]
    flags = ["-std=c++20", '-DDAEMON_FROM_TEST="tensorheapd"', *(f"-I{path}" for path in includes)]
    run("ccache", "c++", *flags, "-c", source, "-o", f"{program}.o")
    libraries = [f"-l{name}" for name in (*CPP_LIBRARIES, "gmock_main", "gmock", "gtest")]
    run("c++", f"{program}.o", "-o", program, f"-L{CURRENT.lib}", *libraries)
    return program


@pytest.mark.parametrize("daemon", ["new", "old"], ids="{}_daemon".format)
@pytest.mark.parametrize("suite", CPP_SUITES)
def test_cpp_suite(builds, tmp_path, suite, daemon):
    # A test finds the daemon beside itself, and the stand-ins for Android in ../android.
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "tensorheapd").symlink_to(builds[daemon].bin / "tensorheapd")
    (tmp_path / "android").symlink_to(CURRENT.dir / "android")
    program = shutil.copy(compile_suite(suite), tmp_path / "bin")
    changed = [test for test in left_out(client="new", daemon=daemon) if "::" not in test]
    on_android = suite in ("adapters", "devices")
    libraries = [CURRENT.lib, CURRENT.dir / "android"] if on_android else [CURRENT.lib]
    environment = {**os.environ, "LD_LIBRARY_PATH": ":".join(map(str, libraries))}
    output = run(
        program, "--gtest_brief=1", "--gtest_filter=*-" + ":".join(changed), env=environment
    )
    assert re.search(r"PASSED +\] [1-9]", output) and "SKIPPED" not in output, output
    print(output)


def test_each_changed_test_is_one_of_the_release_s():
    source = release_source()
    cpp = "".join(path.read_text() for path in source.glob("tests/*/*_test.cpp"))
    for test, _, reason in CHANGED:
        if "::" in test:
            file, name = test.partition("[")[0].split("::")
            # pytest leaves out every test whose name begins so.
            assert (source / file).read_text().count(f"def {name}") == 1, test
        else:
            assert re.search(r"TEST(_[FP])?\({},\s+{}\)".format(*test.split(".")), cpp), test
        assert reason


@pytest.mark.parametrize("daemon", ["new", "old"], ids="{}_daemon".format)
def test_the_release_s_c_example_runs_on_this_library_without_recompiling(builds, daemon):
    example = builds["old"].bin / "example_c"
    expected = run(builds["old"].bin / "tensorheap", "run", "--", example)
    environment = {**os.environ, "LD_LIBRARY_PATH": str(CURRENT.lib), "LD_BIND_NOW": "1"}
    loaded = re.findall(r"libtensorheap\S* => (\S+)", run("ldd", example, env=environment))
    assert {Path(path).parent for path in loaded} == {CURRENT.lib}
    output = run(builds[daemon].bin / "tensorheap", "run", "--", example, env=environment)
    assert output == expected and "score 281 is 0.75" in output
