"""Seeded packing problems. The tight ones are cut from a layout, so they fit by construction."""

import random
from pathlib import Path

Row = tuple[int, int, int]
"""lower, upper, size"""

UNIT = 1024
SIDE = 1024
CAPACITY = SIDE * UNIT


def bricks(seed: int) -> list[Row]:
    """Short-lived buffers of like size, laid course upon course with some holes between."""
    rng = random.Random(seed)
    rows: list[Row] = []
    skyline = [0] * SIDE
    while (floor := min(skyline)) < SIDE:
        lower = upper = skyline.index(floor)
        while upper < SIDE and skyline[upper] == floor:
            upper += 1
        if upper - lower < 18 or SIDE - floor < 30:
            walls = skyline[max(lower - 1, 0) : lower] + skyline[upper : upper + 1]
            skyline[lower:upper] = [min(walls, default=SIDE)] * (upper - lower)
            continue
        if upper - lower > 50:
            upper = lower + rng.randint(20, 48)
        size = rng.randint(32, 110) if SIDE - floor > 110 else SIDE - floor
        if rng.random() > 0.15 * (1 - lower / SIDE) + 0.03:
            rows.append((lower, upper, size * UNIT))
        skyline[lower:upper] = [floor + size] * (upper - lower)
    return rows


def scattered(seed: int, count: int, longest: int) -> list[Row]:
    """One buffer born at each step, with a random size and a life of up to `longest` steps."""
    rng = random.Random(seed)
    return [(i, i + rng.randint(1, longest), 16 * rng.randint(1, 4096)) for i in range(count)]


def write_csv(rows: list[Row], path: Path) -> Path:
    lines = [f"{i},{lower},{upper},{size}\n" for i, (lower, upper, size) in enumerate(rows)]
    path.write_text("id,lower,upper,size\n" + "".join(lines))
    return path
