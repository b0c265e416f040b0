"""Sending a program's own buffers."""

import fcntl
import os

import pytest
from support.daemon import wait_until

import tensorheap as th

PAGE = th.Tensor((4096,), "uint8")


def filled(client, value):
    buffer = client.allocate(PAGE)
    with buffer.write() as array:
        array[:] = value
    return buffer


def test_it_is_the_same_memory_and_comes_back_once_everyone_is_done(daemon):
    with th.connect() as camera, th.connect(name="slow") as reader:
        publisher, subscriber = camera.publish("s", PAGE), reader.subscribe("s")
        buffer = filled(camera, 1)
        publisher.lend(buffer)
        with pytest.raises(th.Busy, match="still on loan"):
            publisher.lend(buffer)
        with subscriber.receive(timeout=30) as frame:
            assert os.path.sameopenfile(frame.fileno(), buffer.fileno())
            with pytest.raises(th.Timeout, match="with slow"):
                publisher.take_back(buffer, timeout=0.01, drop_queued=True)
        publisher.take_back(buffer, timeout=30)

        publisher.lend(buffer)
        publisher.take_back(buffer, timeout=30, drop_queued=True)
        assert subscriber.try_receive() is None and subscriber.dropped == 1


def test_a_buffer_that_does_not_suit_is_refused(daemon):
    with th.connect() as client:
        publisher = client.publish("s", th.Image("GRAY8", 100, 10))
        with pytest.raises(th.LayoutMismatch):
            publisher.lend(filled(client, 1))
        subscriber = client.subscribe("s", needs=th.Needs(stride_alignment=256))
        with pytest.raises(th.Conflict, match="Send a copy"):
            publisher.lend(client.allocate(th.Image("GRAY8", 100, 10)))
        assert subscriber.try_receive() is None


def test_so_is_one_that_would_pass_by_a_reader_further_on(daemon):
    image = th.Image("GRAY8", 100, 10)
    with th.connect() as camera, th.connect() as stage, th.connect() as viewer:
        publisher, frames = camera.publish("a", image), stage.subscribe("a")
        onward, buffer = stage.publish("b", image, forward_only=True), camera.allocate(image)
        publisher.lend(buffer)
        onward.forward(frames.receive(timeout=30))
        aligned = viewer.subscribe("b", needs=th.Needs(stride_alignment=256))
        with aligned, pytest.raises(th.Conflict, match="forwarded to, needs"):
            publisher.lend(camera.allocate(image))


def test_one_that_is_released_on_loan_stays_intact_and_is_freed_after(daemon):
    with th.connect() as camera, th.connect() as reader:
        publisher = camera.publish("s", PAGE, forward_only=True)
        subscriber = reader.subscribe("s")
        with filled(camera, 1) as buffer:
            publisher.lend(buffer)
            lent = buffer.id
        filled(camera, 2).release()
        with subscriber.receive(timeout=30) as frame, frame.read() as array:
            assert set(array) == {1}
        del array
        publisher.close()
        assert subscriber.try_receive() is None
        wait_until(lambda: lent not in [row["id"] for row in daemon.buffers()])


def test_planes_that_name_one_fd_keep_their_offsets(daemon):
    """As libcamera gives NV12. Drivers are given both the fd and the layout."""
    with th.connect() as client, open(os.memfd_create("camera", os.MFD_ALLOW_SEALING)) as file:
        os.ftruncate(fd := file.fileno(), 85 * 4096)
        fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        image = th.Image("NV12", 640, 360, planes=[(0, 640), (640 * 360, 640)])
        assert client.import_fds([fd, fd], image).layout.planes == image.planes
