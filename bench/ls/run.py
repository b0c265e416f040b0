"""How long `tensorheap ls` takes with 10,000 buffers, and what being watched costs a stream."""

import json
import os
import resource
import signal
import subprocess
import sys
import time

from bench import report

import tensorheap as th

CLI = report.BIN / "tensorheap"
BUFFERS = 10_000
CLIENTS = 10
RUNS = 15
VARIANTS = (("ls",), ("ls", "--json"), ("ls", "--sort", "size"))
METHOD = f"""
{CLIENTS} clients hold {BUFFERS:,} named tensors. Each figure is the median of {RUNS} interleaved
runs, from the start of the process until all its output has been read from a pipe. Every run is
checked to list every buffer.

For the last row, one Python thread acquires, sends, receives and releases frames, while
`tensorheap top` reads that stream's counters 100 times a second, and while `top` is stopped, in
turn. The figures are medians of that thread's CPU time for a frame.
"""


def listed_ids(output: bytes, as_json: bool) -> set[str]:
    if as_json:
        return {buffer["id"] for buffer in json.loads(output)["buffers"]}
    return {line.split()[0] for line in output.decode().splitlines()[1:-1]}


def watched_hand_off() -> report.Row:
    frames = 20_000
    costs: dict[signal.Signals, list[float]] = {signal.SIGCONT: [], signal.SIGSTOP: []}
    with (
        th.connect() as client,
        client.publish("frames", 64) as publisher,
        client.subscribe("frames") as subscriber,
        subprocess.Popen([CLI, "top", "-d", "10ms"], stdout=subprocess.DEVNULL) as top,
    ):
        for _ in range(40):
            for state, samples in costs.items():
                top.send_signal(state)
                start = time.thread_time()
                for _ in range(frames):
                    publisher.acquire().send()
                    subscriber.receive().release()
                samples.append((time.thread_time() - start) * 1e6 / frames)
        if top.poll() is not None:
            sys.exit("`tensorheap top` ended early")
        top.kill()
    watched, alone = (report.percentile(samples, 50) for samples in costs.values())
    return report.compare("a hand-off under `top`", watched, "unwatched", alone, unit="us")


def measure() -> None:
    hand_off = watched_hand_off()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    clients = [th.connect(name=f"stage-{index}") for index in range(CLIENTS)]
    buffers = [
        clients[index % CLIENTS].allocate(
            th.Tensor((1, 3, 8, 1 + index % 16), "float32"), name=f"activation-{index}"
        )
        for index in range(BUFFERS)
    ]
    expected = {buffer.id for buffer in buffers}

    times: dict[tuple[str, ...], list[float]] = {variant: [] for variant in VARIANTS}
    for _ in range(RUNS):
        for variant in VARIANTS:
            start = time.perf_counter()
            output = subprocess.check_output([CLI, *variant])
            times[variant].append((time.perf_counter() - start) * 1000)
            if listed_ids(output, "--json" in variant) != expected:
                sys.exit(f"`tensorheap {' '.join(variant)}` did not list every buffer")

    rows = [
        report.bounded(
            f"`{' '.join(variant)}` of {BUFFERS:,} buffers",
            report.percentile(samples, 50),
            unit="ms",
            at_most=200,
        )
        for variant, samples in times.items()
    ]
    report.publish("ls", [*rows, hand_off], title="Inspection", method=METHOD)


if __name__ == "__main__":
    if sys.argv[1:] == ["measure"]:
        measure()
    else:
        os.execv(CLI, [str(CLI), "run", "--", sys.executable, "-m", "bench.ls.run", "measure"])
