"""Walks an MCAP file's records, checking each, and finds the next good one after damage.

The `mcap` package stops at the first fault and trusts every length, so it only writes here.
"""

import os
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from typing import BinaryIO, NamedTuple

import lz4.frame
import numpy as np
import zstandard
from mcap.opcode import Opcode

MAGIC = b"\x89MCAP0\r\n"
MAX_RECORD_BYTES = 1 << 30
FRAME = struct.Struct("<BQ")  # opcode and length, before every record
MESSAGE_HEAD = struct.Struct("<HIQQ")  # channel, sequence, receive time, send time
MALFORMED = (struct.error, ValueError, IndexError, RuntimeError, zstandard.ZstdError)

_FOOTER = struct.Struct("<BQQQI8s")
_DATA_END_BYTES = FRAME.size + 4
_SEARCH_BYTES = 1 << 20
_RECORD_START = re.compile(
    rb"\x06.{4}\0{4}.{16}(.{4}\0{4}).{4}(?:\0{4}\1|\x04\0{3}zstd|\x03\0{3}lz4)"  # chunk
    rb"|\x09.{4}\0{4}.{16}[^\0]\0{3}[^\0]"  # attachment
    rb"|\x0c.{4}\0{4}[^\0]\0{3}[ -~]"  # metadata
    rb"|\x0f\x04\0{7}",  # end of the data
    re.DOTALL,
)


class Record(NamedTuple):
    opcode: int
    start: int
    end: int
    content: memoryview  # of a chunk: the records inside, uncompressed


class Damage(NamedTuple):
    start: int
    end: int
    loses_messages: bool
    cut_short: bool = False  # the file stops here, without its end

    def __str__(self) -> str:
        if self.cut_short:
            return f"cut short or damaged from byte {self.start:,} on"
        cost = "the messages there are lost" if self.loses_messages else "no message is lost"
        return f"damaged in bytes {self.start:,} to {self.end:,}; {cost}"


