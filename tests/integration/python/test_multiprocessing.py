import gc
import multiprocessing
import subprocess
import sys
import threading

import pytest
from support.daemon import wait_until

import tensorheap as th

SCRIPT = """
import concurrent.futures, multiprocessing, os, sys
import tensorheap as th

def inode(buffer):
    return os.fstat(buffer.fileno()).st_ino

def produce(queue):
    with th.connect() as client:
        for value in range(50):
            buffer = client.allocate(4096)
            with buffer.write() as array:
                array[:] = value
            queue.put({"value": value, "inode": inode(buffer), "buffers": [buffer]})
            if value % 2:
                buffer.release()

def double(buffer):
    with buffer.write() as array:
        array *= 2
    return buffer

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    client = th.connect()
    queue = context.Queue()
    sender = context.Process(target=produce, args=(queue,))
    sender.start()
    sender.join()
    for value in range(50):
        message = queue.get(timeout=30)
        (buffer,) = message["buffers"]
        assert (inode(buffer), set(buffer.map())) == (message["inode"], {value})
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        assert inode(pool.submit(double, buffer).result()) == inode(buffer)
    print(set(buffer.map().tolist()))
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_buffers_cross_a_queue_although_the_sender_lets_go_and_exits(daemon, tmp_path, method):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", method]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("{98}\n", "")
    wait_until(lambda: not daemon.buffers())


def test_a_buffer_released_behind_a_full_pipe_arrives_and_then_goes(client, daemon):
    queue = multiprocessing.Queue()
    buffer = client.allocate(8)
    queue.put(bytes(1 << 20))
    queue.put(buffer)
    buffer.release()
    with pytest.raises(th.Closed):
        buffer.read()
    queue.get()
    with queue.get(timeout=30) as arrived:
        assert arrived.id == buffer.id
    wait_until(lambda: all(each["cached"] for each in daemon.buffers()))
    queue.close()
    queue.join_thread()


@pytest.fixture
def uncached(daemon):
    with th.connect(cache_bytes=0) as client:
        yield client


class SlowToPickle:
    """Holds a queue's feeder up, in the middle of an item."""

    def __init__(self):
        self.reached, self.go_on = threading.Event(), threading.Event()

    def __reduce__(self):
        self.reached.set()
        self.go_on.wait()
        return int, ()


@pytest.mark.parametrize("kind", ["Queue", "JoinableQueue"])
@pytest.mark.parametrize("frozen", [False, True])
def test_a_buffer_released_while_its_item_is_being_pickled_arrives(uncached, daemon, kind, frozen):
    queue, slow, buffer = getattr(multiprocessing, kind)(), SlowToPickle(), uncached.allocate(8)
    queue.put([slow, {"nested": buffer}])
    slow.reached.wait()
    if frozen:
        gc.freeze()  # Nothing can find the queue now.
    buffer.release()
    gc.unfreeze()
    assert [each["id"] for each in daemon.buffers()] == [buffer.id]
    slow.go_on.set()
    with queue.get(timeout=30)[1]["nested"] as arrived:
        assert arrived.id == buffer.id
    queue.close()
    queue.join_thread()
    wait_until(lambda: not daemon.buffers())


def test_a_release_beside_an_empty_queue_is_not_put_off(start_daemon):
    start_daemon('[quotas.per_client]\nbytes = "1M"')
    queue = multiprocessing.Queue()
    queue.put(None)
    queue.get()
    with th.connect(cache_bytes=0) as client:
        released = []
        for _ in range(20):
            released.append(client.allocate(600_000))
            released[-1].release()
        with client.allocate(600_000), pytest.raises(th.QuotaExceeded):
            client.allocate(600_000)
    queue.close()
    queue.join_thread()


def test_beside_an_unread_queue_a_released_buffer_goes_with_its_object(uncached, daemon):
    queue = multiprocessing.Queue()
    queue.put(None)
    for _ in range(20):
        uncached.allocate(8).release()
    wait_until(lambda: not daemon.buffers())
    assert [thread.name for thread in threading.enumerate()].count("tensorheap") == 1
    queue.close()
    queue.join_thread()


def test_a_read_only_buffer_arrives_read_only(client):
    sending, receiving = multiprocessing.Pipe()
    with th.connect() as reader, client.allocate(8) as buffer:
        sending.send(reader.open(buffer.share()))
    assert not receiving.recv().writable


def test_a_forked_child_has_inert_handles_and_does_not_disturb_its_parent(python):
    script = """
        import os
        client = th.connect()
        buffer = client.allocate(8)
        publisher, subscriber = client.publish("s", 8), client.subscribe("s")
        publisher.acquire().send()
        frame = subscriber.receive()
        with frame.read() as array:
            pass
        if os.fork() == 0:
            for use in (buffer.share, publisher.acquire, subscriber.receive, client.release_all):
                try:
                    use()
                except th.Forked:
                    print("inert")
            print(th.connect().allocate(16).size)
            sys.exit()  # With every destructor.
        print(os.wait()[1], publisher.acquire().send(), subscriber.receive().sequence)
        print(client.open(buffer.share()).size)
    """
    assert python(script).communicate() == ("inert\n" * 4 + "16\n0 1 1\n8\n", "")


def test_multiprocessing_example(example):
    assert example("with_multiprocessing") == [f"(8, 3, 224, 224) {n}.0" for n in range(3)]
