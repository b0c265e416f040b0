"""Many asyncio tasks call a service that two processes provide."""

import asyncio
import multiprocessing

import numpy

import tensorheap as th

PLACES = th.Tensor((th.UpTo(64), 2), "int64")


def find_bright_pixels() -> None:
    for request in th.connect().serve("bright", reply=PLACES):
        with request.read() as pixels:
            places = numpy.argwhere(pixels > 128)
        request.reply(places)


async def count(client: th.Client, bright: th.Caller, lit: int) -> int:
    pixels = numpy.zeros((8, 8), "uint8")
    pixels.flat[:lit] = 255
    with (
        client.from_dlpack(pixels) as picture,
        await bright.call_async(picture, timeout=30) as reply,
        reply.read() as places,
    ):
        return len(places)


async def main() -> None:
    with th.connect() as client, client.caller("bright", in_flight=4) as bright:
        print(await asyncio.gather(*(count(client, bright, lit) for lit in range(10))))


if __name__ == "__main__":
    for _ in range(2):
        multiprocessing.Process(target=find_bright_pixels, daemon=True).start()
    asyncio.run(main())
