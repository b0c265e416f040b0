"""This checkout beside another, such as the last release's. TENSORHEAP_BASELINE names its root."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from bench import report

ONLY_WHEN_NAMED = True
#: With fewer, a virtual machine's noise alone can pass the 5% that is allowed.
PAIRS = int(os.environ.get("TENSORHEAP_PAIRS", "81"))
#: By benchmark of sample.py: its routes, and what each is called here.
ROUTES = {
    "handoff": {
        "polling": "hand-off, polling",
        "lossless": "hand-off, polling, lossless",
        "payload": "hand-off, polling, 8 bytes written and read",
        "64 MiB": "hand-off, polling, 64 MiB",
        "asleep": "hand-off, receiver asleep",
    },
    "python": {"python": "hand-off, Python, polling"},
    "steady": {"cache": "1080p frame, steady state"},
    "first": {"rpc": "first allocation, 4 KiB"},
    "pinned": {"rpc": "first allocation, 4 KiB, pinned"},
}
METHOD = """
Each checkout runs its own hand-off and allocation benchmarks with its own daemon. The two take
turns {pairs} times, and alternate in going first. A row is the pair whose ratio is the median.
The baseline is commit {commit}, built with `./dev bench`, and is named by `TENSORHEAP_BASELINE`.
"""


def sample(root: Path, benchmark: str) -> dict[str, float]:
    path = os.pathsep.join(map(str, [root, root / "build" / "release" / "python"]))
    command = [sys.executable, str(Path(__file__).with_name("sample.py")), benchmark]
    output = subprocess.check_output(command, env={**os.environ, "PYTHONPATH": path}, text=True)
    medians: dict[str, float] = json.loads(output.splitlines()[-1])
    return medians


def compare(baseline: Path, benchmark: str) -> list[report.Row]:
    pairs = []
    for turn in range(PAIRS):
        order = [report.ROOT, baseline] if turn % 2 else [baseline, report.ROOT]
        results = {root: sample(root, benchmark) for root in order}
        pairs.append((results[report.ROOT], results[baseline]))
    rows = []
    for route, what in ROUTES[benchmark].items():
        _, ours, theirs = statistics.median_low(
            (new[route] / old[route], new[route], old[route]) for new, old in pairs
        )
        rows.append(
            report.compare(f"{what}, p50", ours, "baseline", theirs, unit="us", at_most=1.05)
        )
    return rows


def main() -> None:
    if not (given := os.environ.get("TENSORHEAP_BASELINE")):
        sys.exit("set TENSORHEAP_BASELINE to another checkout, in which `./dev bench` has run")
    baseline = Path(given).resolve()
    describe = ["git", "-C", str(baseline), "rev-parse", "--short", "HEAD"]
    commit = subprocess.check_output(describe, text=True).strip()
    rows = [row for benchmark in sys.argv[1:] or ROUTES for row in compare(baseline, benchmark)]
    method = METHOD.format(pairs=PAIRS, commit=commit)
    report.publish("baseline", rows, title="Beside an earlier version", method=method)


if __name__ == "__main__":
    main()
