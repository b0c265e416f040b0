"""Makes docs/top.svg: `tensorheap top` in tmux, looking at a small staged pipeline.

echo 'heaps.host.limit = "256 MiB"' > build/top.toml
build/release/bin/tensorheap run -c build/top.toml -- build/venv/bin/python cli/top/picture.py
"""

import html
import itertools
import multiprocessing
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import tensorheap as th

ROOT = Path(__file__).resolve().parents[2]
COLUMNS, ROWS = 96, 16
CELL_WIDTH, CELL_HEIGHT, MARGIN = 8.4, 19, 12
PLAIN = "#d0d0d0"
COLOURS = {1: "#ffffff", 2: "#707070", 31: "#f25d5d", 32: "#5fc76a", 33: "#e8c547"}


def camera(client: th.Client) -> None:
    frames = client.publish("camera", th.Image("NV12", 1920, 1080))
    start = time.monotonic()
    for count in itertools.count():
        time.sleep(max(0, start + count / 30 - time.monotonic()))
        frames.acquire().send()


def detector(client: th.Client) -> None:
    boxes = client.publish("boxes", th.Tensor((100, 6), "float32"))
    with client.allocate(44 << 20, name="weights"):
        for frame in client.subscribe("camera"):
            frame.release()
            boxes.acquire().send()


def recorder(client: th.Client) -> None:
    """It is stuck on its first frame."""
    with client.subscribe("camera") as frames, frames.receive():
        signal.pause()


def overlay(client: th.Client) -> None:
    """It leaks."""
    canvases = []
    for boxes in client.subscribe("boxes"):
        if boxes.sequence % 15 == 0:
            canvases.append(client.allocate(th.Image("RGBA", 1920, 1080), name="canvas"))
        boxes.release()


def play(stage: Callable[[th.Client], None]) -> None:
    stage(th.connect(name=stage.__name__))


def to_svg(screen: str) -> str:
    pieces = []
    colour = PLAIN
    for row, line in enumerate(screen.splitlines(), 1):
        column = 0
        for codes, text in re.findall(r"\x1b\[([\d;]*)m|([^\x1b ]+| )", line):
            for code in [] if text else map(int, (codes or "0").split(";")):
                colour = PLAIN if code in (0, 39) else COLOURS.get(code, colour)
            if text.strip():
                x, y = MARGIN + column * CELL_WIDTH, MARGIN + row * CELL_HEIGHT
                place = f'x="{x:.1f}" y="{y}" textLength="{len(text) * CELL_WIDTH:.1f}"'
                pieces.append(f'<text {place} fill="{colour}">{html.escape(text)}</text>\n')
            column += len(text)
    width, height = COLUMNS * CELL_WIDTH + 2 * MARGIN, ROWS * CELL_HEIGHT + 2 * MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="14">\n'
        f'<rect width="100%" height="100%" rx="6" fill="#16181d"/>\n{"".join(pieces)}</svg>\n'
    )


def main() -> None:
    tmux = ["tmux", "-S", f"{os.environ['TENSORHEAP_DIR']}/tmux", "-f", os.devnull]
    top = ["env", "LC_ALL=C.UTF-8", "NO_COLOR=", f"{ROOT}/build/release/bin/tensorheap", "top"]
    subprocess.run([*tmux, "new", "-d", "-x", str(COLUMNS), "-y", str(ROWS), *top], check=True)
    for stage in (camera, detector, recorder, overlay):
        multiprocessing.Process(target=play, args=[stage], daemon=True).start()
    time.sleep(8.5)
    screen = subprocess.check_output([*tmux, "capture-pane", "-p", "-e"], encoding="utf-8")
    subprocess.run([*tmux, "kill-server"], check=True)
    (ROOT / "docs" / "top.svg").write_text(to_svg(screen), encoding="utf-8")


if __name__ == "__main__":
    main()
