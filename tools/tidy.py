"""Runs clang-tidy on the batches of a unity build that hold the given files.

Nearly all of clang-tidy's time goes into library headers, so one batch per target costs a
fraction of one run per file. A batch that has passed before, unchanged, is not checked again.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tensorheap" / "tidy"


def sources_of(entry: dict[str, str]) -> set[Path]:
    file = Path(entry["file"])
    if file.parent.name != "Unity":
        return {file}
    return {Path(name) for name in re.findall(r'#include "(.*)"', file.read_text())}


def fingerprint(entry: dict[str, str]) -> str:
    """Hashes the command, the configuration and the project's files that the batch reads."""
    words = shlex.split(entry["command"])
    output = words.index("-o")
    del words[output : output + 2]
    listing = subprocess.run(
        [*words, "-MM", "-w"], cwd=entry["directory"], capture_output=True, text=True, check=False
    )
    read = [Path(entry["directory"], name) for name in shlex.split(listing.stdout)[1:]]
    digest = hashlib.sha256()
    for text in [
        entry["command"],
        *(f.read_text() for f in [ROOT / ".clang-tidy", *read] if f.is_file()),
    ]:
        digest.update(text.replace(str(ROOT), "").encode())
    return digest.hexdigest()


def passes(build: str, entry: dict[str, str]) -> bool:
    stamp = CACHE / fingerprint(entry)
    if stamp.exists():
        return True
    config = f"--config-file={ROOT / '.clang-tidy'}"
    command = ["clang-tidy-19", "--quiet", config, "-p", build, entry["file"]]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main(build: str, names: list[str]) -> int:
    CACHE.mkdir(parents=True, exist_ok=True)
    wanted = {Path(name).resolve() for name in names}
    entries = json.loads(Path(build, "compile_commands.json").read_text())
    batches = []
    for entry in entries:
        if sources := sources_of(entry) & wanted:
            wanted -= sources
            batches.append(entry)
    for file in sorted(wanted):
        if file.suffix in (".cpp", ".c"):
            print(f"tidy: not built here, so not checked: {file.relative_to(ROOT)}")
    with ThreadPoolExecutor(int(os.environ.get("JOBS", os.cpu_count() or 1))) as pool:
        results = list(pool.map(lambda entry: passes(build, entry), batches))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
