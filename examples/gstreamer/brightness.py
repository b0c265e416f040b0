"""Has GStreamer decode a video file into a stream, and prints each frame's mean brightness.

tensorheap run -- python examples/gstreamer/brightness.py VIDEO
"""

import struct
import subprocess
import sys
from pathlib import Path

import tensorheap as th

PIPELINE = "! videoconvert ! video/x-raw,format=I420 ! tensorheapsink stream=video sync=false"


def main(video: Path) -> int:
    with th.connect() as client:
        frames = client.subscribe("video", policy="lossless")
        source = ["uridecodebin", f"uri={video.resolve().as_uri()}"]
        with subprocess.Popen(["gst-launch-1.0", "-q", *source, *PIPELINE.split()]) as decoder:
            while True:
                # Asked first, so that a decoder that has ended has also sent its last frame.
                has_ended = decoder.poll() is not None
                try:
                    frame = frames.receive(timeout=0.1)
                except th.EndOfStream:
                    break
                except th.Timeout:
                    if has_ended:
                        break
                    continue
                with frame, frame.read() as (luma, _u, _v):
                    _magic, _flags, pts = struct.unpack_from("=4sIQ", frame.metadata)
                    print(f"{pts / 1e9:.3f} s: {luma.mean():.1f}")
    return decoder.returncode


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1])))
