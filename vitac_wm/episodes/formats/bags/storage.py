"""Reads one file of a bag, MCAP or sqlite3, in blocks that can be read again. Never writes it."""

import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import zstandard
from mcap.opcode import Opcode

from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.contents import BagTopic, open_contents
from vitac_wm.episodes.records import MAX_RECORD_BYTES, Damage, Record
from vitac_wm.errors import VitacError

BLOCK_BYTES = 1 << 20
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"

#: A block's messages, and a way to get them again; or None where messages are lost.
Block = tuple[list[Message], Callable[[], list[Message]]] | None


class Storage:
    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.name = path.name
        self.topics: list[BagTopic] = []  # known once `blocks` has run
        self.damage: list[str] = []
        self._stack = stack
        self._path = self._decompressed(path) if path.suffix == ".zstd" else path

    def _scratch(self) -> Path:
        return Path(self._stack.enter_context(TemporaryDirectory(prefix="vitac-bag-")))

    def _decompressed(self, path: Path) -> Path:
        plain = self._scratch() / path.stem
        with path.open("rb") as source, plain.open("wb") as target:
            try:
                zstandard.ZstdDecompressor().copy_stream(source, target)
            except zstandard.ZstdError as error:
                self.damage.append(f"its compression is damaged ({error})")
        return plain

    def blocks(self) -> Iterator[Block]:
        for block in self._sqlite_blocks() if self._path.suffix == ".db3" else self._mcap_blocks():
            try:
                yield block and (_plain(block[0]), partial(_plain_again, block[1]))
            except zstandard.ZstdError:
                self.damage.append("a compressed message is damaged, and those near it are lost")
                yield None

    def _mcap_blocks(self) -> Iterator[Block]:
        # Opened anew for each block, since a bag may have more splits than a process has files.
        def again(start: int, end: int) -> list[Message]:
            messages: list[Message] = []
            with self._path.open("rb") as file:
                mcap = contents.file.reopened(file)
                while start < end:
                    if not (record := mcap.record_at(start)):
                        raise VitacError(f"{self._path} changed while it was being read")
                    messages += contents.messages_in(record)
                    start = record.end
            return messages

        with open_contents(self._path) as contents:
            start = end = 0
            messages: list[Message] = []
            for record in contents.file.records():
                if messages and (
                    record.start != end or end - start >= BLOCK_BYTES or _packs(record)
                ):
                    yield messages, partial(again, start, end)
                    messages = []
                if isinstance(record, Record):
                    start, end = start if messages else record.start, record.end
                    messages += contents.messages_in(record)
                else:
                    contents.note(record)
                    if record.loses_messages:
                        yield None
            if messages:
                yield messages, partial(again, start, end)
            self.topics = [*contents.declared_topics(), *contents.topics.values()]
            self.damage += map(str, contents.damage)

    def _connect(self) -> "closing[sqlite3.Connection]":
        # Immutable, or sqlite would put files of its own beside the bag.
        options = "" if self._journals() else "?mode=ro&immutable=1"
        return closing(sqlite3.connect(self._path.resolve().as_uri() + options, uri=True))

    def _journals(self) -> list[Path]:
        beside = (self._path.with_name(f"{self._path.name}-{kind}") for kind in ("wal", "journal"))
        return [path for path in beside if path.is_file() and path.stat().st_size]

    def _sqlite_blocks(self) -> Iterator[Block]:
        if journals := self._journals():
            # A killed recorder's last messages are in there, and reading them changes the files.
            scratch = self._scratch()
            for path in (*journals, self._path):
                self._path = Path(shutil.copyfile(path, scratch / path.name))
        try:
            with self._connect() as database:
                topics = _sqlite_topics(database)
                self.topics = list(topics.values())
                yield from self._rows_in_blocks(database, topics)
        except (sqlite3.Error, KeyError, UnicodeError) as error:
            self.damage.append(f"damaged or no bag ({error}); the messages from there on are lost")
            yield None

    def _rows_in_blocks(
        self, database: sqlite3.Connection, topics: dict[int, BagTopic]
    ) -> Iterator[Block]:
        def rows(
            source: sqlite3.Connection, first: int, last: int
        ) -> Iterator[tuple[int, Message]]:
            query = "SELECT id, topic_id, timestamp, data FROM messages WHERE id BETWEEN ? AND ?"
            for row, topic, time_ns, data in source.execute(f"{query} ORDER BY id", (first, last)):
                if not (topic in topics and isinstance(data, bytes) and isinstance(time_ns, int)):
                    raise sqlite3.DataError(f"row {row} is no message")
                yield row, Message(topics[topic].name, topics[topic].type, data, time_ns)

        def again(first: int, last: int) -> list[Message]:
            with self._connect() as source:
                return [message for _, message in rows(source, first, last)]

        first = last = size = 0
        messages: list[Message] = []
        for last, message in rows(database, -(2**63), 2**63 - 1):
            first = first if messages else last
            messages.append(message)
            size += len(message.data) + 100
            if size >= BLOCK_BYTES:
                yield messages, partial(again, first, last)
                messages, size = [], 0
        if messages:
            yield messages, partial(again, first, last)


def _packs(record: Record | Damage) -> bool:
    return isinstance(record, Damage) or record.opcode == Opcode.CHUNK


def _sqlite_topics(database: sqlite3.Connection) -> dict[int, BagTopic]:
    """Before Iron a bag holds no definitions, and before Foxy no QoS."""
    cursor = database.cursor()
    cursor.row_factory = sqlite3.Row
    schemas = {}
    if cursor.execute("PRAGMA table_info(message_definitions)").fetchall():
        query = "SELECT * FROM message_definitions WHERE encoding = 'ros2msg'"
        schemas = {r["topic_type"]: r["encoded_message_definition"] for r in cursor.execute(query)}
    return {
        row["id"]: BagTopic(
            row["name"], row["type"], schemas.get(row["type"]), row.get("offered_qos_profiles", "")
        )
        for row in map(dict, cursor.execute("SELECT * FROM topics"))
    }


def _plain(messages: list[Message]) -> list[Message]:
    """CDR starts with a zero, so a compressed message is known without the bag's metadata."""
    return [
        m._replace(data=_decompressed(m.data)) if m.data.startswith(_ZSTD_MAGIC) else m
        for m in messages
    ]


def _plain_again(again: Callable[[], list[Message]]) -> list[Message]:
    return _plain(again())


def _decompressed(data: bytes) -> bytes:
    if zstandard.frame_content_size(data) > MAX_RECORD_BYTES:
        raise zstandard.ZstdError("too large")
    return zstandard.ZstdDecompressor().decompress(data, MAX_RECORD_BYTES)
