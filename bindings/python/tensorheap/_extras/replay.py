"""`tensorheap replay`."""

import time

import tensorheap as th
from tensorheap._extras.frames import Decoded, Malformed, split
from tensorheap._extras.mcap_reader import Channel, RecordingReader
from tensorheap._extras.support import Options, file_error, is_named, say

#: Stages that are started together do not all join at once.
_SETTLE_SECONDS = 1.0
_LONGEST_NAP_SECONDS = 3600


class Player:
    def __init__(self, client: th.Client, channels: list[Channel]) -> None:
        self._client = client
        self._publishers: dict[str, tuple[Channel, th.Publisher]] = {}
        for channel in channels:
            if channel.stream not in self._publishers:
                self.publisher_for(channel)

    def publisher_for(self, channel: Channel) -> th.Publisher:
        """A stream has another channel wherever its layout changed."""
        current, publisher = self._publishers.get(channel.stream, (None, None))
        if publisher is not None and current is channel:
            return publisher
        if publisher is not None:
            publisher.close()
        try:
            publisher = self._client.publish(channel.stream, channel.layout, hold=1)
        except th.AlreadyPublished as error:
            raise th.AlreadyPublished(f"{error}. --stream chooses what to replay") from None
        self._publishers[channel.stream] = channel, publisher
        return publisher

    def await_subscribers(self, wanted: int) -> None:
        """That many in all; and for a moment more, that many on each stream."""
        settled = None
        while self._publishers:
            counts = [publisher.subscribers for _, publisher in self._publishers.values()]
            if sum(counts) >= wanted:
                settled = settled or time.monotonic() + _SETTLE_SECONDS
                if min(counts) >= wanted or time.monotonic() > settled:
                    return
            time.sleep(0.01)

    def finish(self) -> None:
        for _, publisher in self._publishers.values():
            publisher.finish(timeout=None)


def _play(reader: RecordingReader, chosen: dict[int, Channel], player: Player, speed: float) -> int:
    count = 0
    start = first = 0
    for message in reader.messages():
        if message.channel_id not in chosen:
            continue
        frame = Decoded.of(*split(message.data))
        received = message.log_time - reader.clock_offset
        if count == 0:
            start, first = time.monotonic_ns(), received
        while speed and (early := start + (received - first) / speed - time.monotonic_ns()) > 0:
            time.sleep(min(early / 1e9, _LONGEST_NAP_SECONDS))
        # One shift for all, so that a result keeps the timestamp of its frame.
        frame.send(player.publisher_for(chosen[message.channel_id]).acquire(), start - first)
        count += 1
    return count


def run(options: Options) -> None:
    path, names = options.text("file"), options.all("names")
    try:
        with open(path, "rb") as file, th.connect(name="replay", dir=options.text("dir")) as client:
            reader = RecordingReader(file, path)
            streams = sorted({channel.stream for channel in reader.channels.values()})
            for name in names:
                if not any(is_named(stream, [name]) for stream in streams):
                    raise th.NotFound(f"{path} has no stream {name}. It has: {', '.join(streams)}")
            chosen = {
                number: channel
                for number, channel in sorted(reader.channels.items())
                if not names or is_named(channel.stream, names)
            }
            player = Player(client, list(chosen.values()))
            player.await_subscribers(options.number("subscribers") or 0)
            count = _play(reader, chosen, player, float(options.text("speed", "1")))
            player.finish()
    except Malformed as error:
        raise th.BadFile(f"{path}: {error}") from None
    except th.Error:
        raise
    except OSError as error:
        raise file_error(error, f"cannot read {path}") from None
    say(f"replayed {count} frames" + (f", up to where {path} was cut" if reader.is_cut else ""))
