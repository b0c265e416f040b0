"""The daemon speaks real gRPC: grpcurl and grpcio work as they are."""

import json
import shutil
import subprocess
import sys

import pytest
from integration.faults.probes import settles
from support.daemon import ROOT

import tensorheap as th


@pytest.fixture
def grpcurl(daemon):
    program = shutil.which("grpcurl") or shutil.which(ROOT / "build/conda/bin/grpcurl")
    if not program:
        pytest.skip("grpcurl is not installed")

    def run(*words, data=None):
        options = ["-d", json.dumps(data)] if data else []
        command = [program, "-plaintext", *options, f"unix://{daemon.dir}/api.sock", *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    return run


def test_grpcurl_lists_the_api_and_the_live_buffers(grpcurl):
    services = set(grpcurl("list").stdout.split())
    assert {
        "tensorheap.v1.Allocator",
        "tensorheap.v1.Inspector",
        "grpc.health.v1.Health",
    } <= services
    assert "tensorheap.v1.Allocator.Allocate" in grpcurl("list", "tensorheap.v1.Allocator").stdout
    assert "cookie" in grpcurl("describe", "tensorheap.v1.Caller").stdout
    assert json.loads(grpcurl("grpc.health.v1.Health/Check").stdout) == {"status": "SERVING"}

    with th.connect(name="detector") as client:
        buffer = client.allocate(th.Image("NV12", 64, 48), name="frame")
        (entry,) = json.loads(grpcurl("tensorheap.v1.Inspector/ListBuffers").stdout)["buffers"]
        assert (entry["buffer"]["id"], entry["buffer"]["name"]) == (buffer.id, "frame")
        assert entry["buffer"]["layout"]["image"]["format"] == "NV12"
        assert entry["owner"]["name"] == "detector"


def test_grpcurl_is_told_that_holding_memory_takes_a_cookie(grpcurl):
    done = grpcurl("tensorheap.v1.Allocator/Allocate", data={"layout": {"blob": {"size": 64}}})
    assert done.returncode != 0
    assert "fd.sock" in done.stderr


def test_a_script_with_only_grpcio_allocates_and_maps(daemon):
    command = [sys.executable, ROOT / "examples/raw_client/raw_client.py", "--wait"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as script:
        line = script.stdout.readline()
        (listed,) = daemon.buffers()
        assert line == f"buffer {listed['id']} has 4096 bytes, and begins b'hello'\n"
        assert (listed["name"], listed["owner"]["pid"]) == ("raw example", script.pid)
        with th.connect() as client, client.open_id(listed["id"]) as same, same.read() as array:
            assert array[:5].tobytes() == b"hello"
        del array
        script.communicate("\n")
    assert script.returncode == 0
    settles(daemon.buffers, [])
