import contextlib
import os

MIB = 1 << 20


def number(buffer):
    """The part of its id that stays when its memory is reused."""
    return buffer.id.partition(".")[0]


def filled(client, value, size=MIB, **options):
    buffer = client.allocate(size, **options)
    with buffer.write() as array:
        array[:] = value
    return buffer


def values(buffer):
    with buffer.read() as array:
        return {int(array.min()), int(array.max())}


def address(buffer):
    return buffer.map().ctypes.data


def hand_over(maker, reader, value=1, size=MIB):
    """A buffer that both have released."""
    with filled(maker, value, size) as made, reader.open(made.share()) as opened:
        assert values(opened) == {value}
    return made


def is_reused(maker, buffer, size=MIB):
    """Whether the maker gets that buffer's memory before any that is new. It overwrites it."""
    with contextlib.ExitStack() as held:
        while "." in (later := held.enter_context(filled(maker, 255, size))).id:
            if number(later) == number(buffer):
                return True
    return False


def memory_pinned():
    """The bytes behind the buffers that this process has open."""
    total = 0
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(f"/proc/self/fd/{fd}").startswith("/memfd:th:"):
                total += os.stat(int(fd)).st_blocks * 512
    return total


@contextlib.contextmanager
def forked_child(look):
    """Gives a function that has a child, forked now, call `look` and return its small number."""
    read_end, write_end = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.close(write_end)
            os.read(read_end, 1)
            os._exit(look())
        finally:
            os._exit(99)
    os.close(read_end)
    statuses = []

    def ask():
        if not statuses:
            os.close(write_end)
            statuses.append(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        return statuses[0]

    try:
        yield ask
    finally:
        ask()
