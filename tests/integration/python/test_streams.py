import asyncio
import contextlib
import os
import select
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.daemon import wait_until
from support.procfs import state

import tensorheap as th


def send(publisher, value, **options):
    frame = publisher.acquire(timeout=30)
    with frame.write() as array:
        array[:] = value
    return frame.send(**options)


def wait_until_asleep(task):
    wait_until(lambda: state(task) == "S")


def test_pipeline_example(example):
    assert example("pipeline") == [f"frame {n}: brightness {10 * (n + 1)}" for n in range(3)]


def test_a_frame_carries_its_pages_and_its_facts(client, inode_behind):
    publisher, subscriber = client.publish("s", 64), client.subscribe("s")
    before = time.monotonic_ns()
    outgoing = publisher.acquire()
    inode = os.fstat(outgoing.fileno()).st_ino
    outgoing.used, outgoing.metadata = 5, bytearray(b"left")
    assert outgoing.send() == 0
    assert send(publisher, 2, used=6, timestamp=-7, metadata=b"x" * th.MAX_METADATA_SIZE) == 1
    with subscriber.receive() as first, first.read() as array:
        assert inode_behind(array.ctypes.data) == inode and first.metadata == b"left"
    assert (first.sequence, first.used) == (0, 5)
    assert before <= first.timestamp <= time.monotonic_ns()
    second = subscriber.receive()
    assert (second.used, second.timestamp, second.metadata) == (6, -7, b"x" * 256)
    assert second.fence is None


def test_a_failed_send_keeps_the_frame_and_a_sent_one_is_closed(client):
    publisher, subscriber = client.publish("s", 8), client.subscribe("s")
    frame = publisher.acquire()
    with pytest.raises(th.Error, match="256"):
        frame.send(metadata=bytes(257))
    with pytest.raises(TypeError):
        frame.send(metadata="text")
    with frame.write() as array:
        frame.send()
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    with pytest.raises(th.Closed, match="already sent"):
        frame.send()
    assert subscriber.receive().sequence == 0


def test_scopes_and_frames_work_with_an_exit_stack_and_refuse_misuse(client):
    publisher = client.publish("s", 8)
    with contextlib.ExitStack() as stack:
        frame = stack.enter_context(publisher.acquire())
        scope = frame.write()
        first, second = stack.enter_context(scope), frame.write().__enter__()
    assert frame.closed and not first.flags.writeable and not second.flags.writeable
    with pytest.raises(th.Closed, match="scope has ended"), scope:
        pass
    for misuse in (th.Scope, lambda: th.Frame.__exit__(scope), lambda: publisher.acquire(1.0)):
        with pytest.raises(TypeError):
            misuse()


def test_a_hundred_thousand_hand_offs_leak_no_object(client):
    publisher, subscriber = client.publish("s", th.Image("NV12", 2, 2)), client.subscribe("s")

    def blocks_after(count):
        for _ in range(count):
            with publisher.acquire(timeout=1) as frame, frame.write():
                frame.send(metadata=bytearray(8))
            with subscriber.receive() as frame, frame.read():
                pass
        return sys.getallocatedblocks()

    assert blocks_after(100) + 100 > blocks_after(100_000)


def test_an_unsent_frame_goes_back(client):
    publisher = client.publish("s", 8, hold=1)
    for _ in range(10):
        with publisher.acquire(timeout=0):
            pass
        publisher.acquire(timeout=0)
    assert send(publisher, 1) == 0


def test_an_array_keeps_its_frame_on_loan_and_unchanged(client):
    publisher, subscriber = client.publish("s", 8), client.subscribe("s", hold=1, depth=1)
    send(publisher, 1)
    with subscriber.receive() as frame, frame.read() as array:
        part = array[2:4]
    del array
    for value in range(2, 12):
        send(publisher, value)
    with pytest.raises(th.HoldLimit):
        subscriber.receive()
    assert part.tolist() == [1, 1]
    del part
    assert (subscriber.receive().sequence, subscriber.dropped) == (10, 9)


def test_timeouts_and_the_end_of_a_stream(client):
    subscriber = client.subscribe("s", policy="lossless", depth=1)
    with pytest.raises(TimeoutError):
        subscriber.receive(timeout=0.01)
    publisher = client.publish("s", 8)
    assert subscriber.try_receive() is None and publisher.subscribers == 1
    send(publisher, 1)
    assert publisher.try_acquire() is None
    with pytest.raises(th.Timeout, match="test"):
        publisher.acquire(timeout=0.01)
    publisher.finish()
    assert [frame.sequence for frame in subscriber] == [0]


def test_stream_conflicts_have_their_own_errors(client):
    with client.publish("s", th.Tensor(8)):
        with pytest.raises(th.AlreadyPublished):
            client.publish("s", 8)
        with pytest.raises(th.LayoutMismatch):
            client.subscribe("s", layout=th.Tensor(9))


def test_a_forwarded_frame_is_the_same_memory(client):
    source, middle = client.publish("a", 8), client.subscribe("a")
    onward, end = client.publish("b", 8, forward_only=True), client.subscribe("b")
    send(source, 4, timestamp=99)
    frame = middle.receive()
    inode = os.fstat(frame.fileno()).st_ino
    assert onward.forward(frame, metadata=b"seen") == 0 and frame.closed
    arrived = end.receive(timeout=30)
    assert (os.fstat(arrived.fileno()).st_ino, arrived.timestamp) == (inode, 99)
    assert arrived.metadata == b"seen"


def test_own_buffers_can_be_the_pool(client):
    pool = [client.allocate(8) for _ in range(3)]
    frame = client.publish("s", 8, pool=pool).acquire()
    with frame.write() as array:
        array[:] = 6
    assert pool[frame.index].map().tolist() == [6] * 8


