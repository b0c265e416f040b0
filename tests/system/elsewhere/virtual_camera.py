"""Runs examples/libcamera on Debian 13's virtual camera, and prints what a subscriber gets."""

import subprocess
import sys
from pathlib import Path

import tensorheap as th

CONFIGURATION = """
"Virtual0":
  supported_formats:
  - {width: 640, height: 480, frame_rates: [30]}
  test_pattern: "bars"
  location: "front"
  model: "Virtual camera"
"""

path = Path("/usr/share/libcamera/pipeline/virtual/virtual.yaml")
path.parent.mkdir(parents=True, exist_ok=True)
path.write_text(CONFIGURATION)
subscriber = th.connect().subscribe("camera", policy="lossless", depth=2, hold=1)
with subprocess.Popen([sys.argv[1], "20", "host"]) as camera:
    shades = []
    for frame in subscriber:
        with frame, frame.read() as (luma, _):
            shades.append(len(set(luma[240])))
            size = frame.layout.format, frame.layout.width, frame.layout.height
        del luma, _
print(size, len(shades), "frames with bars" if min(shades) >= 7 else shades)
sys.exit(camera.returncode)
