"""The files under systemd/, as they are installed."""

import re
import subprocess

import pytest
from support.daemon import BUILD, ROOT


def run(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    path = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--component", "daemon", "--prefix", path)
    return path


def test_the_units_verify_without_a_word(prefix):
    units = sorted((prefix / "lib/systemd/system").iterdir())
    assert len(units) == 3
    assert run("systemd-analyze", "verify", "--recursive-errors=no", *units) == ""


def test_the_service_is_exposed_no_more_than_2_of_10(prefix):
    service = prefix / "lib/systemd/system/tensorheapd.service"
    report = run("systemd-analyze", "security", "--offline=true", service)
    assert float(re.search(r"Overall exposure level.*: ([\d.]+)", report)[1]) <= 2.0


def test_the_daemon_is_told_the_true_size_of_the_store(prefix):
    text = (prefix / "lib/systemd/system/tensorheapd.service").read_text()
    first, second = re.findall(r"(?:FileDescriptorStoreMax|TENSORHEAP_FD_STORE_MAX)=(\d+)", text)
    assert first == second


def test_the_user_and_the_operators_group_are_made(prefix, tmp_path):
    (tmp_path / "etc").mkdir()
    users = prefix / "lib/sysusers.d/tensorheap.conf"
    output = run("systemd-sysusers", "--dry-run", "--root", tmp_path, users)
    assert "user 'tensorheap'" in output
    assert "group 'tensorheap-operators'" in output


def test_every_example_in_the_sample_configuration_loads(start_daemon):
    sample = (ROOT / "systemd/tensorheap.toml").read_text()
    everything = re.sub(r"^#(?=\S)(?!metrics_address)", "", sample, flags=re.MULTILINE)
    heaps = {heap["name"]: heap for heap in start_daemon(everything).json("heaps")["heaps"]}
    assert heaps["host"]["limit"] == 2 << 30
    assert heaps["dma:linux,cma"]["traits"]["below_4gib"]
