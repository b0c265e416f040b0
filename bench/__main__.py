"""Measures tensorheap beside its peers. Each benchmark is a bench/<name>/run.py."""

import argparse
import re
import subprocess
import sys

from bench import docs
from bench.report import RESULTS, ROOT, Report


def main() -> int:
    sources = {path.parent.name: path.read_text() for path in sorted(ROOT.glob("bench/*/run.py"))}
    marked = re.compile(r"^ONLY_WHEN_NAMED = True\b", re.MULTILINE)
    usual = [name for name, source in sources.items() if not marked.search(source)]

    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(sources))
    parser.add_argument("--write-docs", action="store_true", help="record results in the docs")
    parser.add_argument("--no-run", action="store_true", help="use each NAME's last results")
    parser.add_argument("--strict", action="store_true", help="fail if a target is missed")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.names if name not in sources]:
        parser.error(f"no benchmark is named {unknown[0]!r}; there are: {', '.join(sources)}")

    failed, missed = [], []
    for name in options.names or ([] if options.no_run else usual):
        result = RESULTS / f"{name}.json"
        status = 0
        if not options.no_run:
            result.unlink(missing_ok=True)
            status = subprocess.call([sys.executable, "-m", f"bench.{name}.run"], cwd=ROOT)
        if status != 0 or not result.exists():
            failed.append(name)
            continue
        report = Report.load(result)
        missed += [f"{name}: {row.what} ({row.target})" for row in report.rows if row.met is False]
        if options.write_docs:
            report.save(ROOT / "bench" / name / "results.json")

    if options.write_docs:
        docs.write()
    for line in missed:
        print(f"missed: {line}")
    for name in failed:
        print(f"failed: {name} gave no results", file=sys.stderr)
    return 1 if failed or (options.strict and missed) else 0


if __name__ == "__main__":
    sys.exit(main())
