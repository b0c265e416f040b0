"""Makes docs/graph.svg: `tensorheap graph` of two cameras that share one slow detector.

build/release/bin/tensorheap run -- build/venv/bin/python cli/graph/picture.py
"""

import itertools
import multiprocessing
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import tensorheap as th

ROOT = Path(__file__).resolve().parents[2]


def camera(client: th.Client, number: int) -> None:
    frames = client.publish(f"cam/{number}", th.Image("NV12", 1920, 1080))
    start = time.monotonic()
    for count in itertools.count():
        time.sleep(max(0, start + count / 30 - time.monotonic()))
        frames.acquire().send()


def tracker(client: th.Client, number: int) -> None:
    detect = client.caller("detect")
    for frame in client.subscribe(f"cam/{number}", depth=1):
        with frame:
            detect.call(frame).release()


def detector(client: th.Client, _: int) -> None:
    for request in client.serve("detect", reply=th.Tensor((th.UpTo(100), 6), "float32")):
        time.sleep(0.04)
        request.reply([])


def play(stage: Callable[[th.Client, int], None], number: int) -> None:
    stage(th.connect(name=stage.__name__), number)


def main() -> None:
    for stage in (detector, 0), (camera, 0), (camera, 1), (tracker, 0), (tracker, 1):
        multiprocessing.Process(target=play, args=stage, daemon=True).start()
    time.sleep(6)
    graph = subprocess.check_output([ROOT / "build/release/bin/tensorheap", "graph", "--dot"])
    subprocess.run(["dot", "-Tsvg", "-o", ROOT / "docs/graph.svg"], input=graph, check=True)


if __name__ == "__main__":
    main()
