"""Writes docs/performance.md and its plot from the results.json beside each benchmark."""

from pathlib import Path

from bench.report import HEADINGS, ROOT, Report, Row

PAGE = ROOT / "docs" / "performance.md"
PLOT = ROOT / "docs" / "performance.svg"
#: The data path leads the page; the rest follow by name.
LEADING = ("handoff", "python", "sharing", "calls", "allocation")

INTRODUCTION = """\
# Performance

<!-- Written by `./dev bench --write-docs`. Edit bench/<name>/run.py, not this page. -->

`./dev bench` measures all of this on your machine, and `./dev bench NAME` one section. A ratio is
our figure divided by the peer's, both from one run. A figure in brackets is the p99, after the p50.
Trust ratios over times: on a virtual machine even the bare floors move severalfold between runs.
"""


def recorded() -> list[Report]:
    reports = [Report.load(path) for path in sorted(ROOT.glob("bench/*/results.json"))]
    return sorted(reports, key=lambda r: (*LEADING, r.name).index(r.name))


def with_tails(rows: list[Row]) -> list[tuple[str, ...]]:
    """The rows' cells, with each p99 in brackets after the p50 of the same route and peer."""

    def route(row: Row) -> tuple[str, str]:
        return row.what.rpartition(", p")[0], row.peer.rpartition(":")[0]

    tails = {route(row): row for row in rows if row.what.endswith(", p99") and not row.target}
    medians = {route(row) for row in rows if row.what.endswith(", p50")}
    table = []
    for row in rows:
        cells = list(row.cells())
        if route(row) in medians and (tail := tails.get(route(row))):
            if row is tail:
                continue
            if row.what.endswith(", p50"):
                cells[0] = route(row)[0]
                cells[1] += f" ({tail.ours.split()[0]})"
                cells[2] += f" ({tail.peer.split()[-2]})" if tail.peer else ""
        table.append(tuple(cells))
    return table


def section(report: Report, show_machine: bool) -> str:
    table = [HEADINGS, *with_tails(report.rows)]
    filled = [column for column in zip(*table, strict=True) if any(column[1:])]
    lines = [
        "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
        for cells in zip(*filled, strict=True)
    ]
    lines.insert(1, "|" + "---|" * len(filled))
    command = f"Command: `./dev bench {report.name}`."
    if show_machine:
        command += f" Machine: {report.machine}."
    return "\n\n".join([f"## {report.title}", "\n".join(lines), report.method, command]) + "\n"


def plot(reports: list[Report], path: Path) -> bool:
    """Draws each ratio that has a target. False if there is none."""
    rows = [
        (f"{row.what}, against {row.peer.rpartition(':')[0] or row.peer}", ratio, bound, row.met)
        for report in reports
        for row in report.rows
        if (ratio := row.ratio) and (bound := row.at_most)
    ]
    if not rows:
        return False
    import matplotlib
    from matplotlib.figure import Figure

    labels, ratios, bounds, met = zip(*rows, strict=True)
    places = range(len(rows))
    figure = Figure(figsize=(10, 1 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:blue" if good else "tab:red" for good in met]
    axes.barh(places, [ratio - 1 for ratio in ratios], left=1, height=0.6, color=colours)
    axes.scatter(bounds, places, marker="|", s=200, color="black", label="target", zorder=3)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_yticks(places, labels, fontsize=9)
    axes.set_xscale("log")
    axes.set_xlim(min(*ratios, *bounds, 1) / 2, max(*ratios, *bounds, 1) * 2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("ours / peer (less is better; red misses its target)")
    axes.invert_yaxis()
    axes.legend()
    # The same results must give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tensorheap"}):
        figure.savefig(path, metadata={"Date": None})
    return True


def write() -> None:
    reports = recorded()
    PAGE.parent.mkdir(exist_ok=True)
    parts = [INTRODUCTION]
    machines = {report.machine for report in reports}
    if len(machines) == 1:
        parts.append(f"Machine: {reports[0].machine}.\n")
    if plot(reports, PLOT):
        parts.append(f"![Each ratio beside its target]({PLOT.name})\n")
    parts += [section(report, show_machine=len(machines) > 1) for report in reports]
    PAGE.write_text("\n".join(parts))
    print(f"wrote {PAGE.relative_to(ROOT)}")