def test_a_read_waits_for_the_fence(client):
    publisher, subscriber = client.publish("s", 8), client.subscribe("s")
    # Like a sync_file, an eventfd polls readable once it is signalled.
    with open(os.eventfd(0), "rb") as fence:
        send(publisher, 3, fence=fence)
        frame = subscriber.receive()
        assert frame.fence is not None
        with pytest.raises(th.Timeout):
            frame.read(timeout=0.01)
        os.eventfd_write(fence.fileno(), 1)
        with frame.read(timeout=30) as array:
            assert array[0] == 3
        frame.release(fence=fence)
    assert frame.closed


def test_select_wakes_for_a_frame(client):
    publisher, subscriber = client.publish("s", 8), client.subscribe("s")
    subscriber.fileno()
    assert subscriber.try_receive() is None
    send(publisher, 1)
    assert select.select([subscriber], [], [], 30)[0] == [subscriber]


@pytest.mark.parametrize("wait", ["auto", "spin", "sleep"])
def test_other_threads_run_during_a_wait_and_can_end_it(client, wait):
    publisher = client.publish("s", 8, wait=wait)
    subscriber = client.subscribe("s", policy="lossless", depth=1, wait=wait)
    with ThreadPoolExecutor() as threads:
        received = threads.submit(lambda: [subscriber.receive().sequence for _ in range(50)])
        sent = [send(publisher, 1) for _ in range(50)]
        assert received.result() == sent
        stuck = threads.submit(subscriber.receive)
        wait_until(stuck.running)
        subscriber.close()
        with pytest.raises(th.Closed):
            stuck.result()


@pytest.mark.parametrize(
    "wait",
    [
        "client.subscribe('s').receive()",
        "client.subscribe('s', wait='spin').receive()",
        "client.publish('s', 8).wait_for_subscribers()",
        "client.open_kept('never', timeout=None)",
        "th.connect(dir=client.dir + '/none', timeout=None)",
    ],
)
def test_ctrl_c_ends_every_wait(python, wait):
    script = f"""
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client = th.connect()
        try:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            {wait}
        except KeyboardInterrupt:
            print(client.allocate(8).size)
    """
    assert python(script).communicate(timeout=60) == ("8\n", "")


def test_a_signal_handler_may_return_or_close_what_waits(python):
    script = """
        import signal
        subscriber = th.connect().subscribe("s")
        signal.signal(signal.SIGUSR1, lambda *_: print("noted"))
        signal.signal(signal.SIGTERM, lambda *_: subscriber.close())
        try:
            print("waiting")
            subscriber.receive()
        except th.Closed:
            print("closed")
    """
    process = python(script)
    for line, number in [("waiting\n", signal.SIGUSR1), ("noted\n", signal.SIGTERM)]:
        assert process.stdout.readline() == line
        wait_until_asleep(process.pid)
        process.send_signal(number)
    assert process.communicate(timeout=60) == ("closed\n", "")


def test_exit_is_clean_while_daemon_threads_use_a_stream(python):
    script = """
        import threading
        client = th.connect()
        publisher = client.publish("s", 8)
        subscriber = client.subscribe("s", policy="lossless", depth=1)
        flowing = threading.Event()
        def produce():
            while True:
                publisher.acquire().send()
        def consume():
            for frame in subscriber:
                flowing.set()
        for target in (produce, consume):
            threading.Thread(target=target, daemon=True).start()
        flowing.wait()
    """
    process = python(script)
    assert (*process.communicate(timeout=60), process.returncode) == ("", "", 0)


def test_asyncio_example(example):
    assert example("with_asyncio") == ["{'left': 4950, 'right': 9900}"]


def test_async_waits_time_out_cancel_and_close_without_losing_a_frame_or_an_fd(client):
    publisher, subscriber = client.publish("s", 8), client.subscribe("s")

    async def waiting(call=subscriber.receive_async):
        task = asyncio.ensure_future(call())
        for _ in range(3):
            await asyncio.sleep(0)
        assert not task.done()
        return task

    async def main():
        with pytest.raises(th.Timeout):
            await subscriber.receive_async(timeout=0.01)
        send(publisher, 0)
        (await subscriber.receive_async()).release()
        fds = len(os.listdir("/proc/self/fd"))
        cancelled, first, second = await waiting(), await waiting(), await waiting()
        cancelled.cancel()
        send(publisher, 1)
        send(publisher, 2)
        with await first as one, await second as other:
            assert {one.sequence, other.sequence} == {1, 2}
        assert len(os.listdir("/proc/self/fd")) == fds
        with client.subscribe("full", policy="lossless", depth=1):
            blocked = client.publish("full", 8)
            send(blocked, 0)
            stuck = [await waiting(), await waiting(), await waiting(blocked.acquire_async)]
            subscriber.close()
            blocked.close()
            for task in stuck:
                with pytest.raises(th.Closed):
                    await task

    asyncio.run(main())


def test_async_waits_are_woken_by_a_late_publisher_and_by_each_other(client):
    subscriber = client.subscribe("s", policy="lossless", depth=1)

    async def produce():
        await asyncio.sleep(0.01)
        publisher = client.publish("s", 8)
        for _ in range(200):
            (await publisher.acquire_async()).send()
        publisher.finish()

    async def consume():
        return [frame.sequence async for frame in subscriber]

    async def main():
        return await asyncio.wait_for(asyncio.gather(consume(), produce()), 60)

    assert asyncio.run(main())[0] == list(range(200))


def test_services_example(example):
    assert example("with_services") == [str(list(range(10)))]
