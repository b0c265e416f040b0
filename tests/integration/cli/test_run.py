import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.daemon import BIN, wait_until
from support.procfs import state

REPORT = 'echo "$TENSORHEAP_DIR" $(cat "$TENSORHEAP_DIR/tensorheapd.pid")'


def is_gone(pid):
    try:
        return state(pid) == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def start(script, **options):
    command = [BIN / "tensorheap", "run", "--", "sh", "-c", script]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def test_the_daemon_and_its_directory_last_as_long_as_the_command(cli):
    done = cli("run", "--", "sh", "-c", f"{REPORT}; {BIN}/tensorheap ls --json")
    report, listing = done.stdout.splitlines()
    folder, pid = report.split()
    assert (done.returncode, done.stderr, listing) == (0, "", '{"buffers":[]}')
    assert folder != os.environ["TENSORHEAP_DIR"]
    assert not Path(folder).exists()
    assert is_gone(pid)


@pytest.mark.parametrize("dashes", [["--"], []])
def test_arguments_and_input_reach_the_command_as_they_are(cli, dashes):
    arguments = ["[a,b]", "[]", "", "--help", "--dir", "--", "-x", "a b", "ls", "++", "{}"]
    program = "import sys; print(sys.argv[1:], input())"
    done = cli("run", *dashes, sys.executable, "-c", program, *arguments, input="typed\n")
    assert done.stdout == f"{arguments} typed\n"


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["sh", "-c", "exit 42"], 42),
        (["sh", "-c", "kill -9 $$"], 137),
        (["no-such-program"], 127),
        (["/dev/null"], 126),
    ],
)
def test_the_exit_status_is_the_commands(cli, command, status):
    assert cli("run", "--", *command).returncode == status


def test_a_bad_configuration_runs_nothing(cli, tmp_path):
    config = tmp_path / "bad.toml"
    config.write_text("colour = 1\n")
    done = cli("run", "--config", config, "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (3, "")
    assert "colour" in done.stderr


def test_a_chosen_directory_is_used_and_kept(cli, tmp_path):
    assert cli("run", "--dir", tmp_path, "sh", "-c", REPORT).stdout.split()[0] == str(tmp_path)
    assert tmp_path.is_dir()


def test_it_does_not_take_over_a_live_daemons_directory(daemon):
    done = daemon.run("run", "--dir", daemon.dir, "echo", "ran", check=False)
    assert (done.returncode, done.stdout) == (3, "")
    assert daemon.buffers() == []


@pytest.mark.parametrize("whole_group", [False, True])
def test_after_a_signal_the_daemon_still_serves_the_commands_clean_up(whole_group):
    # The second signal that a group gets must not end the clean-up.
    clean_up = f'trap "" INT; {BIN}/tensorheap ls --json; exit 7'
    script = f"trap '{clean_up}' INT; echo up; while :; do sleep 0.01; done"
    process = start(script, start_new_session=True)
    assert process.stdout.readline() == "up\n"
    (os.killpg if whole_group else os.kill)(process.pid, signal.SIGINT)
    assert process.communicate()[0] == '{"buffers":[]}\n'
    assert process.returncode == 7


def test_nothing_outlives_a_killed_run(tmp_path):
    environment = {**os.environ, "XDG_RUNTIME_DIR": str(tmp_path)}
    process = start(f"{REPORT} $$; exec sleep 600", env=environment)
    _, *pids = process.stdout.readline().split()
    process.kill()
    process.communicate()
    wait_until(lambda: all(map(is_gone, pids)))
