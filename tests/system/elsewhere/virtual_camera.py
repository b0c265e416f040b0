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
  location: "CameraLocationFront"
  model: "Virtual camera"
"""

path = Path("/usr/share/libcamera/pipeline/virtual/virtual.yaml")
path.parent.mkdir(parents=True, exist_ok=True)
path.write_text(CONFIGURATION)
subscriber = th.connect().subscribe("camera", policy="lossless", depth=2, hold=1)
with subprocess.Popen([sys.argv[1], "20", "host"]) as camera:
    shades = []
    for _ in range(20):
        with subscriber.receive(timeout=30) as frame, frame.read() as planes:
            shades.append(len(set(planes[0][240])))
            size = frame.layout.format, frame.layout.width, frame.layout.height
        del planes
print(size, len(shades), "frames with bars" if min(shades) >= 7 else shades)
sys.exit(camera.returncode)
