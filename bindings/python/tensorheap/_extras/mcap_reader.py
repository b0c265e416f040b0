"""Reading a recording, as far as it goes."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, cast

from mcap import records
from mcap.reader import SeekingReader
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap.writer import MCAP0_MAGIC

from tensorheap._errors import BadFile
from tensorheap._extras import layouts
from tensorheap._extras.frames import Malformed, checking, whole
from tensorheap._extras.mcap_writer import ENCODING, NAME, VERSION
from tensorheap._layout import Layout

_MAX_CHUNK_BYTES = 4 << 30


class Channel(NamedTuple):
    stream: str
    layout: Layout


class _Cut(Exception):
    pass


class _WholeReads:
    """mcap takes a short read for the whole of a record, and allocates whatever a length says."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = file.seek(0, os.SEEK_END)
        self.seek, self.tell = file.seek, file.tell
        file.seek(0)

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self._size - self._file.tell():
            raise _Cut
        return self._file.read(size)


class RecordingReader:
    def __init__(self, file: BinaryIO, path: str) -> None:
        self._file, self._path = file, path
        if file.read(len(MCAP0_MAGIC)) != MCAP0_MAGIC:
            raise BadFile(f"{path} is not an MCAP file")
        file.seek(-len(MCAP0_MAGIC), os.SEEK_END)
        #: It has no footer.
        self.is_cut = file.tell() == 0 or file.read() != MCAP0_MAGIC
        self.channels: dict[int, Channel] = {}
        try:
            self.clock_offset = self._read_version()
            for channel in self._find_channels():
                if channel.message_encoding == ENCODING:
                    with checking(f"the layout of {channel.topic!r}"):
                        layout = layouts.from_json(json.loads(channel.metadata["layout"]))
                    self.channels[channel.id] = Channel(channel.topic, layout)
        except Malformed as error:
            raise BadFile(f"{path}: {error}") from None

    def _read_version(self) -> int:
        for record in self._records():
            if isinstance(record, records.Metadata) and record.name == NAME:
                with checking("its metadata"):
                    version = int(record.metadata["version"])
                if version != VERSION:
                    raise BadFile(
                        f"{self._path} has version {version} of the format, and this tensorheap "
                        f"reads version {VERSION}. Upgrade it"
                    )
                with checking("its metadata"):
                    return whole(int(record.metadata["clock_offset"]), -(2**63))
            if isinstance(record, records.Message):
                break
        raise BadFile(
            f"{self._path} was not written by `tensorheap record`, or is cut at its start"
        )

    def _find_channels(self) -> list[records.Channel]:
        # Without a summary that can be read, only the whole file tells.
        with contextlib.suppress(Exception):
            if not self.is_cut:
                summary = SeekingReader(cast(Any, _WholeReads(self._file))).get_summary()
                if summary and summary.channels:
                    return list(summary.channels.values())
        found: list[Any] = []
        # Damage is reported when the replay gets there.
        with contextlib.suppress(BadFile):
            found += (record for record in self._records() if isinstance(record, records.Channel))
        return found

    def _records(self) -> Iterator[records.McapRecord]:
        try:
            reader = StreamReader(cast(Any, _WholeReads(self._file)), emit_chunks=True)
            for record in reader.records:
                if isinstance(record, records.DataEnd):
                    return
                if isinstance(record, records.Chunk):
                    whole(record.uncompressed_size, 0, _MAX_CHUNK_BYTES)
                    yield from breakup_chunk(record, validate_crc=True)
                else:
                    yield record
        # mcap and its decompressors have no common class for what a damaged file makes them raise.
        except Exception as error:
            if not (isinstance(error, _Cut) and self.is_cut):
                why = str(error) or "a record runs past the end"
                place = f"before byte {self._file.tell()}"
                raise BadFile(f"{self._path} is damaged {place}: {why}") from None

    def messages(self) -> Iterator[records.Message]:
        """Those of `channels`, in the order in which they were received."""
        for record in self._records():
            if isinstance(record, records.Message) and record.channel_id in self.channels:
                yield record
