"""How a benchmark reports: it prints a table, and stores it for docs/performance.md.

    report.publish("handoff", [
        report.compare("polling, p50", 0.12, "iceoryx", 1.07, unit="us", at_most=0.25),
        report.bounded("added RSS", 1.4, unit="MB", at_most=3),
        report.Row("polling, p99", ours="0.31 us"),
    ], title="Hand-off", method="Half a round trip between two pinned processes.")

A run.py that holds the line `ONLY_WHEN_NAMED = True` is left out of a plain `./dev bench`.
"""

import dataclasses
import json
import math
import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BIN = ROOT / "build" / "release" / "bin"
RESULTS = ROOT / "build" / "bench"
HEADINGS = ("what", "ours", "peer", "ratio", "target", "met")


@dataclasses.dataclass(frozen=True)
class Row:
    what: str
    ours: str
    peer: str = ""
    #: Ours divided by the peer's.
    ratio: float | None = None
    target: str = ""
    #: None where there is no target.
    met: bool | None = None
    #: The largest ratio that meets the target. Rows that have one are plotted.
    at_most: float | None = None

    def cells(self) -> tuple[str, ...]:
        ratio = "" if self.ratio is None else f"{number(self.ratio)}x"
        met = {None: "", True: "yes", False: "NO"}[self.met]
        return (self.what, self.ours, self.peer, ratio, self.target, met)


@dataclasses.dataclass(frozen=True)
class Report:
    name: str
    title: str
    #: Markdown.
    method: str
    machine: str
    rows: list[Row]

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(dataclasses.asdict(self), indent=1) + "\n")

    @staticmethod
    def load(path: Path) -> "Report":
        fields = json.loads(path.read_text())
        return Report(**{**fields, "rows": [Row(**row) for row in fields["rows"]]})


def number(value: float, unit: str = "") -> str:
    """Three significant digits, and never an exponent. Integers are shown whole."""
    if isinstance(value, int) or value == 0:
        return f"{int(value):,} {unit}".strip()
    decimals = max(0, 2 - math.floor(math.log10(abs(value))))
    return f"{value:,.{decimals}f} {unit}".strip()


def percentile(samples: Iterable[float], percent: float) -> float:
    """By nearest rank, so it is always a sample that was measured."""
    ordered = sorted(samples)
    return ordered[max(0, math.ceil(len(ordered) * percent / 100) - 1)]


def compare(
    what: str, ours: float, peer_name: str, peer: float, *, unit: str, at_most: float | None = None
) -> Row:
    """Our cost beside a peer's. `at_most` is the target for the ratio."""
    ratio = ours / peer
    row = Row(what, number(ours, unit), f"{peer_name}: {number(peer, unit)}", ratio)
    if at_most is None:
        return row
    target = f"at most {at_most:g}x"
    return dataclasses.replace(row, target=target, met=ratio <= at_most, at_most=at_most)


def keeps_up(
    what: str, ours: float, peer_name: str, peer: float, *, unit: str, at_least: float | None = None
) -> Row:
    """Our rate beside a peer's. `at_least` is the target for the ratio."""
    row = compare(what, ours, peer_name, peer, unit=unit)
    if at_least is None:
        return row
    return dataclasses.replace(row, target=f"at least {at_least:g}x", met=ours / peer >= at_least)


def bounded(what: str, ours: float, *, unit: str = "", at_most: float) -> Row:
    """A figure whose target is absolute."""
    target = f"at most {at_most:,g} {unit}".strip()
    return Row(what, number(ours, unit), target=target, met=ours <= at_most)


def publish(name: str, rows: Sequence[Row], *, method: str, title: str = "") -> None:
    """`name` is the benchmark's folder. `method` says how the rows were measured, in Markdown."""
    report = Report(name, title or name.capitalize(), method.strip(), machine(), list(rows))
    report.save(RESULTS / f"{name}.json")
    print(f"\n{report.title}")
    show(rows)


def show(rows: Sequence[Row]) -> None:
    table = [HEADINGS, *(row.cells() for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        line = "  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True))
        print(f"  {line.rstrip()}", flush=True)


def machine() -> str:
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = model[1] if model else platform.machine()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    kernel = ".".join(platform.release().split(".")[:2])
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    cores = len(os.sched_getaffinity(0))
    return f"{processor}, {cores} cores, {memory:.0f} GiB, Linux {kernel}, {system}"
