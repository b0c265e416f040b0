"""`tensorheap record`."""

import selectors
import signal
import time

import tensorheap as th
from tensorheap._extras.frames import encoded
from tensorheap._extras.mcap_writer import RecordingWriter
from tensorheap._extras.support import Options, file_error, readings, say, warn
from tensorheap._layout import Layout

_DEPTH = 16
_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_LOOK_SECONDS = 0.1
_REMEMBERED_BUFFERS = 4096


class Recorder:
    def __init__(self, client: th.Client, options: Options) -> None:
        depth = options.number("depth")
        self.subscribers = [
            client.subscribe(
                **reading,
                policy="lossless" if options.text("lossless") else "latest",
                depth=_DEPTH if depth is None else depth,
                hold=1,
                wait="sleep",
            )
            for name in dict.fromkeys(options.all("names"))
            for reading in readings(name)
        ]
        self.frames = self.unread = 0
        self.stopping = False
        #: Names may overlap, so a stream belongs to the subscriber that first had a frame of it.
        self._readers: dict[str, th.Subscriber] = {}
        self._described: dict[tuple[str, str], tuple[Layout, int]] = {}

    def run(self, writer: RecordingWriter, most: int | None, duration_ns: int | None) -> None:
        end = None if duration_ns is None else time.monotonic_ns() + duration_ns
        with selectors.DefaultSelector() as selector:
            for subscriber in self.subscribers:
                selector.register(subscriber, selectors.EVENT_READ, subscriber)
            while self.subscribers and not self.stopping and self.frames != most:
                if end is not None and time.monotonic_ns() >= end:
                    break
                for key, _ in selector.select(_LOOK_SECONDS):
                    if self.frames != most and not self._take(key.data, writer):
                        # Its fd would stay readable.
                        selector.unregister(key.data)
                        self._close(key.data)

    def _close(self, ended: th.Subscriber) -> None:
        self.unread += ended.dropped
        self.subscribers.remove(ended)
        ended.close()
        self._readers = {name: one for name, one in self._readers.items() if one is not ended}

    def _describe(self, frame: th.Frame, writer: RecordingWriter) -> tuple[Layout, int]:
        """Its bounds and its channel, which take a tenth of a millisecond to work out."""
        key = frame.stream, frame.id
        if key not in self._described:
            if len(self._described) == _REMEMBERED_BUFFERS:
                self._described.clear()
            self._described[key] = frame.bounds, writer.channel(frame.stream, frame.bounds)
        return self._described[key]

    def _take(self, subscriber: th.Subscriber, writer: RecordingWriter) -> bool:
        """False once its stream has ended."""
        try:
            if (frame := subscriber.try_receive()) is None:
                return True
        except th.EndOfStream:
            return False
        except th.StateLost:
            raise
        except th.Error as error:
            warn(str(error))
            return True
        now = time.monotonic_ns()
        with frame:
            if self._readers.setdefault(frame.stream, subscriber) is not subscriber:
                return True
            bounds, channel = self._describe(frame, writer)
            try:
                with encoded(frame, bounds) as parts:
                    writer.add(channel, parts, frame.sequence, frame.timestamp, now)
                self.frames += 1
            except (th.Timeout, th.SystemFailure) as error:
                warn(f"a frame is left out: {error}")
                self.unread += 1
        return True


def run(options: Options) -> None:
    path = options.text("output")
    with th.connect(name="record", dir=options.text("dir")) as client:
        recorder = Recorder(client, options)
        # Not in the middle of a frame.
        for number in _INTERRUPTS:
            signal.signal(number, lambda *_: setattr(recorder, "stopping", True))
        try:
            clock_offset = time.time_ns() - time.monotonic_ns()
            writer = RecordingWriter(path, options.text("compression", "none"), clock_offset)
            try:
                recorder.run(writer, options.number("frames"), options.number("duration_ns"))
            except th.Error:
                writer.finish()
                raise
            writer.finish()
        except th.Error:
            raise
        except OSError as error:
            after = f" after {recorder.frames} frames, which can be replayed" * bool(
                recorder.frames
            )
            raise file_error(error, f"cannot write {path}{after}") from None
        # The file is whole, so one that comes while Python exits is no failure.
        for number in _INTERRUPTS:
            signal.signal(number, signal.SIG_IGN)
        missed = recorder.unread + sum(subscriber.dropped for subscriber in recorder.subscribers)
        advice = f", and missed {missed}. See --lossless and --depth" if missed else ""
        say(f"wrote {recorder.frames} frames to {path}{advice}")
