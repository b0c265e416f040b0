"""Histories that have shown a fault. Each needs some luck with timing, so it runs three times."""

from pathlib import Path

import pytest
from system.histories.test_histories import histories


@pytest.mark.parametrize(
    "file", sorted(Path(__file__).with_name("found").iterdir()), ids=lambda file: file.stem
)
def test_it_passes(file):
    done = histories("--replay", file, "--count", 3, "--shrink", 0)
    assert "3 of 3 histories passed" in done.stdout, done.stdout + done.stderr
