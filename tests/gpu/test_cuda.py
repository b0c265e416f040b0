"""cuda:0, with no runtime but the driver."""

import signal

import numpy as np
import pytest
from gpu import driver
from support import dlpack
from support.daemon import wait_until

import tensorheap as th
from tensorheap import cuda

GPU = "cuda:0"
VECTOR = th.Tensor((5000,), "uint8")
MIB = 1 << 20


def filled(client, value):
    buffer = client.allocate(VECTOR, heap=GPU, name="on the GPU")
    driver.fill(cuda.view(buffer), value)
    return buffer


def test_memory_outlives_its_killed_exporter_and_its_killed_writer(daemon, client, python):
    writer = python("""
        weights = client.keep("weights", th.Tensor((5000,), "uint8"), heap="cuda:0")
        driver.fill(th.cuda.view(weights), 7)
        weights.commit()
        os.kill(os.getpid(), signal.SIGKILL)
    """)
    assert writer.wait() == -signal.SIGKILL
    daemon.crash()
    weights = client.open_kept("weights")
    assert driver.read(cuda.view(weights)) == {7}
    assert driver.read(cuda.view(filled(client, 8))) == {8}


def test_work_is_finished_before_a_buffer_is_shared(client, python):
    buffer = filled(client, 3)
    reader = python("print(driver.read(th.cuda.view(client.open(sys.argv[1]))))", buffer.share())
    assert reader.stdout.read() == "{3}\n"


def test_a_stream_of_records_crosses_processes_and_a_daemon_restart(daemon, client, python):
    subscriber = client.subscribe("s", policy="lossless", depth=2)
    python("""
        layout = th.Record(a=th.Tensor((100,), "uint8"), b=th.Tensor((th.UpTo(300),), "uint8"))
        publisher = client.publish("s", layout, heap="cuda:0")
        for value in range(40):
            frame = publisher.acquire()
            frame.resize(b=(value + 1,))
            fields = th.cuda.view(frame)
            driver.fill(fields["a"], value)
            driver.fill(fields["b"], value + 100)
            frame.send()
        publisher.finish()
        input()
    """)
    for value in range(40):
        if value == 20:
            daemon.crash()
        with subscriber.receive(timeout=60) as frame:
            fields = cuda.view(frame)
            assert fields["b"].shape == (value + 1,)
            assert [driver.read(fields[name]) for name in "ab"] == [{value}, {value + 100}]
            del fields


def test_a_readers_work_is_finished_before_its_frame_goes_back(client, python):
    copy = client.allocate(VECTOR, heap="host")
    pinned = cuda.pin(copy)
    subscriber = client.subscribe("s", policy="lossless")
    python("""
        publisher = client.publish("s", th.Tensor((5000,), "uint8"), heap="cuda:0")
        frame = publisher.acquire()
        driver.fill(th.cuda.view(frame), 9)
        frame.send()
        input()
    """)
    with subscriber.receive(timeout=60) as frame:
        driver.copy(pinned, cuda.view(frame).address, 5000)
    with copy.read() as array:
        assert set(array) == {9}


def test_a_service_takes_and_gives_gpu_memory(client, python):
    python("""
        service = client.serve("copy", th.Tensor((5000,), "uint8"), reply_heap="cuda:0")
        for request in service:
            reply = request.acquire_reply()
            driver.copy(th.cuda.view(reply).address, th.cuda.view(request).address, 5000)
            reply.send()
            request.release()
    """)
    caller = client.caller("copy")
    for value in range(10):
        with caller.call(filled(client, value), timeout=60) as reply:
            assert (reply.heap, driver.read(cuda.view(reply))) == (GPU, {value})


def test_received_host_frames_are_pinned_and_go_up(client):
    publisher, subscriber = client.publish("s", VECTOR, heap="host"), client.subscribe("s")
    target = cuda.view(filled(client, 0))
    for value in range(20):
        publisher.send(np.full(5000, value, np.uint8))
        with subscriber.receive() as frame:
            driver.copy(target.address, cuda.pin(frame), 5000)
        assert driver.read(target) == {value}
    with pytest.raises(th.Unsupported, match="pins only ordinary memory"):
        cuda.pin(filled(client, 0))


def test_dlpack_describes_it_as_it_lies(client):
    buffer = client.allocate(th.Tensor((2, 3), "float16", strides=(64, 2)), heap=GPU)
    capsule = buffer.__dlpack__()
    tensor = dlpack.plain(capsule)
    assert buffer.__dlpack_device__() == tuple(tensor.device) == (2, 0)
    assert tensor.data + tensor.byte_offset == cuda.view(buffer).address
    assert (tensor.shape[:2], tensor.strides[:2], tensor.code, tensor.bits) == (
        [2, 3],
        [32, 1],
        2,
        16,
    )
    luma, chroma = cuda.view(client.allocate(th.Image("NV12", 64, 32), heap=GPU))
    assert (luma.shape, chroma.shape) == ((32, 64), (16, 32, 2))


def test_an_array_keeps_its_frame_on_loan(client):
    publisher, subscriber = client.publish("s", VECTOR, heap=GPU), client.subscribe("s")

    def send(value):
        frame = publisher.acquire()
        driver.fill(cuda.view(frame), value)
        frame.send()

    send(1)
    with subscriber.receive() as frame:
        kept = cuda.view(frame)
    for _ in range(30):
        send(2)
    assert driver.read(kept) == {1}


def test_the_cpu_is_told_what_to_do_instead(daemon, client):
    buffer = filled(client, 1)
    for touch in (lambda: buffer.read().__enter__(), buffer.map):
        with pytest.raises(th.Unsupported, match=r"on a GPU.*from_dlpack"):
            touch()
    done = daemon.run("dump", buffer.id, "-o", daemon.dir / "x.bin", check=False)
    assert done.returncode != 0 and "on a GPU" in done.stderr
    with pytest.raises(th.Unsupported, match="Name the heap cuda:0"):
        cuda.view(client.allocate(VECTOR))
    with pytest.raises(th.Error, match="zero"):
        client.allocate(VECTOR, heap=GPU, zero=True)


def test_a_subscriber_cannot_move_a_stream_out_of_its_publishers_reach(client):
    publisher = client.publish("s", VECTOR)
    with pytest.raises(th.Conflict, match="names that heap too"):
        client.subscribe("s", heap=GPU)
    publisher.send(np.zeros(5000, np.uint8))


def test_it_is_listed_charged_by_its_real_size_and_freed(start_daemon):
    daemon = start_daemon("heaps.'cuda:0'.limit = '4M'")
    with th.connect() as client:
        held = [filled(client, 1), filled(client, 2)]
        assert held[0].traits.kind == "opaque_fd" and len(held[0].traits.device_uuid) == 36
        assert [(row["heap"], row["capacity"]) for row in daemon.buffers()] == [(GPU, 2 * MIB)] * 2
        assert GPU in daemon.run("top", "-n", "1").stdout
        with pytest.raises(th.Exhausted, match=GPU):
            filled(client, 3)
        held.clear()
        wait_until(lambda: not daemon.buffers())


def test_quotas_count_it(start_daemon):
    start_daemon("quotas.per_user.bytes = '3M'")
    with th.connect() as client, filled(client, 1), pytest.raises(th.QuotaExceeded):
        filled(client, 2)


def test_more_than_the_gpu_has_harms_nobody(client):
    with pytest.raises(th.Error, match=GPU):
        client.allocate(1 << 39, heap=GPU)
    assert driver.read(cuda.view(filled(client, 1))) == {1}
