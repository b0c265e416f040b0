"""Raw video as GStreamer's own elements write it, to compare with."""

from pathlib import Path

import numpy as np

import tensorheap as th

# A row of this is a multiple of neither 4 nor 64 bytes, in luma or in chroma.
WIDTH, HEIGHT = 322, 242


def moving(count, format="I420", width=WIDTH, height=HEIGHT):
    """The start of a pipeline, whose frames all differ."""
    caps = f"video/x-raw,format={format},width={width},height={height},framerate=25/1"
    return f"videotestsrc num-buffers={count} horizontal-speed=3 ! {caps}"


def raw_frames(path, shapes):
    """Planes from a file of frames whose rows are padded to 4 bytes, which is the default."""
    data, frames = np.fromfile(Path(path), np.uint8), []
    while data.size:
        planes = []
        for rows, row_bytes in shapes:
            stride = -(-row_bytes // 4) * 4
            planes.append(data[: rows * stride].reshape(rows, stride)[:, :row_bytes])
            data = data[rows * stride :]
        frames.append(b"".join(plane.tobytes() for plane in planes))
    return frames


I420 = [(HEIGHT, WIDTH), (HEIGHT // 2, WIDTH // 2), (HEIGHT // 2, WIDTH // 2)]


def pixels(frame):
    """The visible bytes of each plane, joined."""
    with frame.read() as view:
        return b"".join(plane.tobytes() for plane in (view if type(view) is tuple else [view]))


def drain(subscriber, read=pixels):
    results = []
    while True:
        try:
            with subscriber.receive(timeout=60) as frame:
                results.append(read(frame))
        except th.EndOfStream:
            return results
