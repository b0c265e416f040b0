"""Every new wait as a coroutine. Cancelling one loses nothing."""

import asyncio
import functools
import threading

import pytest
from integration.faults.probes import fds, refused
from integration.pipelines.helpers import (
    POISON,
    doubler,
    number_buffer,
    send_numbers,
    start,
    taken,
)
from integration.streams.helpers import NUMBER, drain, value_of
from support.daemon import wait_until

import tensorheap as th

EPOLL = "anon_inode:[eventpoll]"


def run(coroutine):
    asyncio.run(asyncio.wait_for(coroutine, 60))


async def waiting(awaitable):
    task = asyncio.ensure_future(awaitable)
    for _ in range(8):
        await asyncio.sleep(0)
    assert not task.done()
    return task


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def test_a_batch_lingers_and_ends_as_the_blocking_one_does(client):
    publisher, subscriber = client.publish("s", NUMBER), client.subscribe("s", hold=3)

    async def numbers(n, **options):
        return [taken(frame) for frame in await subscriber.receive_batch_async(n, **options)]

    async def main():
        with refused("timeout", "no frame"):
            await numbers(2, linger=3600, timeout=0.01)
        for options in ({}, {"linger": 0.01}, {"linger": 3600, "timeout": 0.01}):
            publisher.send([0])
            assert await numbers(2, **options) == [0]
        publisher.send([1])
        batch = await waiting(numbers(8, linger=3600))
        send_numbers(publisher, [2, 3, 4])
        assert await batch == [1, 2, 3]
        batch = await waiting(numbers(8, linger=None))
        publisher.finish()
        assert await batch == [4]

    run(main())


def test_a_batch_that_is_cancelled_while_it_lingers_leaves_its_frames_for_the_next(client):
    publisher, subscriber = client.publish("s", NUMBER), client.subscribe("s", hold=4)

    async def main():
        send_numbers(publisher, [1, 2])
        await cancel(await waiting(subscriber.receive_batch_async(4, linger=3600)))
        publisher.send([3])
        assert drain(subscriber) == [1, 2, 3]
        publisher.send([4])
        batch = await waiting(subscriber.receive_batch_async(4, linger=3600))
        other = await waiting(subscriber.receive_async())
        await cancel(batch)
        assert taken(await other) == 4

    run(main())


@pytest.mark.parametrize("closes_first", [False, True])
def test_a_member_that_closes_passes_a_cancelled_batch_on(client, closes_first):
    publisher = client.publish("s", NUMBER)
    join = functools.partial(client.subscribe, "s", policy="lossless", hold=4, group="g")
    leaver, heirs = join(), []

    async def main():
        send_numbers(publisher, [1, 2])
        batch = await waiting(leaver.receive_batch_async(4, linger=3600))
        heirs.append(join())
        batch.cancel()
        if closes_first:
            leaver.close()
        await cancel(batch)

    run(main())
    leaver.close()
    frames = []

    def both_have_come():
        assert publisher.subscribers == 1
        frames.extend(iter(heirs[0].try_receive, None))
        return len(frames) == 2

    wait_until(both_have_come)
    assert [(value_of(frame), frame.redelivered) for frame in frames] == [(1, False), (2, False)]


def test_send_and_finish_wait_for_a_group_without_blocking_the_loop(client):
    publisher = client.publish("s", NUMBER, hold=1)
    member = client.subscribe("s", policy="lossless", depth=1, group="g")

    async def main():
        with refused("layout_mismatch"):
            await publisher.send_async([1, 2])
        assert await publisher.send_async([0], metadata=b"first") == 0
        with refused("timeout"):
            await publisher.send_async([-1], timeout=0.01)
        await cancel(await waiting(publisher.send_async([-1])))
        sending = await waiting(publisher.send_async([1]))
        with member.receive() as frame:
            assert frame.metadata == b"first" and await sending == 1
        with refused("timeout"):
            await publisher.finish_async(timeout=0.01)
        finishing = await waiting(publisher.finish_async())
        assert [taken(frame) async for frame in member] == [1]
        await finishing

    run(main())


