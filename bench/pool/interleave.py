"""Runs a program that uses interleave.hpp, under a private daemon."""

import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

from bench import report


def medians(program: str, *arguments: str | Path) -> dict[str, tuple[float, float]]:
    """Ours and the peer's, in nanoseconds, for each thing that the program timed.

    Ours is the peer's median times the median of the rounds' ratios, so that a change in the
    machine's speed, which both calls of a round share, cancels out.
    """
    command = [report.BIN / "tensorheap", "run", "--", report.BIN / program, *arguments]
    rounds = defaultdict(list)
    for line in subprocess.check_output(command, text=True).splitlines():
        what, ours, peer = line.split("\t")
        rounds[what].append((float(ours) / float(peer), float(peer)))
    result = {}
    for what, samples in rounds.items():
        ratio, typical = (statistics.median(column) for column in zip(*samples, strict=True))
        result[what] = (ratio * typical, typical)
    return result
