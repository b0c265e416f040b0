"""Stands in for systemd's fd store: writes down what a daemon saves, and hands it to another."""

import base64
import fcntl
import os
import socket
import stat
import sys
import threading
import zlib

#: Run before a daemon, with NAME=FD for each stored descriptor: passes them on as systemd does.
HAND_OVER = """
import fcntl, os, sys
stored = dict(entry.split("=") for entry in sys.argv[1].split())
copies = [fcntl.fcntl(int(fd), fcntl.F_DUPFD_CLOEXEC, 3 + len(stored)) for fd in stored.values()]
for fd in stored.values():
    os.close(int(fd))
for place, fd in enumerate(copies, start=3):
    os.dup2(fd, place)
os.environ.update(
    LISTEN_PID=str(os.getpid()), LISTEN_FDS=str(len(stored)), LISTEN_FDNAMES=":".join(stored)
)
os.execv(sys.argv[2], sys.argv[2:])
"""


def handing_over(fds):
    """Options for a Daemon that inherits `fds`, by name."""
    listing = " ".join(f"{name}={fd}" for name, fd in fds.items())
    return {"prefix": [sys.executable, "-c", HAND_OVER, listing], "pass_fds": list(fds.values())}


class Recorder:
    """The store of a Daemon that is started with options()."""

    def __init__(self, path):
        self._path = str(path)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(self._path)
        self._fds = {}
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def options(self):
        environment = {**os.environ, "NOTIFY_SOCKET": self._path, "FDSTORE": "1000"}
        return {**handing_over({}), "env": environment}

    def _read(self):
        while (message := socket.recv_fds(self._socket, 4096, 1))[0]:
            fields = dict(line.split("=", 1) for line in message[0].decode().splitlines())
            if "FDSTORE" in fields:
                self._fds[fields["FDNAME"]] = message[1].pop()
            elif "FDSTOREREMOVE" in fields and fields["FDNAME"] in self._fds:
                os.close(self._fds.pop(fields["FDNAME"]))
            for fd in message[1]:
                os.close(fd)

    def finish(self):
        """Describes each descriptor that is stored by now."""
        self._socket.sendto(b"", self._path)
        self._reader.join()
        self._socket.close()
        return {name: _describe(fd) for name, fd in sorted(self._fds.items())}


def _describe(fd):
    status = os.fstat(fd)
    if stat.S_ISSOCK(status.st_mode):
        return {"kind": "socket"}
    if "pidfd" in os.readlink(f"/proc/self/fd/{fd}"):
        return {"kind": "pidfd"}
    return {
        "kind": "memfd",
        "mode": stat.S_IMODE(status.st_mode),
        "seals": fcntl.fcntl(fd, fcntl.F_GET_SEALS),
        "zlib": base64.b64encode(zlib.compress(os.pread(fd, status.st_size, 0), 9)).decode(),
    }


def recreate(descriptions):
    """Returns descriptors like those described, by name, and the far ends of the sockets.

    This process stands for every client, each of which lives until its far end is closed.
    """
    fds, far_ends = {}, []
    for name, description in descriptions.items():
        if description["kind"] == "socket":
            near, far = socket.socketpair(type=socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
            fds[name] = near.detach()
            far_ends.append(far)
        elif description["kind"] == "pidfd":
            fds[name] = os.pidfd_open(os.getpid())
        else:
            fds[name] = os.memfd_create(name, os.MFD_ALLOW_SEALING | os.MFD_CLOEXEC)
            os.write(fds[name], zlib.decompress(base64.b64decode(description["zlib"])))
            os.fchmod(fds[name], description["mode"])
            fcntl.fcntl(fds[name], fcntl.F_ADD_SEALS, description["seals"])
    return fds, far_ends
