"""Runs the demo's pipeline for a long time, and kills its stages and the daemon at random."""

import argparse
import collections
import csv
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from bench import report
from bench.harness import daemon_processes, proc_field, serving_pid

if TYPE_CHECKING:
    from examples.demo.pipeline import Pipeline

ONLY_WHEN_NAMED = True

VICTIMS = ("source", "convert", "classify", "daemon")
SETTLING_FRAMES = 3
# What is sampled before each kill: its unit, and by how much the end may exceed the start.
GAUGES = {
    "daemon and its parent: private memory": ("MiB", 1.1),
    "daemon and its parent: fds": ("", 1.0),
    "stages: private memory": ("MiB", 1.1),
    "stages: fds": ("", 1.0),
    "reader, never killed: private memory": ("MiB", 1.1),
    "reader, never killed: fds": ("", 1.0),
    "buffers": ("", 1.0),
    "memory in buffers": ("MiB", 1.0),
    "camera to scores, less inference": ("ms", 1.5),
}


@dataclass
class Record:
    samples: list[list[float]] = field(default_factory=list)
    kills: collections.Counter[str] = field(default_factory=collections.Counter)
    recoveries: list[float] = field(default_factory=list)
    frames: int = 0
    wrong_frames: int = 0
    #: For each picture, the first scores that it got.
    expected: dict[int, bytes] = field(default_factory=dict)


def usage(*pids: int) -> tuple[float, int]:
    memory = sum(proc_field(f"/proc/{pid}/status", "RssAnon") for pid in pids) / 1024
    return memory, sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)


def daemon_folder() -> Path:
    return Path(os.environ["TENSORHEAP_DIR"])


def sample(pipeline: "Pipeline", latency: float) -> list[float]:
    """In the order of GAUGES."""
    # First, since the daemon may take a moment to close the connection of `ls`.
    daemon = usage(*daemon_processes(daemon_folder()))
    listing = subprocess.check_output([report.BIN / "tensorheap", "ls", "--json"])
    sizes = [buffer["size"] for buffer in json.loads(listing)["buffers"]]
    return [
        *daemon,
        *usage(*(stage.pid for stage in pipeline.stages.values())),
        *usage(os.getpid()),
        len(sizes),
        sum(sizes) / 2**20,
        latency,
    ]


def read_frames(pipeline: "Pipeline", record: Record, seconds: float) -> float:
    """Reads for `seconds` once the pipeline has recovered. Returns the median latency in ms."""
    start = time.monotonic_ns()
    latencies: list[float] = []
    end = float("inf")
    while time.monotonic() < end or len(latencies) <= SETTLING_FRAMES:
        outcome = pipeline.next_outcome()
        scores = outcome.scores.tobytes()
        record.frames += 1
        record.wrong_frames += record.expected.setdefault(outcome.trace.picture, scores) != scores
        if outcome.trace.captured < start:
            continue
        if not latencies:
            record.recoveries.append((outcome.finished - start) / 1e9)
            end = time.monotonic() + seconds
        latencies.append(
            (outcome.finished - outcome.trace.captured - outcome.trace.inference) / 1e6
        )
    return statistics.median(latencies[SETTLING_FRAMES:])


def soak(seconds: float, fps: float, seed: int) -> Record:
    # These need what `./dev demo` has installed by now.
    from examples.demo import hub, pictures, pipeline

    chance = random.Random(seed)
    record = Record()
    settings = pipeline.Settings(
        model=hub.default_model(), pictures=pictures.sample_pictures(), fps=fps, policy="latest"
    )
    with pipeline.running(settings) as stages:
        end = time.monotonic() + seconds
        while time.monotonic() < end or len(record.samples) < 2:
            record.samples.append(sample(stages, read_frames(stages, record, chance.uniform(1, 4))))
            # At any moment of a frame's way down the pipeline, not only between frames.
            time.sleep(chance.uniform(0, 1 / fps))
            record.kills[victim := chance.choice(VICTIMS)] += 1
            if victim == "daemon":
                os.kill(serving_pid(daemon_folder()), signal.SIGKILL)
            else:
                stages.kill(victim)
                stages.start(victim)
        read_frames(stages, record, 0)
    return record


def rows_of(record: Record) -> list[report.Row]:
    fifth = max(1, len(record.samples) // 5)
    rows = [
        report.compare(
            what,
            statistics.median_low(values[-fifth:]),
            "at the start",
            statistics.median_low(values[:fifth]),
            unit=unit,
            at_most=growth,
        )
        for (what, (unit, growth)), values in zip(
            GAUGES.items(), zip(*record.samples, strict=True), strict=True
        )
    ]
    kills = ", ".join(f"{victim} {record.kills[victim]}" for victim in VICTIMS)
    return [
        *rows,
        report.bounded(
            f"wrong results in {record.frames:,} frames", record.wrong_frames, at_most=0
        ),
        report.Row("kills", kills),
        report.Row(
            "longest from a kill to a new result", report.number(max(record.recoveries[1:]), "s")
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=os.environ.get("SOAK_SECONDS", "600"))
    parser.add_argument("--fps", type=float, default=3)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--with-daemon", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.fps > 0:
        parser.error("--fps must be more than 0")
    if not options.with_daemon:
        subprocess.run(
            [report.ROOT / "dev", "demo", "--help"], stdout=subprocess.DEVNULL, check=True
        )
        cli = str(report.BIN / "tensorheap")
        again = [sys.executable, "-m", "bench.soak.run", "--with-daemon", *sys.argv[1:]]
        os.execv(cli, [cli, "run", "--", *again])
    record = soak(options.seconds, options.fps, options.seed)
    method = f"""
`./dev bench soak`: the demo's pipeline for {options.seconds:g} s (`SOAK_SECONDS` sets that) at
{options.fps:g} frames a second, with the `latest` policy. Every 1 to 4 s a stage or the daemon gets
SIGKILL at a random moment (seed {options.seed}) and is started again. A sample is taken before each
kill; the rows compare the median of the last fifth of the samples with that of the first fifth.
Private memory is `RssAnon`. A result is wrong if it differs in any bit from its picture's first.
All samples go to `build/bench/soak.csv`.
"""
    report.publish("soak", rows_of(record), title="Soak, with random kills", method=method)
    with (report.RESULTS / "soak.csv").open("w", newline="") as table:
        csv.writer(table).writerows([GAUGES, *record.samples])


if __name__ == "__main__":
    main()
