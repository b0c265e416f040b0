"""Running commands, and copying the project, for tests that install it as a stranger would."""

import json
import shutil
import subprocess
from pathlib import Path

from support.daemon import ROOT


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_from_checkout(target, *paths):
    """The working tree as it is, or these parts of it."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths]
    for name in filter(lambda name: (ROOT / name).is_file(), run(*listing, cwd=ROOT).split("\0")):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, target / name)


def assert_programs_work(prefix, folder, **environment):
    """With nothing on PATH but what is installed under `prefix`."""
    shutil.copy(ROOT / "examples" / "python" / "pipeline.py", folder)
    (folder / "buffers.csv").write_text("id,lower,upper,size\na,0,2,64\nb,1,3,64\nc,2,4,64\n")
    bare = {"env": {"PATH": str(prefix / "bin"), **environment}, "cwd": folder}
    where = run("python", "-c", "import tensorheap; print(tensorheap.__file__)", **bare)
    assert Path(where).is_relative_to(prefix)
    lines = run("tensorheap", "run", "--", "python", "pipeline.py", **bare).splitlines()
    assert lines == ["frame 0: brightness 10", "frame 1: brightness 20", "frame 2: brightness 30"]
    plan = run("tensorheap", "plan", "buffers.csv", "--json", **bare)
    assert json.loads(plan)["arena_bytes"] == 128
