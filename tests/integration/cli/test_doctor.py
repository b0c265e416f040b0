import json
import os
import platform
import resource
import signal
import subprocess

import pytest
from integration.cli.stage import NOBODY, needs_root, run_as
from support.daemon import BIN, ROOT, stop, wait_until

import tensorheap as th


def checks_of(done):
    checks = json.loads(done.stdout)["checks"]
    assert all((check["fix"] is None) == (check["status"] == "ok") for check in checks)
    assert done.returncode == (6 if any(check["status"] == "error" for check in checks) else 0)
    return {check["subject"]: check for check in checks}


def examine(daemon, **options):
    return checks_of(daemon.run("doctor", "--json", check=False, **options))


def test_a_healthy_daemon_passes_and_is_left_as_it_was(daemon):
    checks = examine(daemon)
    subjects = "directory, socket api.sock, socket fd.sock, daemon, version, restart, configuration"
    for subject in [*subjects.split(", "), "permission", "limit on fds", "heap host"]:
        assert checks[subject]["status"] == "ok"
    assert "0 errors" in daemon.run("doctor").stdout
    wait_until(lambda: daemon.buffers() == [])


def test_a_missing_directory_and_missing_sockets(cli, tmp_path):
    assert "does not exist" in cli("doctor", "--dir", tmp_path / "none").stdout
    check = checks_of(cli("doctor", "--json"))["socket api.sock"]
    assert (check["status"], check["detail"]) == ("error", "is missing")
    assert "tensorheapd" in check["fix"]


def test_stale_sockets(daemon):
    daemon.kill()
    wait_until(lambda: "stale" in examine(daemon)["socket api.sock"]["detail"])


@pytest.mark.full
def test_a_stopped_daemon(daemon):
    stop(daemon.pid)
    try:
        assert f"kill -CONT {daemon.pid}" in examine(daemon)["daemon"]["fix"]
    finally:
        os.kill(daemon.pid, signal.SIGCONT)


def test_a_refused_reload(daemon):
    daemon.config_file.write_text("colour = 1\n")
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "colour" in examine(daemon)["configuration"]["detail"])


def test_a_full_heap_a_refused_client_and_an_unserved_device(start_daemon):
    daemon = start_daemon('heaps.host.limit = "8 MiB"\ndevices.npu.heaps = ["dma:none"]')
    with th.connect(name="hog") as client, client.allocate(7 << 20):
        with pytest.raises(th.Error):
            client.allocate(7 << 20)
        checks = examine(daemon)
    for subject in ["heap host", "limit on a client"]:
        assert checks[subject]["status"] == "warning"
        assert f"hog (pid {os.getpid()})" in checks[subject]["detail"]
    assert "dma:none" in checks["device npu"]["detail"]


def test_limits_that_are_set_badly(start_daemon):
    daemon = start_daemon('heaps.host.limit = "1000 TiB"')
    daemon.dir.chmod(0o777)
    checks = examine(
        daemon, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    )
    assert "OOM killer" in checks["heap host"]["detail"]
    assert "chmod o-w" in checks["directory"]["fix"]
    assert "ulimit" in checks["your limit on fds"]["fix"]


@needs_root
def test_what_another_user_may_not_do(start_daemon):
    daemon = start_daemon('heaps.host.users = ["root"]')
    checks = checks_of(run_as(NOBODY, daemon, "doctor", "--json"))
    assert "`users`" in checks["heap host"]["fix"]
    assert "only their own" in checks["permission"]["detail"]

    (daemon.dir / "fd.sock").chmod(0o600)
    assert (
        "mode 0600"
        in checks_of(run_as(NOBODY, daemon, "doctor", "--json"))["socket fd.sock"]["detail"]
    )


def kernel_check(tmp_path, *wrapper):
    command = [*wrapper, BIN / "tensorheap", "doctor", "--dir", tmp_path, "--json"]
    # LeakSanitizer cannot work under strace.
    environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    return checks_of(done)["kernel"]


def without(call):
    return ["strace", "-o", "/dev/null", "-e", f"inject={call}:error=ENOSYS"]


OLD_UNAME = ["setarch", platform.machine(), "--uname-2.6"]


def test_this_kernel_serves_and_the_manual_gives_the_same_oldest_one(tmp_path):
    check = kernel_check(tmp_path)
    assert check["status"] == "ok"
    assert platform.release() in check["detail"]
    oldest = check["detail"].split("the oldest that serves is ")[1]
    assert f"needs {oldest} or later" in (ROOT / "docs" / "board.md").read_text()


@pytest.mark.parametrize(
    ("wrapper", "status", "detail", "fix"),
    [
        ([*without("pidfd_open"), *OLD_UNAME], "error", "and lacks pidfd_open", "Use Linux 5.3"),
        (OLD_UNAME, "warning", "dma-bufs may not work", "Use Linux 5.3"),
        (without("pidfd_open"), "warning", "refuses pidfd_open", "seccomp"),
        (without("memfd_create"), "warning", "refuses memfd_create", "seccomp"),
    ],
)
def test_an_old_kernel_and_a_sandbox_are_told_apart(tmp_path, wrapper, status, detail, fix):
    check = kernel_check(tmp_path, *wrapper)
    assert check["status"] == status
    assert detail in check["detail"]
    assert fix in check["fix"]
