"""`cmake --install`, find_package, pkg-config and FetchContent, outside the checkout."""

import os
import re
import shlex
from pathlib import Path

import pytest
from support.daemon import BIN, BUILD, ROOT
from system.packages.pipeline import EXPECTED, SOURCE, build_consumer, run, run_pipeline

pytestmark = [pytest.mark.full, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is moved after the installation, which must not matter."""
    folder = tmp_path_factory.mktemp("installed")
    for component in ["daemon", "plan", "library", "headers", "adapters"]:
        environment = {**os.environ, "DESTDIR": str(folder)}
        run(
            "cmake",
            "--install",
            BUILD,
            "--prefix",
            "/first",
            "--component",
            component,
            env=environment,
        )
    return (folder / "first").rename(folder / "moved")


def test_find_package(prefix, tmp_path):
    program = build_consumer(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert str(ROOT) not in run("ldd", program) + (tmp_path / "build" / "build.ninja").read_text()
    assert run_pipeline(prefix / "bin" / "tensorheap", program) == EXPECTED


def test_pkg_config(prefix, tmp_path):
    [description] = prefix.rglob("tensorheap.pc")
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", description))
    run("g++", "-std=c++20", SOURCE / "pipeline.cpp", "-o", tmp_path / "pipeline", *flags)
    environment = {**os.environ, "LD_LIBRARY_PATH": str(description.parents[1])}
    cli = prefix / "bin" / "tensorheap"
    assert run_pipeline(cli, tmp_path / "pipeline", env=environment) == EXPECTED


def test_installed_headers_include_only_installed_ones(prefix):
    for header in (prefix / "include").rglob("*.h*"):
        for name in re.findall(r'^#include "(.*)"', header.read_text(), re.MULTILINE):
            assert (prefix / "include" / name).exists(), f"{header} includes {name}"


def test_fetch_content_builds_the_client_without_grpc_or_boost(tmp_path):
    known = tmp_path / "pkgconfig"
    known.mkdir()
    for name in ["libnghttp2", "libprotobuf-c"]:
        description = Path(run("pkg-config", "--path", name).strip())
        (known / description.name).write_text(description.read_text())
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ["Boost", "gRPC", "Protobuf"]]
    revision = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    settings = [f"-DREPOSITORY=file://{ROOT}", f"-DREVISION={revision}", *hidden]
    program = build_consumer(
        tmp_path, *settings, env={**os.environ, "PKG_CONFIG_LIBDIR": str(known)}
    )

    used = run("ninja", "-C", program.parent, "-t", "deps") + run("ldd", program)
    assert "nghttp2" in used
    assert not re.findall(
        r"/include/(?:grpc|boost|absl|google/protobuf/).*|lib(?:grpc|protobuf\.).*", used
    )
    assert run_pipeline(BIN / "tensorheap", program) == EXPECTED
