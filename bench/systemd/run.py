"""What it costs to keep the daemon's state in systemd's fd store, and not in its own parent."""

import json
import subprocess

from bench import report

ONLY_WHEN_NAMED = True

METHOD = """
The installed service under Debian's systemd, beside a daemon under its own parent, both in the
emulated guest of `./dev vm-test`. Emulation and a busy host make times far longer: read the ratios.
Each figure is the median of three interleaved rounds: 100 allocations of 4 KiB from Python with the
reuse cache off, or the time from SIGKILL to the end of the next allocation. systemd compares each
fd that it is given with every one that it holds, so its own work grows with the live buffers.
"""


def main() -> None:
    guest = [
        "bash",
        "tools/vm/with-service.sh",
        "build/venv/bin/python",
        "-m",
        "bench.systemd.guest",
    ]
    done = subprocess.run(
        [report.ROOT / "dev", "vm-test", "--", *guest],
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        raise SystemExit(done.stdout)
    figures = json.loads(done.stdout.splitlines()[-1])
    rows = [
        report.compare(what, systemd, "own parent", parent, unit="ms")
        for what, (systemd, parent) in figures["ms"].items()
    ]
    what = f"buffers that fit a store of {figures['store']} fds, and survive a crash"
    rows.append(report.Row(what, report.number(figures["fit"])))
    report.publish("systemd", rows, title="Under systemd", method=METHOD)


if __name__ == "__main__":
    main()
