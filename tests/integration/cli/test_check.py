"""`tensorheapd --check`, and limits in percent."""

import json
import os
import subprocess

import pytest
from support.daemon import BIN, ROOT


@pytest.fixture
def tensorheapd(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORHEAP_DIR", str(tmp_path / "run"))

    def run(*arguments, **options):
        command = [BIN / "tensorheapd", *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, **options)

    return run


def test_a_good_file_passes_and_nothing_starts(tensorheapd, tmp_path):
    sample = ROOT / "systemd" / "tensorheap.toml"
    done = tensorheapd("--check", sample)
    assert (done.returncode, done.stdout, done.stderr) == (0, f"{sample}: no errors\n", "")
    assert list(tmp_path.iterdir()) == []


def test_the_manual_shows_what_it_says_of_a_bad_one(tensorheapd, tmp_path):
    text = "[quotas.per_client]\nbufers = 1\n\n[heaps.dma:linux,cma]\ncontiguous=True\n"
    (tmp_path / "tensorheap.toml").write_text(text)
    done = tensorheapd("--check", "tensorheap.toml")
    assert (done.returncode, done.stdout) == (1, "")
    manual = (ROOT / "docs" / "configuration.md").read_text().splitlines()
    shown = [line.strip() for line in manual if line.startswith("    tensorheap.toml:")]
    assert done.stderr.splitlines() == shown

    refused = tensorheapd("--config", "tensorheap.toml")
    assert refused.returncode == 1
    assert "bufers" in refused.stderr
    assert "lists all 3 errors" in refused.stderr


def test_a_pipe_and_a_missing_file(tensorheapd):
    assert "/dev/stdin:1: colour" in tensorheapd("--check", "/dev/stdin", input="colour=1").stderr
    done = tensorheapd("--check", "no\x1b.toml")
    assert done.returncode == 1
    assert r"cannot open the configuration no\x1b.toml" in done.stderr


@pytest.mark.parametrize("arguments", ["--check", "--check a b", "--check a --config b"])
def test_no_file_goes_unchecked(tensorheapd, arguments):
    assert tensorheapd(*arguments.split()).returncode == 2


def test_the_short_form_of_config_still_means_it(tensorheapd):
    assert "cannot open the configuration /" in tensorheapd("--c", "none.toml").stderr


def test_a_percentage_is_of_ram(start_daemon):
    daemon = start_daemon('heaps.host.limit = "25%"')
    heaps = json.loads(daemon.run("heaps", "--json").stdout)["heaps"]
    [host] = [heap for heap in heaps if heap["name"] == "host"]
    assert host["limit"] == os.sysconf("SC_PHYS_PAGES") // 4 * os.sysconf("SC_PAGE_SIZE")
