"""The guest's test camera."""

import fcntl
import os
import struct
from pathlib import Path

SET_CONTROL = 0xC008561C
PATTERN, TEXT, ENCODING, RANGE = (0x00F0F000 + index for index in (0, 1, 27, 28))
BARS, GREEN = 0, 8


def node():
    names = Path("/sys/class/video4linux").glob("*/name")
    (found,) = (f"/dev/{one.parent.name}" for one in names if "vivid-000" in one.read_text())
    return found


def show(pattern=BARS, color=None, full_range=False):
    """A picture that stands still."""
    controls = {PATTERN: pattern, TEXT: 2, ENCODING: [None, "bt601", "bt709"].index(color)}
    controls[RANGE] = 0 if color is None else 1 if full_range else 2
    with open(node()) as camera:
        for control in controls.items():
            fcntl.ioctl(camera, SET_CONTROL, struct.pack("Ii", *control))


def dma_bufs_of(pid):
    """The inodes of those that a process has open."""
    found = set()
    for fd in Path(f"/proc/{pid}/fd").iterdir():
        try:
            if "dmabuf" in os.readlink(fd):
                found.add(fd.stat().st_ino)
        except FileNotFoundError:
            pass
    return found
