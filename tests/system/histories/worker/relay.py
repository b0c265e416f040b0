"""A worker's part in handing one buffer after another to other processes, so that they are reused.

It leaves each buffer in one of WAYS. Most keep some means of seeing the memory, a witness, which
must go on showing what was there.
"""

import contextlib
import mmap
import os

import numpy as np
from support.procfs import open_files

import tensorheap as th

from . import contents

WAYS = ("clean", "hold", "view", "fd", "fork")
# Only for another user: it declares a clean release, and keeps a mapping that the library knows
# nothing of.
CHEAT = "cheat"
MAX_WITNESSES = 4
CHANGED = "a buffer changes while someone can see it"
LEAKED = "another user sees a buffer's next contents"


def _shows(memory, key):
    expected = contents.arrays_of("plain", key)[""].ravel()
    return np.array_equal(np.frombuffer(memory, np.uint8, expected.size), expected)


class Relay:
    def __init__(self, client, report):
        self._client, self._report = client, report
        self._buffer = self._key = None
        # Each is a generator that yields whether it still sees its bytes, until it is closed.
        self._witnesses = []

    def make(self, key, keep):
        """Gives the id and a token, or the refusal."""
        try:
            self._buffer, self._key = self._client.allocate(contents.LAYOUT, name="relay"), key
            contents.fill(self._buffer, key)
            token = None if keep is None else self._buffer.share(keep=keep or None)
            return (self._buffer.id, token), None
        except th.Error as error:
            self.leave("clean")
            return None, (error.code, str(error))

    def take(self, key, id_, token, dead_token):
        if dead_token:
            with contextlib.suppress(th.UnknownToken), self._client.open(dead_token):
                self._report.fault("a token outlives its buffer's reuse", id_)
        try:
            self._buffer = self._client.open(token) if token else self._client.open_id(id_)
        except th.Error as error:
            return False, (error.code, str(error))
        self._key = key
        if self._buffer.id != id_ or not contents.is_intact(self._buffer, key):
            self._report.fault("a buffer arrives with another's id or bytes", id_)
        return True, None

    def leave(self, way):
        buffer, self._buffer = self._buffer, None
        if buffer is None:
            return
        # It is given out when `host` is full, and has neither an fd nor an address.
        if buffer.heap == "ahwb" and way != "clean":
            way = "hold"
        if way == "clean":
            buffer.release()
        else:
            witness = getattr(self, f"_{way}")(buffer, self._key)
            next(witness)
            self._witnesses.append((witness, way, buffer.id))
        self.check(MAX_WITNESSES)

    def check(self, keep):
        """Asks every witness, and dismisses all but the newest `keep`."""
        for witness, way, id_ in self._witnesses:
            if not next(witness):
                self._report.fault(LEAKED if way == CHEAT else CHANGED, f"{id_}, left as {way}")
        while len(self._witnesses) > keep:
            self._witnesses.pop(0)[0].close()

    def _hold(self, buffer, key):
        with buffer:
            while True:
                yield contents.is_intact(buffer, key)

    def _view(self, buffer, key):
        with buffer:
            view = buffer.map()
        while True:
            yield _shows(view, key)

    def _fd(self, buffer, key):
        return self._mapping(buffer, buffer.fileno(), key)

    def _cheat(self, buffer, key):
        name = f"/memfd:th:{buffer.id.partition('.')[0]}:"
        fds = [int(fd) for fd, to in open_files(os.getpid()).items() if to.startswith(name)]
        return self._mapping(buffer, fds[0], key)

    def _mapping(self, buffer, fd, key):
        with buffer:
            memory = mmap.mmap(fd, 0, prot=mmap.PROT_READ)
        with memory:
            while True:
                yield _shows(memory, key)

    def _fork(self, buffer, key):
        view = buffer.map()
        expected = contents.arrays_of("plain", key)[""].tobytes()
        questions, answers = os.pipe(), os.pipe()
        if (child := os.fork()) == 0:
            try:
                # With the parent's sockets open, it would hide the parent's death from its peers.
                low, high = sorted((questions[0], answers[1]))
                for span in (0, low), (low + 1, high), (high + 1, os.sysconf("SC_OPEN_MAX")):
                    os.closerange(*span)
                while os.read(questions[0], 1):
                    os.write(answers[1], bytes([view.tobytes() == expected]))
            finally:
                os._exit(0)
        del view
        buffer.release()
        os.close(questions[0])
        os.close(answers[1])
        try:
            while True:
                os.write(questions[1], b"?")
                yield os.read(answers[0], 1) == b"\1"
        finally:
            os.close(questions[1])
            os.close(answers[0])
            os.waitpid(child, 0)
