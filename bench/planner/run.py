"""The planner beside SuperMalloc, and beside TFLite Micro's greedy method."""

import csv
import json
import resource
import subprocess
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any

from bench import report
from bench.planner import instances, tflm

import tensorheap as th

CORPUS = report.ROOT.parent / "shared" / "corpus"
PEER_SECONDS = 20.0

METHOD = """
Hard problems: CPU time to fit 1,048,576 bytes, on one thread. Ours is the whole command
`tensorheap plan FILE --capacity 1048576 --json`, with its start-up. SuperMalloc's (PyPI
`omnimalloc`) is only its C++ search, over its three rankings with a node limit that doubles, and
is cut off at 20 s a problem. The published problems are eight of google/minimalloc's; the
generated ones come from `bench/planner/instances.py`.

Models: the planning alone, checker included, best of five; the row is the corpus's slowest model.
100,000 buffers: CPU time of the whole command at its default budget, with one buffer born at each
step and random sizes up to 64 KiB.

TFLite Micro (PyPI `tflite-micro`): the whole arena that the real interpreter uses for the model
that `plan --in-place -o` wrote, beside the original. Outputs must be identical. Rows that need
the corpus appear only where it is present.
"""


def plan(*arguments: object) -> tuple[Any, float]:
    """The command's report, and its CPU seconds. It has one thread."""
    command = [str(report.BIN / "tensorheap"), "plan", *map(str, arguments), "--json"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return json.loads(done.stdout), cpu


def supermalloc_seconds(path: Path) -> float:
    core, package = import_module("omnimalloc._cpp"), import_module("omnimalloc.primitives")
    with path.open() as file:
        buffers = [
            package.Allocation(
                id=i, size=int(r["size"]), start=int(r["lower"]), end=int(r["upper"])
            )
            for i, r in enumerate(csv.DictReader(file))
        ]
    bound, nodes = instances.CAPACITY + 1, len(buffers)
    start = time.process_time()
    problem = core.Partition.from_allocations(buffers)
    rankings = [problem.reorder(keys).with_bound(bound) for keys in ("WAT", "TAW", "TWA")]
    rules = ("canonical", "dominance", "floor_inference", "monotonic_floor", "decompose")
    options = {**dict.fromkeys(rules, True), "num_threads": 1}
    while (left := PEER_SECONDS - (time.process_time() - start)) > 0:
        if core.try_solve_many(rankings, bound, nodes, timeout=left, **options) is not None:
            break
        nodes *= 2
    return time.process_time() - start


def race(what: str, paths: list[Path], at_most: float | None = None) -> report.Row:
    ours = peer = 0.0
    for path in paths:
        ours += plan(path, "--capacity", instances.CAPACITY)[1]
        peer += supermalloc_seconds(path)
    return report.compare(what, ours, "SuperMalloc", peer, unit="s", at_most=at_most)


def planning_milliseconds(buffers: list[dict[str, Any]], steps: int | None) -> float:
    times = []
    for _ in range(5):
        arena = th.Arena(steps=steps)
        for index, buffer in enumerate(buffers):
            arena.add_tensor(
                str(index), buffer["size"], lower=buffer["lower"], upper=buffer["upper"]
            )
        start = time.perf_counter()
        arena.usage()
        times.append(1000 * (time.perf_counter() - start))
    return min(times)


def model_rows() -> list[report.Row]:
    timings = []
    ours = greedy = optimal = 0
    for path in sorted([*CORPUS.glob("models/*.tflite"), *CORPUS.glob("models/*.onnx")]):
        result = plan(path, "--dim", "batch=1,sequence=512")[0]
        pair = [planning_milliseconds(result["buffers"], steps) for steps in (None, 0)]
        timings.append((pair[0], pair[1], path.stem))
        ours, greedy = ours + result["arena_bytes"], greedy + result["greedy_bytes"]
        optimal += result["optimal"]
    slowest, its_greedy, name = max(timings)
    return [
        report.Row(
            f"planning the slowest of {len(timings)} models ({name})",
            report.number(slowest, "ms"),
            f"greedy: {report.number(its_greedy, 'ms')}",
            slowest / its_greedy,
            "each at most 10x or 20 ms",
            all(taken <= max(10 * peer, 20) for taken, peer, _ in timings),
        ),
        report.compare(f"their arenas, {optimal} proved optimal", ours, "greedy", greedy, unit="B"),
    ]


def large_rows(folder: Path) -> list[report.Row]:
    rows = []
    for longest in (20, 1000, 50_000):
        path = instances.write_csv(instances.scattered(1, 100_000, longest), folder / "large.csv")
        what = f"100,000 buffers, about {longest // 2:,} live at once"
        rows.append(report.bounded(what, plan(path)[1], unit="s", at_most=2))
    return rows


def interpreter_rows(folder: Path) -> list[report.Row]:
    rows, unchanged, output = [], 0, folder / "planned.tflite"
    for path in sorted(CORPUS.glob("models/*.tflite")):
        if (before := tflm.run(path.read_bytes(), 1)) is None:
            continue
        if not plan(path, "--in-place", "-o", output)[0]["output"]["plan_written"]:
            unchanged += 1
            continue
        after = tflm.run(output.read_bytes(), 1)
        if after is None or after.outputs != before.outputs:
            raise RuntimeError(f"planning has changed the outputs of {path.name}")
        what = f"TFLite Micro's arena for {path.stem}"
        rows.append(report.compare(what, after.total_bytes, "before", before.total_bytes, unit="B"))
    return [
        *rows,
        report.Row("other models that it runs: no gain, left as they are", str(unchanged)),
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = [instances.write_csv(instances.bricks(i), folder / f"{i}.csv") for i in range(4)]
        rows = [race("4 generated hard problems", paths), *large_rows(folder)]
        if CORPUS.is_dir():
            paths = sorted(CORPUS.glob("minimalloc/*.1048576.csv"))
            rows.insert(0, race(f"{len(paths)} published hard problems", paths, at_most=0.333))
            rows += model_rows() + interpreter_rows(folder)
        else:
            print("planner: there is no ../shared/corpus, so its rows are left out")
    report.publish("planner", rows, title="Planner", method=METHOD)


if __name__ == "__main__":
    main()
