"""Fixtures for every test: real, private daemons."""

import ctypes
import fcntl
import os
import signal
import sys
from pathlib import Path

import pytest
from support.daemon import Daemon

# A shell starts a background job with SIGINT ignored, and every program here would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Importing ONNX Runtime would otherwise start a thread that reports to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# conda-forge's Python is built for a C library that lacks it.
if not hasattr(os, "memfd_create"):
    os.MFD_ALLOW_SEALING = 2
    os.memfd_create = lambda name, flags=1: ctypes.CDLL(None).memfd_create(name.encode(), flags)
    vars(fcntl).setdefault("F_ADD_SEALS", 1033)
    vars(fcntl).setdefault("F_SEAL_SHRINK", 2)
# Its conftest.py says why.
collect_ignore = ["gpu"]


@pytest.fixture
def start_daemon(monkeypatch):
    """Starts daemons, with TOML text as their configuration. TENSORHEAP_DIR names the latest."""
    started = []

    def start(config=None, **options):
        started.append(Daemon(config, **options))
        monkeypatch.setenv("TENSORHEAP_DIR", str(started[-1].dir))
        return started[-1]

    yield start
    for daemon in started:
        daemon.close()
    # Unpickling makes a client for each daemon, whose mappings would mislead later tests.
    if queues := sys.modules.get("tensorheap._queues"):
        while queues._process.clients:
            queues._process.clients.popitem()[1].close()


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


@pytest.fixture(scope="session")
def corpus():
    """Real models, photographs and packing problems, which are not part of the project."""
    path = Path(__file__).resolve().parents[2] / "shared" / "corpus"
    if not path.is_dir():
        pytest.skip("there is no ../shared/corpus beside this checkout")
    return path


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("TENSORHEAP_SKIPS_FAIL"):
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure in this run: {report.longrepr}"
    return report
