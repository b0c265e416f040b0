"""The pipeline. Each function is a process.

camera --cam/0--> tracker --+
camera --cam/1--> tracker --+--results--> recorder
                   |   |
            "detect"   "classify"
  detector, detector   classifier
"""

from collections.abc import Callable

import numpy
from examples.demo.cameras import HEIGHT, MAX_OBJECTS, WIDTH
from examples.demo.cameras.classifier import Classifier
from examples.demo.cameras.detector import Detector
from examples.demo.cameras.recording import Recording
from examples.demo.cameras.scene import Scene
from examples.demo.cameras.tracking import Tracks

import tensorheap as th

BOXES = th.Tensor((th.UpTo(MAX_OBJECTS), 4), "float32")  # Left, top, right, bottom, in pixels.
SCORES = th.Tensor((th.UpTo(MAX_OBJECTS),), "float32")
NUMBERS = th.Tensor((th.UpTo(MAX_OBJECTS),), "int32")
PICTURE = th.Image("RGB", th.UpTo(WIDTH), th.UpTo(HEIGHT))

DETECTIONS = th.Record(boxes=BOXES, scores=SCORES, classes=NUMBERS)
KIND = th.Tensor((1,), "int32")
RESULT = th.Record(
    picture=PICTURE, boxes=BOXES, scores=SCORES, classes=NUMBERS, tracks=NUMBERS, kinds=NUMBERS
)


def camera(client: th.Client, name: str, scene: Scene) -> None:
    frames = client.publish(name, th.Image("RGB", scene.width, scene.height))
    for pixels in scene.film():
        frames.send(pixels)
    frames.finish()


def detector(client: th.Client, model: Detector) -> None:
    """Any number of these share the requests. If one dies, the others get what it had."""
    service = client.serve("detect", reply=DETECTIONS, hold=4)
    while True:
        requests = service.receive_batch(4, linger=0.005)
        found = model.detect([numpy.from_dlpack(request) for request in requests])
        for request, detections in zip(requests, found, strict=True):
            request.reply(detections)


def classifier(client: th.Client, model: Classifier) -> None:
    for request in client.serve("classify", reply=KIND):
        with request.read() as crop:
            request.reply(model.classify(crop))


def tracker(client: th.Client, camera_name: str, joined: Callable[[], None]) -> None:
    """Follows one camera's objects from frame to frame, and has each new one classified."""
    detect = client.caller("detect", in_flight=1)
    classify = client.caller("classify", in_flight=1)
    results = client.publish("results", RESULT, shared=True)
    frames = client.subscribe(camera_name, policy="lossless", depth=1)
    joined()
    tracks = Tracks()
    for frame in frames:
        with frame, frame.read() as pixels:
            with detect.call(frame) as reply, reply.read() as detections:
                new_tracks = tracks.update(detections)
            for track in new_tracks:
                crop = client.from_dlpack(track.crop(pixels))
                with crop, classify.call(crop) as reply, reply.read() as kind:
                    track.kind = kind.item()
            results.send({"picture": pixels, **tracks.in_view()}, cause=frame)
    results.finish()


def recorder(client: th.Client, recording: Recording, joined: Callable[[], None]) -> None:
    """It ends when the last tracker has finished."""
    results = client.subscribe("results", policy="lossless", depth=2)
    joined()
    for result in results:
        with result, result.read() as fields:
            recording.add(result.origin, result.timestamp, fields)
    recording.finish()
