"""What the tests of pipelines share."""

import os
import signal

import numpy as np
from integration.streams.helpers import NUMBER, value_of

import tensorheap as th

BOXES = th.Tensor((th.UpTo(100), 6), "float32")
RESULT = th.Record(boxes=BOXES, mask=th.Image("GRAY8", th.UpTo(640), th.UpTo(640)))
#: Whoever reads a frame with this number dies of it.
POISON = -1


def boxes(count):
    return np.arange(count * 6, dtype="float32").reshape(count, 6)


def contents(frame):
    """A copy of a frame's array, or of each of its fields."""
    with frame.read(timeout=30) as view:
        if isinstance(view, th.Fields):
            return {name: array.copy() for name, array in view.items()}
        return view.copy()


def next_contents(subscriber):
    with subscriber.receive(timeout=30) as frame:
        return contents(frame)


def taken(frame):
    """The number in a frame, which is released."""
    with frame:
        return value_of(frame)


def send_numbers(publisher, numbers):
    for number in numbers:
        publisher.send([number], timeout=30)


def number_buffer(client, number, **options):
    buffer = client.allocate(NUMBER, **options)
    with buffer.write() as array:
        array[0] = number
    return buffer


def read_or_die(frame):
    if (number := value_of(frame)) == POISON:
        os.kill(os.getpid(), signal.SIGKILL)
    return number


def doubler(batch=1):
    """For spawn(): once resumed, it serves "double" for ever."""
    service = th.connect().serve("double", reply=NUMBER, hold=batch)
    yield
    while True:
        requests = service.receive_batch(batch, linger=0.01)
        numbers = [read_or_die(request) for request in requests]
        for request, number in zip(requests, numbers, strict=True):
            request.reply([2 * number])


def start(spawn, function, *arguments):
    """Runs a child up to its first yield, and lets it go on."""
    child = spawn(function, *arguments)
    child.result()
    child.resume()
    return child
