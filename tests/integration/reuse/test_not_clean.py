"""Each way in which someone may still see a buffer. It must then stay as it is."""

import mmap
import os
import signal
import subprocess
import sys

import pytest
from integration.access.users import ALICE, BOB, ROOT, needs_root
from integration.reuse.helpers import MIB, filled, forked_child, hand_over, is_reused, values
from support.daemon import wait_until

import tensorheap as th

each_side = pytest.mark.parametrize("side", ["maker", "reader"])


def stays_unused(maker, buffer):
    """It is not reused, and its pages are not taken when every cache lets go."""
    reused = is_reused(maker, buffer)
    maker.release_all()
    return not reused


@each_side
def test_an_fd_was_given_out(maker, reader, side):
    with filled(maker, 1) as made, reader.open(made.share()) as opened:
        fd = (made if side == "maker" else opened).fileno()
        memory = mmap.mmap(fd, MIB, prot=mmap.PROT_READ)
    assert stays_unused(maker, made)
    assert set(memory[:]) == {1}


@each_side
def test_a_view_outlives_its_client(maker, reader, side):
    with filled(maker, 1) as made:
        opened = reader.open(made.share())
        view = (made if side == "maker" else opened).map()
        reader.close()
    assert stays_unused(maker, made)
    assert (view == 1).all()


@each_side
def test_a_child_was_forked_while_a_view_lived(maker, reader, side):
    made = filled(maker, 1)
    opened = reader.open(made.share())
    views = [(made if side == "maker" else opened).map()]
    with forked_child(lambda: int(views[0].max())) as look:
        views.clear()
        made.release()
        opened.release()
        assert stays_unused(maker, made)
        assert look() == 1


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("fork", ["before the release", "after the release"])
def test_a_childs_view_is_never_overwritten(maker, reader, shared, fork):
    made = filled(maker, 1)
    if shared:
        reader.open(made.share()).release()
    views = [made.map()]
    if fork == "after the release":
        made.release()
    with forked_child(lambda: int(views[0].max())) as look:
        views.clear()
        made.release()
        assert stays_unused(maker, made)
        assert look() == 1


def test_a_token_was_never_opened(maker):
    with filled(maker, 1) as made:
        made.share()
    assert not is_reused(maker, made)


def test_a_tokens_time_ran_out(daemon, maker):
    with filled(maker, 1) as made:
        made.share(keep=0.01)
    wait_until(lambda: not daemon.buffers())
    assert not is_reused(maker, made)


@pytest.mark.parametrize("daemon_restarts", [False, True])
def test_a_reader_died_holding_it(daemon, maker, daemon_restarts):
    script = "import sys, tensorheap as th; b = th.connect().open(input()); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with filled(maker, 1) as made, subprocess.Popen([sys.executable, "-uc", script], **pipes) as it:
        print(made.share(), file=it.stdin, flush=True)
        it.stdout.readline()
        if daemon_restarts:
            os.kill(daemon.pid, signal.SIGSTOP)
        it.kill()
    if daemon_restarts:
        daemon.crash()
    assert not is_reused(maker, made)


def test_it_was_lent_to_a_service(maker, reader):
    with reader.serve("echo", 1) as service, maker.caller("echo") as caller:
        with filled(maker, 1) as made:
            pending = caller.submit(made)
            with service.receive(timeout=30) as request:
                request.reply(b"x")
            pending.result(timeout=30).release()
        assert not is_reused(maker, made)


def test_it_was_in_a_pool(maker):
    with filled(maker, 1) as made:
        maker.publish("camera", MIB, hold=1, pool=[made]).close()
    assert not is_reused(maker, made)


def test_one_that_is_opened_by_id_is_not_reused_until_that_holder_lets_go(maker, reader):
    with filled(maker, 1) as made:
        opened = reader.open_id(made.id)
    assert not is_reused(maker, made)
    assert values(opened) == {1}
    opened.release()
    assert is_reused(maker, made)


def test_one_that_waits_in_a_cache_cannot_be_opened_by_id(maker, reader):
    shared = hand_over(maker, reader)
    with filled(maker, 1, size=64) as unshared:
        pass
    for buffer in (shared, unshared):
        with pytest.raises(th.NotFound, match="released"):
            reader.open_id(buffer.id)


@needs_root
@pytest.mark.parametrize("way", ["by token", "by id"])
def test_another_user_opened_it(daemon, way):
    with ALICE.connect() as maker, (BOB if way == "by token" else ROOT).connect() as other:
        with filled(maker, 1) as made:
            opened = other.open(made.share()) if way == "by token" else other.open_id(made.id)
            opened.release()
        assert not is_reused(maker, made)