def test_many_tasks_share_a_caller_with_a_worker_on_the_same_loop(client):
    service, caller = client.serve("double", reply=NUMBER), client.caller("double", in_flight=3)
    buffers = [number_buffer(client, number) for number in range(100)]
    threads = threading.active_count()

    async def work():
        async for request in service:
            request.reply([2 * value_of(request)])

    async def call(buffer):
        return taken(await caller.call_async(buffer))

    async def main():
        worker = await waiting(work())
        assert await asyncio.gather(*map(call, buffers)) == list(range(0, 200, 2))
        pending = [caller.submit(buffers[1]), await caller.submit_async(buffers[2])]
        assert list(map(taken, await asyncio.gather(*pending))) == [2, 4]
        assert threading.active_count() == threads
        await cancel(worker)

    run(main())


def test_tasks_wait_for_each_others_replies_but_not_for_those_that_are_kept(client, spawn):
    start(spawn, doubler)
    caller, buffer = client.caller("double", in_flight=1), number_buffer(client, 4)

    async def hold_briefly():
        with await caller.call_async(buffer) as reply:
            await asyncio.sleep(0.005)
            return value_of(reply)

    async def main():
        assert await asyncio.gather(*(hold_briefly() for _ in range(20))) == [8] * 20
        calls = [caller.call_async(buffer) for _ in range(20)]
        kept = await asyncio.gather(*calls, return_exceptions=True)
        assert list(map(type, kept)) == [th.Frame] * 2 + [th.HoldLimit] * 18

    run(main())


def test_a_cancelled_await_keeps_its_call_and_a_cancelled_call_frees_its_place(client):
    caller, buffer = client.caller("s", in_flight=1), number_buffer(client, 1)

    async def main():
        pending = caller.submit(buffer)
        with refused("timeout", "no worker"):
            await pending.result_async(timeout=0.01)
        with refused("timeout"):
            await caller.submit_async(buffer, timeout=0.01)
        service = client.serve("s", reply=NUMBER)
        await cancel(await waiting(pending))
        (await service.receive_async()).reply([5])
        assert taken(await pending) == 5
        service.fileno()
        watches = fds().count(EPOLL)
        first, second, third = [await waiting(caller.call_async(buffer)) for _ in range(3)]
        request = await service.receive_async()
        await cancel(first)
        await cancel(second)
        request.reply([6])
        (await service.receive_async()).reply([7])
        assert taken(await third) == 7
        assert fds().count(EPOLL) == watches

    run(main())


def test_a_task_is_woken_although_other_code_has_collected_its_reply(client):
    service, caller = client.serve("s", reply=NUMBER), client.caller("s")
    buffer = number_buffer(client, 1)

    async def main():
        for collect in (lambda _: caller.poll(), th.PendingCall.done, lambda _: caller.workers):
            pending = caller.submit(buffer)
            task = await waiting(pending)
            service.receive(timeout=30).reply([2])
            collect(pending)
            assert taken(await task) == 2

    run(main())


def test_tasks_see_deaths_failures_and_closing(client, spawn):
    for _ in range(2):
        start(spawn, doubler)
    caller = client.caller("double", in_flight=1)
    poison = number_buffer(client, POISON)

    async def main():
        with refused("request_failed"):
            await caller.call_async(poison)
        tasks = [await waiting(caller.call_async(poison)) for _ in range(3)]
        client.close()
        for task in tasks:
            with refused("closed"):
                await task

    run(main())


def test_a_batch_that_lingers_is_not_lost_when_its_subscriber_closes(client):
    publisher = client.publish("jobs", 8)
    member = client.subscribe("jobs", policy="lossless", group="crew")
    publisher.acquire(timeout=30).send()

    async def close_while_it_lingers():
        batch = asyncio.create_task(member.receive_batch_async(2, linger=30))
        await asyncio.sleep(0.05)
        member.close()
        return await batch

    assert [frame.sequence for frame in asyncio.run(close_while_it_lingers())] == [0]