class Fields:
    """Reads a record's fields in turn. Raises one of `MALFORMED` where they do not fit."""

    def __init__(self, content: memoryview, at: int = 0) -> None:
        self.content, self.at = content, at

    def take(self, count: int) -> memoryview:
        self.at += count
        require(self.at <= len(self.content))
        return self.content[self.at - count : self.at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def block(self, length_size: int = 4) -> memoryview:
        return self.take(self.number(length_size))

    def text(self) -> str:
        return str(self.block(), "utf-8")

    def mapping(self) -> dict[str, str]:
        pairs, found = Fields(self.block()), {}
        while not pairs.ended:
            key = pairs.text()
            found[key] = pairs.text()
        return found

    @property
    def ended(self) -> bool:
        return self.at == len(self.content)


def require(condition: object) -> None:
    if not condition:
        raise ValueError("malformed record")


def inner_records(content: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The opcode and content of each record in a chunk or a summary section."""
    at, end = 0, len(content)
    while at < end:
        opcode, length = FRAME.unpack_from(content, at)
        at += FRAME.size + length
        require(at <= end)
        yield opcode, content[at - length : at]


class McapFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = os.fstat(file.fileno()).st_size
        self._data_end = self.size
        self._loose_channels: set[int] = set()
        #: The summary section's records, or None if the file's end is missing or damaged.
        self.summary: list[tuple[int, memoryview]] | None = None
        with suppress(*MALFORMED):
            self._read_summary()

    def reopened(self, file: BinaryIO) -> "McapFile":
        """The same file through another handle, with what has been learnt of it."""
        other = copy(self)
        other._file = file
        return other

    def fileno(self) -> int:
        return self._file.fileno()

    def read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)

    def _read_summary(self) -> None:
        footer_start = self.size - _FOOTER.size
        require(footer_start >= len(MAGIC))
        opcode, length, start, _, crc, magic = _FOOTER.unpack(self.read(footer_start, self.size))
        start = start or footer_start
        require((opcode, length, magic) == (Opcode.FOOTER, 20, MAGIC))
        require(_DATA_END_BYTES < start <= footer_start)
        require(crc in (0, self._crc(start, self.size - len(MAGIC) - 4)))
        self.summary = list(inner_records(memoryview(self.read(start, footer_start))))
        self._data_end = start

    def _crc(self, start: int, end: int) -> int:
        crc = 0
        for at in range(start, end, _SEARCH_BYTES):
            crc = zlib.crc32(self.read(at, min(end, at + _SEARCH_BYTES)), crc)
        return crc

    def records(self) -> Iterator[Record | Damage]:
        """The data section's records, and every stretch of the file that fails its checks."""
        at, chunk = len(MAGIC), None
        if self.read(0, at) != MAGIC:
            yield Damage(0, min(at, self.size), loses_messages=False)
        while at < self._data_end:
            record = self.record_at(at)
            if record and record.opcode == Opcode.DATA_END:
                yield from self._ending(record)
                return
            if record and record.opcode == Opcode.CHUNK:
                chunk = record
            if record and record.opcode == Opcode.MESSAGE_INDEX:
                if not (chunk and _index_fits(record.content, chunk.content)):
                    yield Damage(at, record.end, loses_messages=False)
            elif record:
                yield record
            elif (resume := self._next_record_after(at)) < self.size:
                harmless = (chunk and resume <= _end_of_indexes(chunk)) or (
                    resume == self._data_end == at + _DATA_END_BYTES
                )
                yield Damage(at, resume, loses_messages=not harmless)
            else:
                break
            at = record.end if record else resume
        if self.summary is None:
            yield Damage(min(at, self.size), self.size, loses_messages=True, cut_short=True)

    def _ending(self, data_end: Record) -> Iterator[Damage]:
        crc = Fields(data_end.content).number(4)
        if crc and crc != self._crc(0, data_end.start):
            yield Damage(0, data_end.end, loses_messages=False)
        if self.summary is None or data_end.end != self._data_end:
            yield Damage(data_end.end, self.size, loses_messages=False)

    def record_at(self, start: int) -> Record | None:
        """None if no whole and sound record starts there."""
        try:
            head = self.read(start, start + 64)
            opcode, length = FRAME.unpack_from(head)
            end = start + FRAME.size + length
            require(length <= MAX_RECORD_BYTES and end <= self._data_end)
            if opcode == Opcode.CHUNK:
                # Its lengths must agree before one of them decides how much memory to take.
                fields = Fields(memoryview(head), FRAME.size + 28)
                fields.block()
                require(start + fields.at + 8 + fields.number(8) == end)
            content = memoryview(self.read(start + FRAME.size, end))
            return Record(opcode, start, end, self._checked(opcode, content))
        except MALFORMED:
            return None

    def _checked(self, opcode: int, content: memoryview) -> memoryview:
        fields = Fields(content)
        match opcode:
            case Opcode.MESSAGE_INDEX:
                require(struct.unpack_from("<HI", content)[1] == len(content) - 6)
                require(len(content) % 16 == 6)
                return content
            case Opcode.CHUNK:
                return _unpacked(fields)
            case Opcode.MESSAGE:
                # Messages outside chunks have no checksum, and episodes hold none.
                require(MESSAGE_HEAD.unpack_from(content)[0] in self._loose_channels)
                return content
            case Opcode.ATTACHMENT:
                fields.take(16), fields.block(), fields.block(), fields.block(8)
                require(fields.number(4) in (0, zlib.crc32(content[:-4])))
            case Opcode.METADATA:
                fields.text(), fields.mapping()
            case Opcode.HEADER:
                fields.block(), fields.block()
            case Opcode.SCHEMA:
                fields.take(2), fields.text(), fields.text(), fields.block()
            case Opcode.CHANNEL:
                channel = fields.number(2)
                fields.take(2), fields.text(), fields.text(), fields.mapping()
                self._loose_channels.add(channel)
            case _:
                require(opcode == Opcode.DATA_END)
                fields.take(4)
        require(fields.ended)
        return content

    def _next_record_after(self, damaged: int) -> int:
        for block_start in range(damaged + 1, self._data_end, _SEARCH_BYTES):
            block, at = self.read(block_start, block_start + _SEARCH_BYTES + 64), 0
            while (match := _RECORD_START.search(block, at)) and match.start() < _SEARCH_BYTES:
                at = match.start() + 1
                record = self.record_at(block_start + match.start())
                if record and self._leads_on(record):
                    return record.start
        return self._data_end

    def _leads_on(self, record: Record) -> bool:
        """Pixels can look like the short record that ends the data, but not like its sequel too."""
        if record.opcode != Opcode.DATA_END:
            return True
        if self.summary is not None:
            return record.end == self._data_end
        return (
            self.record_at(record.end) is not None
            and self.read(record.end, record.end + 1) == b"\3"
        )


def _unpacked(chunk: Fields) -> memoryview:
    chunk.take(16)
    size, crc, compression, data = chunk.number(8), chunk.number(4), chunk.text(), chunk.block(8)
    require(size <= MAX_RECORD_BYTES and compression in ("", "zstd", "lz4"))
    if compression == "zstd":
        reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
        data = memoryview(reader.read(size + 1))
    elif compression == "lz4":
        data = memoryview(lz4.frame.LZ4FrameDecompressor().decompress(data, size + 1))
    require(len(data) == size and crc in (0, zlib.crc32(data)))
    if not crc:
        list(inner_records(data))
    return data


def _index_fits(index: memoryview, chunk: memoryview) -> bool:
    """No checksum covers an index. ViTac needs none, but `ros2 bag play` does."""
    entries = np.frombuffer(index, "<u8", offset=6)
    room = len(chunk) - FRAME.size - MESSAGE_HEAD.size + 1
    if room < 1:
        return not entries.size
    offsets = entries[1::2].view("<i8")
    times = np.ndarray(room, "<u8", chunk, FRAME.size + 6, (1,))
    channels = np.ndarray(room, "<u2", chunk, FRAME.size, (1,))
    try:
        return times[offsets].tobytes() == entries[::2].tobytes() and (
            channels[offsets].tobytes() == bytes(index[:2]) * len(offsets)
        )
    except IndexError:
        return False


def _end_of_indexes(chunk: Record) -> int:
    """An index for each of a chunk's channels follows it."""
    inside = inner_records(chunk.content)
    channels = [bytes(content[:2]) for opcode, content in inside if opcode == Opcode.MESSAGE]
    return chunk.end + (FRAME.size + 6) * len(set(channels)) + 16 * len(channels)
