"""Writing a recording. docs/recording.md has the format."""

import io
import json
import os
import struct
from collections import Counter
from typing import Any

from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.writer import MCAP0_MAGIC, CompressionType, Writer

from tensorheap._extras import layouts
from tensorheap._extras.frames import Part
from tensorheap._layout import Layout
from tensorheap._native import version

NAME = "tensorheap"
VERSION = 1
ENCODING = "tensorheap.frame"


class _Direct:
    """As mcap's Writer without chunks, which copies a message twice before it writes it."""

    def __init__(self, file: io.FileIO) -> None:
        self._file = file
        self._size = 0
        self._summary: list[records.McapRecord] = []
        self._channels: list[records.Channel] = []
        self._counts: Counter[int] = Counter()
        self._times = (0, 0)

    def _write(self, *parts: Part) -> None:
        written = os.writev(self._file.fileno(), parts)
        for part in parts:
            rest, written = memoryview(part)[written:], max(written - len(part), 0)
            while rest:
                rest = rest[self._file.write(rest) :]
            self._size += len(part)

    @staticmethod
    def _bytes(*all_records: records.McapRecord) -> bytes:
        builder = RecordBuilder()
        for record in all_records:
            record.write(builder)
        return bytes(builder.end())  # type: ignore[no-untyped-call]

    def start(self, profile: str, library: str) -> None:
        self._write(MCAP0_MAGIC + self._bytes(records.Header(profile=profile, library=library)))

    def add_metadata(self, name: str, data: dict[str, str]) -> None:
        record = self._bytes(records.Metadata(name=name, metadata=data))
        self._summary.append(
            records.MetadataIndex(offset=self._size, length=len(record), name=name)
        )
        self._write(record)

    def register_channel(
        self, topic: str, message_encoding: str, schema_id: int, metadata: dict[str, str]
    ) -> int:
        channel = records.Channel(
            id=len(self._channels) + 1,
            topic=topic,
            message_encoding=message_encoding,
            metadata=metadata,
            schema_id=schema_id,
        )
        self._channels.append(channel)
        self._write(self._bytes(channel))
        return channel.id

    def add_parts(self, parts: list[Part], **fields: Any) -> None:
        head = bytearray(self._bytes(records.Message(data=bytes(parts[0]), **fields)))
        # A record's length follows its opcode, and counts what comes after the two.
        struct.pack_into("<Q", head, 1, len(head) - 9 + sum(map(len, parts[1:])))
        self._write(bytes(head), *parts[1:])
        self._counts[fields["channel_id"]] += 1
        self._times = (self._times[0] or fields["log_time"], fields["log_time"])

    def finish(self) -> None:
        self._write(self._bytes(records.DataEnd(0)))
        statistics = records.Statistics(
            attachment_count=0,
            channel_count=len(self._channels),
            channel_message_counts=dict(self._counts),
            chunk_count=0,
            message_count=self._counts.total(),
            message_start_time=self._times[0],
            message_end_time=self._times[1],
            metadata_count=len(self._summary),
            schema_count=0,
        )
        footer = records.Footer(summary_start=self._size, summary_offset_start=0, summary_crc=0)
        self._write(self._bytes(*self._channels, statistics, *self._summary, footer), MCAP0_MAGIC)


class _Compressing(Writer):
    def __init__(self, file: io.FileIO, compression: str) -> None:
        self._buffered = io.BufferedWriter(file)
        super().__init__(self._buffered, compression=CompressionType[compression.upper()])

    def add_parts(self, parts: list[Part], **fields: Any) -> None:
        self.add_message(data=b"".join(parts), **fields)
        self._buffered.flush()

    def finish(self) -> None:
        super().finish()  # type: ignore[no-untyped-call]
        self._buffered.flush()


class RecordingWriter:
    """Whatever it has been given is in the file, but for a chunk that is not yet compressed."""

    def __init__(self, path: str, compression: str, clock_offset: int) -> None:
        """`clock_offset` turns CLOCK_MONOTONIC into the time since 1970, for MCAP's tools."""
        # Only for its owner, since it may hold another user's frames.
        self._file = io.FileIO(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600))
        self._writer = (
            _Direct(self._file) if compression == "none" else _Compressing(self._file, compression)
        )
        self._clock_offset = clock_offset
        self._channels: dict[tuple[str, Layout], int] = {}
        self._writer.start(profile=NAME, library=f"{NAME} {version}")
        self._writer.add_metadata(
            NAME, {"version": str(VERSION), "clock_offset": str(clock_offset)}
        )

    def channel(self, stream: str, bounds: Layout) -> int:
        key = (stream, layouts.packed(bounds))
        if key not in self._channels:
            metadata = {"layout": json.dumps(layouts.to_json(bounds))}
            self._channels[key] = self._writer.register_channel(stream, ENCODING, 0, metadata)
        return self._channels[key]

    def add(self, channel: int, parts: list[Part], sequence: int, timestamp: int, now: int) -> None:
        self._writer.add_parts(
            parts,
            channel_id=channel,
            sequence=sequence % 2**32,
            log_time=now + self._clock_offset,
            publish_time=max(timestamp + self._clock_offset, 0),
        )

    def finish(self) -> None:
        self._writer.finish()
        self._file.close()
