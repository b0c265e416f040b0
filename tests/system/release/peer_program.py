"""A client that does as it is told: a call on each line of input, a reply on each of output.

It runs on either build's package, so it uses only what the release has, unless it is asked for
more by name. Memory is filled with one 32-bit number, which shows whether a frame is torn,
repeated or out of order.
"""

import json
import os
import select
import sys

import numpy

import tensorheap as th
import tensorheap._queues  # connect() imports it, by when another user may be unable to.

PATIENCE = 60
SIZE = 4096


def layout_from(description):
    """A size, ["Image", "NV12", 64, 48] or ["Tensor", [2, 3], "int8", scale, zero point]."""
    if isinstance(description, int):
        return description
    kind, *arguments = description
    if kind == "varying":
        return th.Tensor((th.UpTo(SIZE // 4),), "uint32")
    if kind == "record":
        return th.Record(boxes=th.Tensor((4, 6), "float32"), flags=th.Tensor((4,), "uint8"))
    if kind == "empty":
        return th.Tensor((0, 6), "float32")
    if kind == "Image":
        return th.Image(*arguments)
    shape, dtype, *scaling = arguments
    return th.Tensor(
        tuple(shape), dtype, quantization=th.Quantization(*scaling) if scaling else None
    )


def with_needs(options):
    return {**options, "needs": th.Needs(**options["needs"])} if "needs" in options else options


def planes_of(view):
    return view if isinstance(view, tuple) else (view,)


def fill(memory, number):
    with memory.write() as view:
        for plane in planes_of(view):
            pattern = numpy.full(plane.nbytes // 4, number, numpy.uint32)
            plane[...] = pattern.view(plane.dtype).reshape(plane.shape)


def number_in(memory, **options):
    with memory.read(**options) as view:
        data = b"".join(plane.tobytes() for plane in planes_of(view))
    numbers = set(numpy.frombuffer(data, numpy.uint32).tolist())
    assert len(numbers) == 1, f"torn: {numbers}"
    return numbers.pop()


class Program:
    def __init__(self):
        self.buffers = {}
        self.publishers = {}
        self.subscribers = {}
        self.frames = []
        self.fences = []

    def connect(self, directory, name, uid):
        if uid is not None:
            os.setgroups([])
            os.setgid(uid)
            os.setuid(uid)
        self.options = {"dir": directory, "name": name, "timeout": PATIENCE}
        self.client = th.connect(**self.options)
        return th.__file__

    def reconnect(self):
        """Gives up everything. By its return the daemon knows that."""
        self.client.close()
        self.__init__()
        self.client = th.connect(**self.options)
        self.client.release_all()

    # Buffers. Each call that gives one holds it, and returns its id.

    def _hold(self, buffer):
        self.buffers[buffer.id] = buffer
        return buffer.id

    def allocate(self, number, layout=SIZE, **options):
        buffer = self.client.allocate(layout_from(layout), **with_needs(options))
        if number is not None:
            fill(buffer, number)
        return self._hold(buffer)

    def keep(self, name, number, seal=False, layout=SIZE):
        buffer = self.client.keep(name, layout_from(layout))
        if number is not None:
            fill(buffer, number)
        buffer.commit(seal=seal)
        return self._hold(buffer)

    def open(self, token):
        return self._hold(self.client.open(token))

    def open_kept(self, name):
        return self._hold(self.client.open_kept(name))

    def open_id(self, buffer):
        return self._hold(self.client.open_id(buffer))

    def share(self, buffer, **options):
        return self.buffers[buffer].share(**options)

    def read(self, buffer):
        return number_in(self.buffers[buffer])

    def read_by_id(self, buffer):
        return number_in(self.client.open_id(buffer))

    def write(self, buffer, number):
        fill(self.buffers[buffer], number)

    def geometry(self, buffer):
        buffer = self.buffers[buffer]
        return {"capacity": buffer.capacity, "planes": buffer.layout.planes}

    def release(self, buffer):
        self.buffers.pop(buffer).release()

    def make_arena(self, numbers):
        """Has a tensor for each name, and returns its token."""
        self.arena = th.Arena()
        for name in numbers:
            self.arena.add_tensor(name, th.Tensor((25,), "int32"), lower=0, upper=1)
        self.arena.allocate(self.client, name="arena")
        for name, number in numbers.items():
            with self.arena.write(name) as array:
                array[:] = number
        return self.arena.share()

    def read_arena(self, token, name):
        with th.Arena.open(self.client, token) as arena, arena.read(name) as array:
            return numpy.unique(array).item()

    def offsets_in_model(self, path, names):
        with th.Arena() as arena:
            arena.add_model(path)
            arena.allocate(self.client)
            return {name: arena.find(name).offset for name in names}

    # Publishing.

    def publish(self, stream, layout=SIZE, pool=None, **options):
        given = pool and [self.buffers[buffer] for buffer in pool]
        self.publishers[stream] = self.client.publish(
            stream, layout_from(layout), pool=given, **options
        )

    def send(self, stream, number, fenced=False, metadata="", timeout=PATIENCE, **options):
        """Returns the id of the frame's buffer."""
        frame = self.publishers[stream].acquire(timeout=timeout)
        buffer = frame.id
        fill(frame, number)
        fence = self._new_fence() if fenced else None
        frame.send(fence=fence, metadata=metadata.encode(), **options)
        return buffer

    def send_range(self, stream, first, end):
        return [self.send(stream, number) for number in range(first, end)]

    def send_until_interrupted(self, stream):
        """Sends 0, 1, 2 and so on, until an empty line comes. Returns how many."""
        count = 0
        while not select.select([sys.stdin], [], [], 0.001)[0]:
            self.send(stream, count)
            count += 1
        sys.stdin.readline()
        return count

    def forward(self, source, target, count=None):
        """With no count, to the end of `source`, which then ends `target`."""
        for frame in self._frames(source, count):
            self.publishers[target].forward(frame, timeout=PATIENCE)
        if count is None:
            self.finish(target)

    def finish(self, stream):
        self.publishers[stream].finish()

    # Subscribing.

    def subscribe_pattern(self, pattern, **options):
        self.subscribers[pattern] = [self.client.subscribe(pattern=pattern, **options)]

    def subscribe(self, stream, **options):
        subscriber = self.client.subscribe(stream, **with_needs(options))
        self.subscribers.setdefault(stream, []).append(subscriber)

    def _frames(self, stream, count, polling=False):
        subscriber = self.subscribers[stream][0]
        taken = 0
        try:
            while taken != count:
                frame = (
                    subscriber.try_receive() if polling else subscriber.receive(timeout=PATIENCE)
                )
                if frame is None:
                    assert select.select([subscriber], [], [], PATIENCE)[0], "never woken"
                else:
                    taken += 1
                    yield frame
        except th.EndOfStream:
            assert count is None

    def receive(self, stream, count=None, polling=False):
        """The numbers in the next `count` frames, or in all of them to the end of the stream."""
        numbers = []
        for frame in self._frames(stream, count, polling):
            with frame:
                numbers.append(number_in(frame, timeout=PATIENCE))
        return numbers

    def receive_on_each(self, stream):
        """A frame's number from each of this client's subscribers to `stream`."""
        return [number_in(each.receive(timeout=PATIENCE)) for each in self.subscribers[stream]]

    def dropped(self, stream):
        return self.subscribers[stream][0].dropped

    def take(self, stream):
        """Holds the next frame, and describes it."""
        frame = self.subscribers[stream][0].receive(timeout=PATIENCE)
        self.frames.append(frame)
        facts = {name: getattr(frame, name) for name in ("id", "sequence", "timestamp", "used")}
        strides = [plane.stride for plane in getattr(frame.layout, "planes", ())]
        return {**facts, "metadata": frame.metadata.decode(), "strides": strides}

    def read_taken(self, timeout=PATIENCE):
        return [number_in(frame, timeout=timeout) for frame in self.frames]

    def release_taken(self, fenced=False):
        while self.frames:
            self.frames.pop().release(fence=self._new_fence() if fenced else None)

    # Fences.

    def _new_fence(self):
        self.fences.append(os.eventfd(0))
        return self.fences[-1]

    def signal_fences(self):
        while self.fences:
            fence = self.fences.pop()
            os.eventfd_write(fence, 1)
            os.close(fence)


def main():
    program = Program()
    # Unbuffered, so that select() sees every line that has not been read.
    sys.stdin = open(0, "rb", buffering=0)  # noqa: SIM115
    for line in sys.stdin:
        method, arguments, options = json.loads(line)
        try:
            reply = {"value": getattr(program, method)(*arguments, **options)}
        except th.Error as error:
            reply = {"error": [error.code, str(error)]}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
