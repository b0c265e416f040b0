"""Two streams on one event loop.  tensorheap run -- python with_asyncio.py"""

import asyncio

import tensorheap as th


async def count(publisher: th.Publisher, step: int) -> None:
    for number in range(100):
        frame = await publisher.acquire_async()
        with frame.write() as array:
            array[0] = number * step
        frame.send()
    publisher.finish()


async def total(subscriber: th.Subscriber) -> int:
    result = 0
    async for frame in subscriber:
        with frame.read() as array:
            result += int(array[0])
    return result


async def main() -> None:
    with th.connect() as client:
        totals, counters = {}, []
        for name, step in {"left": 1, "right": 2}.items():
            totals[name] = asyncio.create_task(total(client.subscribe(name, policy="lossless")))
            counters.append(count(client.publish(name, th.Tensor(1, "int64")), step))
        await asyncio.gather(*counters, *totals.values())
        print({name: task.result() for name, task in totals.items()})


if __name__ == "__main__":
    asyncio.run(main())
