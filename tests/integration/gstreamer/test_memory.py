"""What downstream finds in a buffer from tensorheapsrc."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tensorheap as th


@pytest.mark.parametrize(
    ("heap", "kind"),
    [
        pytest.param("host", "fd", marks=pytest.mark.full),
        pytest.param("dma:system", "dma-buf", marks=pytest.mark.vm),
    ],
)
@pytest.mark.usefixtures("launch")
def test_it_is_the_publishers_own_fd_and_a_slice_keeps_it_on_loan(client, heap, kind):
    publisher = client.publish("video", th.Image("GRAY8", 64, 64), heap=heap)

    def send(value):
        frame = publisher.acquire(timeout=60)
        with frame.write() as array:
            array[:] = value
        inode = os.fstat(frame.fileno()).st_ino
        frame.send()
        return inode

    command = [sys.executable, Path(__file__).with_name("probe.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as probe:
        publisher.wait_for_subscribers(timeout=200)
        inode = send(7)
        assert probe.stdout.readline().split() == [kind, str(inode)]
        assert inode not in {send(8) for _ in range(200)}
        assert probe.communicate("\n")[0] == "7\n"
