"""Help, manual pages, completion, colour, exit statuses, pipes and awkward names."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess

import pytest
from integration.cli.stage import AWKWARD_NAME, STEERING
from support.daemon import BIN, ROOT

import tensorheap as th


def command_names(cli):
    section = cli("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    return re.findall(r"^  (\w+)", section, re.MULTILINE)


def on_a_terminal(*arguments, **environment):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "NO_COLOR": "", "TERM": "xterm", **environment}
    subprocess.run([BIN / "tensorheap", *arguments], stdout=theirs, env=environment, check=True)
    output = os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    return output


def test_version(cli):
    assert cli("--version").stdout == f"tensorheap {th.__version__}\n"


def test_every_command_has_help_with_examples_that_use_real_options(cli):
    names = command_names(cli)
    assert {"run", "ls", "show", "top", "watch", "leaks", "dump", "doctor", "rm"} <= set(names)
    helps = {name: cli(name, "--help").stdout for name in names}
    for name, text in helps.items():
        examples = re.findall(r"tensorheap (\w+)([^|>\n]*)", text.split("Examples:")[1])
        assert name in dict(examples)
        for command, rest in examples:
            for option in re.findall(r" (--?\w[\w-]*)", rest.split(" -- ")[0]):
                assert re.search(rf" {option}\b", helps[command].split("Examples:")[0])


def test_the_reference_names_every_command_and_option(cli):
    reference = (ROOT / "docs" / "cli.md").read_text()
    for name in command_names(cli):
        assert f"`{name}" in reference
        section = re.search(rf"^## {name}\n(.*?)(?=^## |\Z)", reference, re.MULTILINE | re.DOTALL)
        options = re.findall(r"^  (?:-\w, )?(--[\w-]+)", cli(name, "--help").stdout, re.MULTILINE)
        for option in set(options) - {"--help", "--dir", "--json"} if section else ():
            assert option in section[1], f"{name} {option}"


def test_manual_pages_are_well_formed(cli, tmp_path):
    assert cli("man", "--output", tmp_path / "man1").returncode == 0
    pages = sorted((tmp_path / "man1").iterdir())
    assert len(pages) == len(command_names(cli)) + 1
    lint = ["mandoc", "-Tlint", "-Wwarning", *pages, ROOT / "packaging" / "tensorheapd.8"]
    remarks = subprocess.run(lint, capture_output=True, text=True).stdout.splitlines()
    # The pages have no date, so that builds are reproducible.
    assert [remark for remark in remarks if "missing date" not in remark] == []
    shown = subprocess.check_output(["mandoc", "-Tascii"], input=cli("man", "ls").stdout, text=True)
    assert "tensorheap ls --heap 'dma:*'" in re.sub(".\b", "", shown)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "name a command"),
        ("list", '"list" is not a command'),
        ("ls --colour", "--colour"),
        ("ls extra", "extra"),
        ("ls --sort colour", "is not one of id, size"),
        ("ls --min-size 3furlongs", "is not a size"),
        ("ls --pid -1", "is not a whole number"),
        ("ls --limit 99999999999999999999", "is not a whole number"),
        ("ls --older-than nan", "is not a time"),
        ("ls --older-than 1e300", "is not a time"),
        ("top -d 0", "at least 10ms"),
        ("show", "ID is required"),
        ("dump 1", "--output is required"),
        ("run", "COMMAND is required"),
    ],
)
def test_a_wrong_command_line_names_its_fault(cli, arguments, cause):
    done = cli(*arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


@pytest.mark.parametrize(
    "arguments",
    ["ls", "heaps", "clients", "streams", "show 1", "leaks", "top", "watch", "rm a", "dump 1 -o x"],
)
def test_no_daemon_is_status_3_and_says_where_it_looked(cli, tmp_path, arguments):
    done = cli(*arguments.split())
    assert (done.returncode, done.stdout) == (3, "")
    assert str(tmp_path) in done.stderr


def test_a_command_waits_for_a_restarting_daemon(daemon, client):
    buffer = client.allocate(1)
    os.kill(daemon.pid, signal.SIGKILL)
    assert [entry["id"] for entry in daemon.buffers()] == [buffer.id]


def test_colour_is_for_terminals_that_want_it(daemon):
    assert b"\x1b[" in on_a_terminal("heaps")
    assert b"\x1b" not in on_a_terminal("heaps", NO_COLOR="1")
    assert b"\x1b" not in on_a_terminal("heaps", TERM="dumb")
    assert "\x1b" not in daemon.run("heaps", env={**os.environ, "TERM": "xterm"}).stdout


@pytest.mark.parametrize("sigpipe_is_default", [True, False])
@pytest.mark.parametrize("arguments", ["ls", "ls --json", "watch", "top", "dump ID -o -"])
def test_a_closed_pipe_ends_it_quietly(client, arguments, sigpipe_is_default):
    buffer = client.allocate(1 << 20)
    reader, writer = os.pipe()
    os.close(reader)
    command = [BIN / "tensorheap", *arguments.replace("ID", buffer.id).split()]
    done = subprocess.run(
        command, stdout=writer, stderr=subprocess.PIPE, restore_signals=sigpipe_is_default
    )
    os.close(writer)
    assert done.stderr == b""
    assert done.returncode in (-signal.SIGPIPE, 128 + signal.SIGPIPE)


def test_a_full_disk_is_an_error(daemon):
    with open("/dev/full", "w") as full:
        done = subprocess.run([BIN / "tensorheap", "ls"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert b"No space left" in done.stderr


def test_an_awkward_name_stays_text_in_every_output(daemon):
    with th.connect(name=AWKWARD_NAME) as client:
        buffer = client.allocate(64, name=AWKWARD_NAME)
        buffer.regions = [th.Region(AWKWARD_NAME, 0, 8)]
        publisher = client.publish(AWKWARD_NAME, 64)
        subscriber = client.subscribe(AWKWARD_NAME)
        publisher.acquire().send()
        frame = subscriber.receive()
        commands = ["ls", "clients", "streams", f"show {buffer.id}", "leaks --held-for 0"]
        for command in [*commands, "top -n 1"]:
            text = daemon.run(*command.split()).stdout
            assert not set(STEERING) & set(text)
            assert r"\x1b[31m\x07\x0a\x9b\u202e$(x) " + "\u732b" in text
        for command in commands:
            text = daemon.run(*command.split(), "--json").stdout
            assert text.isascii()
            assert text[:-1].isprintable()
            assert json.dumps(AWKWARD_NAME) in json.dumps(json.loads(text))
        frame.release()
    for arguments in [[AWKWARD_NAME], ["ls", AWKWARD_NAME], ["rm", AWKWARD_NAME]]:
        complaint = daemon.run(*arguments, check=False).stderr
        assert not set(STEERING) & set(complaint)
        assert complaint.count("\n") == 1


def test_wide_characters_keep_columns_in_line(daemon, client):
    held = [client.allocate(1, name=name) for name in ["\u732b\u732b\u732b", "abcdef"]]
    wide, narrow = daemon.run("ls").stdout.splitlines()[1 : 1 + len(held)]
    assert wide.index("host") + 3 == narrow.index("host")


@pytest.mark.parametrize("shell", ["bash --norc", "zsh -f"])
def test_the_tab_key_completes_in_a_real_shell(client, terminal, tmp_path, shell):
    publisher = client.publish("front:left camera $(x)", 64)
    (tmp_path / "board.toml").touch()
    screen = terminal(f"cd {shlex.quote(str(tmp_path))} && exec {shell}")
    name = shell.split()[0]
    setup = "autoload compinit; compinit -uD; " if name == "zsh" else ""
    screen.type(f"{setup}source <(tensorheap completion {name}); echo $((6 * 7))", "Enter")
    screen.wait_for("42\n")
    for typed, completed in [
        ("lea", "leaks"),
        ("ls --so", "ls --sort"),
        ("ls --sort si", "ls --sort size"),
        ("ls --sort=ow", "ls --sort=owner"),
        ("ls --heap ho", "ls --heap host"),
        ("run --config bo", "run --config board.toml"),
        ("dump fr", r"dump front:left\ camera\ \$\(x\)"),
        ("dump front:l", r"dump front:left\ camera\ \$\(x\)"),
    ]:
        screen.type("C-u", "C-l", f"tensorheap {typed}", "Tab", "@")
        screen.wait_for(f"tensorheap {completed} @")
    publisher.close()
