"""A reader that tries to write, by every way that it has. The kernel is what stops it."""

import ctypes
import fcntl
import mmap
import os

import pytest
from integration.access.users import ALICE, BOB, SERVICE, needs_root
from integration.faults.probes import holds, put, refused, send

import tensorheap as th

pytestmark = needs_root

LIBC = ctypes.CDLL(None, use_errno=True)
PUNCH_HOLE_KEEP_SIZE = 3
EVERYONE = '[[names]]\npattern = "*"\nsubscribe = ["*"]'


def checked(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def write_through_reopening(fd):
    with open(f"/proc/self/fd/{fd}", "r+b", buffering=0) as file:
        file.write(b"x")


def chmod_and_reopen(fd):
    os.fchmod(fd, 0o666)
    write_through_reopening(fd)


def assert_cannot_write(handle):
    fd, size = handle.fileno(), ctypes.c_size_t(4096)
    with handle.read() as array:
        address = ctypes.c_void_p(array.__array_interface__["data"][0])
        attempts = {
            "write": lambda: os.pwrite(fd, b"x", 0),
            "mmap": lambda: mmap.mmap(fd, 4096),
            "mprotect": lambda: checked(
                LIBC.mprotect(address, size, mmap.PROT_READ | mmap.PROT_WRITE)
            ),
            "madvise": lambda: checked(LIBC.madvise(address, size, mmap.MADV_REMOVE)),
            "truncate": lambda: os.ftruncate(fd, 0),
            "punch": lambda: checked(
                LIBC.fallocate64(fd, PUNCH_HOLE_KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(4096))
            ),
            "reopen": lambda: write_through_reopening(fd),
            "chmod": lambda: chmod_and_reopen(fd),
            "seal": lambda: fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE),
        }
        for name, attempt in attempts.items():
            with pytest.raises(OSError):
                attempt()
                pytest.fail(f"{name} succeeded")
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    with refused("read_only"), handle.write():
        pass


@pytest.fixture(params=["as root", "as its own user"])
def daemon(request, start_daemon):
    options = {"user": SERVICE, "group": SERVICE, "extra_groups": []}
    return start_daemon(EVERYONE, **({} if request.param == "as root" else options))


def test_a_shared_buffer(daemon):
    with ALICE.connect() as alice, BOB.connect() as bob:
        buffer = alice.allocate(4096)
        put(buffer, 5)
        token = buffer.share()
        with BOB:
            opened = bob.open(token)
            assert_cannot_write(opened)
            with refused("read_only"):
                opened.share(writable=True)
        assert holds(buffer, 5)
        put(buffer, 6)
        assert holds(opened, 6)


def test_but_a_writable_token_lets_another_user_write(daemon):
    with ALICE.connect() as alice, BOB.connect() as bob:
        buffer = alice.allocate(4096)
        token = buffer.share(writable=True)
        with BOB:
            put(bob.open(token), 7)
        assert holds(buffer, 7)


def test_a_received_frame(daemon):
    with ALICE.connect() as alice, BOB.connect() as bob:
        with ALICE:
            publisher = alice.publish("camera", 4096)
        with BOB:
            subscriber = bob.subscribe("camera")
        for number in range(2):
            with ALICE:
                send(publisher, number)
            with BOB, subscriber.receive(timeout=30) as frame:
                assert_cannot_write(frame)
                assert holds(frame, number)


@pytest.mark.parametrize("reader", [ALICE, BOB], ids=["its own user", "another user"])
def test_a_sealed_kept_buffer(daemon, reader):
    with ALICE.connect() as alice:
        weights = alice.keep("weights", 4096)
        put(weights, 8)
        weights.commit(seal=True)
    with reader.connect() as client, reader:
        weights = client.open_kept("weights")
        assert_cannot_write(weights)
        assert holds(weights, 8)


def test_an_imported_memfd_of_the_default_mode(daemon):
    with ALICE.connect() as alice, BOB.connect() as bob:
        with ALICE:
            fd = os.memfd_create("mine", os.MFD_ALLOW_SEALING)
            os.ftruncate(fd, 4096)
            fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
            try:
                buffer = alice.import_fd(fd, th.Blob(4096))
            except th.InvalidArgument as error:
                # Only root and the memfd's owner can change its mode.
                assert "fchmod" in str(error)
                os.fchmod(fd, 0o644)
                buffer = alice.import_fd(fd, th.Blob(4096))
            os.close(fd)
            token = buffer.share()
        with BOB:
            assert_cannot_write(bob.open(token))
