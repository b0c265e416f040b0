"""Workers of unequal speed together, beside the sum of what each does alone."""

import asyncio
import contextlib
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy
from bench import report

import tensorheap as th

FAST, SLOW = 0.002, 0.020
CREW = (FAST, FAST, SLOW)
SECONDS = 1.5
ROUNDS = 3
IN_FLIGHT = 6
AT_LEAST = 0.9
PICTURE = th.Image("NV12", 1920, 1080)

#: Takes the daemon's directory, its seconds for a frame, and what to call once it has joined.
Worker = Callable[[str, float, Callable[[float], object]], None]


def member(daemon: str, seconds: float, joined: Callable[[float], object]) -> None:
    with th.connect(dir=daemon) as client:
        frames = client.subscribe("work", policy="lossless", group="crew")
        joined(60)
        for frame in frames:
            with frame:
                time.sleep(seconds)


def server(daemon: str, seconds: float, joined: Callable[[float], object]) -> None:
    result = numpy.zeros(64, numpy.uint8)
    with th.connect(dir=daemon) as client:
        service = client.serve("work", reply=th.Tensor(64))
        joined(60)
        for request in service:
            time.sleep(seconds)
            request.reply(result)


@contextlib.contextmanager
def running(worker: Worker, daemon: str, crew: Sequence[float]) -> Iterator[None]:
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(len(crew) + 1)
    processes = [
        context.Process(target=worker, args=(daemon, seconds, barrier.wait), daemon=True)
        for seconds in crew
    ]
    for process in processes:
        process.start()
    try:
        barrier.wait(60)
        yield
    finally:
        for process in processes:
            process.terminate()
            process.join()


def group_rate(daemon: str, crew: Sequence[float]) -> float:
    with running(member, daemon, crew), th.connect(dir=daemon) as client:
        publisher = client.publish("work", PICTURE)
        start, frames = time.perf_counter(), 0
        while time.perf_counter() - start < SECONDS:
            publisher.acquire(timeout=60).send()
            frames += 1
        publisher.finish(timeout=60)
        return frames / (time.perf_counter() - start)


def service_rate(daemon: str, crew: Sequence[float]) -> float:
    async def keep_calling(caller: th.Caller, picture: th.Buffer, start: float) -> int:
        calls = 0
        while time.perf_counter() - start < SECONDS:
            reply = await caller.submit(picture)
            reply.release()
            calls += 1
        return calls

    async def rate(client: th.Client) -> float:
        caller = client.caller("work", in_flight=IN_FLIGHT)
        pictures = [client.allocate(PICTURE) for _ in range(IN_FLIGHT)]
        start = time.perf_counter()
        calls = await asyncio.gather(*(keep_calling(caller, each, start) for each in pictures))
        return sum(calls) / (time.perf_counter() - start)

    with running(server, daemon, crew), th.connect(dir=daemon) as client:
        return asyncio.run(rate(client))


def row(what: str, rate: Callable[[str, Sequence[float]], float], daemon: str) -> report.Row:
    rounds = []
    for _ in range(ROUNDS):
        alone = {seconds: rate(daemon, [seconds]) for seconds in (FAST, SLOW)}
        together, total = rate(daemon, CREW), sum(alone[seconds] for seconds in CREW)
        rounds.append((together / total, together, total))
    ratio, together, total = statistics.median_low(rounds)
    return report.Row(
        f"workers of 2, 2 and 20 ms, as {what}",
        report.number(together, "frames/s"),
        f"sum of each alone: {report.number(total, 'frames/s')}",
        ratio,
        target=f"at least {AT_LEAST:g}x",
        met=ratio >= AT_LEAST,
    )


def rows(daemon: Path) -> list[report.Row]:
    return [
        row("a lossless group", group_rate, str(daemon)),
        row("a service", service_rate, str(daemon)),
    ]
