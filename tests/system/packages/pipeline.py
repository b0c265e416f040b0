"""Building and running the two-process pipeline in consumer/."""

import shutil
import subprocess
from pathlib import Path

SOURCE = Path(__file__).parent / "consumer"
EXPECTED = "sum 5050, doubled 10100\n"
# Arguments for sh; the pipeline's command follows them.
BOTH_STAGES = ["-c", '"$@" send & "$@" receive && wait $!', "sh"]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_consumer(folder, *settings, **options):
    """Returns the program."""
    shutil.copytree(SOURCE, folder / "consumer")
    build = folder / "build"
    run("cmake", "-G", "Ninja", "-S", folder / "consumer", "-B", build, *settings, **options)
    run("cmake", "--build", build, "--target", "pipeline", **options)
    return build / "pipeline"


def run_pipeline(cli, *program, **options):
    return run(cli, "run", "--", "sh", *BOTH_STAGES, *program, cwd="/", **options)
