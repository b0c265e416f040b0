"""Debian packages that a test needs, but that must not be installed."""

import os
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorheap"


def unpacked(*packages):
    """A directory with their files. apt uses lists of its own, and leaves the system's alone."""
    folder = CACHE / "-".join(["debian", "native", *packages])
    if folder.exists():
        return folder
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as temporary:
        work = Path(temporary)
        (work / "lists" / "partial").mkdir(parents=True)
        (work / "status").touch()
        settings = [f"Dir::State::Lists={work}/lists", f"Dir::State::status={work}/status"]
        settings += [f"Dir::Cache={work}", "Acquire::Languages=none"]
        apt = ["apt-get", "-qq", *(f"-o{setting}" for setting in settings)]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "download", *packages], cwd=work, check=True)
        for archive in work.glob("*.deb"):
            subprocess.run(["dpkg-deb", "-x", archive, work / "root"], check=True)
        (work / "root").rename(folder)
    return folder
