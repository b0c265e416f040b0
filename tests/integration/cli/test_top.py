import fcntl
import os
import pty
import re
import struct
import subprocess
import termios

import pytest
from support.daemon import BIN

import tensorheap as th

MIB = 1 << 20


@pytest.fixture
def daemon(start_daemon):
    return start_daemon('heaps.host.limit = "64 MiB"')


def filled_share(text):
    bar = re.search(r"^host .*\[(.*)\]", text, re.MULTILINE)
    return bar and (bar[1].count("\u2588") + bar[1].count("#")) / len(bar[1])


def test_it_follows_the_heap_and_ranks_clients_and_streams(client, terminal):
    screen = terminal("tensorheap top -d 50ms")
    assert filled_share(screen.wait_for("STREAM")) == 0

    with th.connect(name="glutton") as glutton:
        held = [
            glutton.allocate(20 * MIB),
            client.publish("thumbnails", MIB),
            client.publish("camera", 5 * MIB),
        ]
        text = screen.wait_for(lambda text: "32.0 MiB" in text and "camera" in text)
        assert filled_share(text) == pytest.approx(0.5, abs=0.03)
        assert text.index("glutton") < text.index("tester")
        assert text.index("camera") < text.index("thumbnails")
        assert "\x1b[32m" in screen.text(colours=True)
        held.clear()
    screen.wait_for(lambda text: "glutton" not in text and filled_share(text) == 0)


def test_it_is_redrawn_to_fit_as_soon_as_the_window_changes(daemon, terminal):
    clients = [th.connect(name=f"client-{index}-" + "long" * 20) for index in range(20)]
    screen = terminal("tensorheap top -d 1h", columns=160, rows=50)
    screen.wait_for(lambda text: text.count("client-") == len(clients) and "STREAM" in text)

    screen.resize(60, 16)
    text = screen.wait_for(lambda text: "more" in text and "STREAM" in text)
    assert text.startswith("tensorheap ")
    assert filled_share(text) == 0
    assert text.count("client-") + int(re.search(r"and (\d+) more", text)[1]) == len(clients)
    assert "MiB" in text

    screen.resize(4, 2)
    screen.wait_for("te~\n")
    screen.resize(160, 50)
    screen.wait_for(lambda text: text.count("client-") == len(clients))


@pytest.mark.parametrize("key", ["q", "C-c", "C-z"])
def test_it_gives_the_terminal_back(daemon, terminal, key):
    screen = terminal("exec dash -i")
    screen.type("before=$(stty -g); echo marker; tensorheap top", "Enter")
    assert "marker" not in screen.wait_for("STREAM")
    screen.type(key)
    screen.wait_for("marker\n")
    screen.type('[ "$before" = "$(stty -g)" ] && echo same $((6 * 7))', "Enter")
    assert "STREAM" not in screen.wait_for("same 42")
    assert screen.tmux("display", "-p", "#{cursor_flag}") == "1\n"
    if key == "C-z":
        screen.type("fg", "Enter")
        screen.wait_for("STREAM")


def test_it_outlasts_the_daemon(daemon, terminal):
    screen = terminal("tensorheap top -d 50ms")
    screen.wait_for("STREAM")
    daemon.kill()
    screen.wait_for(lambda text: "STREAM" not in text and "daemon" in text)
    daemon.start()
    screen.wait_for("STREAM")


def test_a_dumb_serial_console_gets_plain_pages(client):
    buffer = client.allocate(32 * MIB)
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 0, 0, 0, 0))
    environment = {**os.environ, "TERM": "dumb", "LC_ALL": "C.UTF-8", "COLUMNS": "", "LINES": ""}
    command = [BIN / "tensorheap", "top", "-n", "2", "-d", "10ms"]
    subprocess.run(command, stdout=theirs, env=environment, check=True)
    text = ""
    while text.count("STREAM") < 2:
        text += os.read(ours, 65536).decode("ascii")
    os.close(ours)
    os.close(theirs)
    buffer.release()
    assert all(line.isprintable() and len(line) < 80 for line in text.split("\r\n"))
    assert filled_share(text) == pytest.approx(0.5, abs=0.06)
