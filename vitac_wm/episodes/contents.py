"""What an MCAP file holds: its topics, messages, metadata and attachments, past any damage."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import yaml
from mcap.opcode import Opcode

from vitac_wm.episodes import codec
from vitac_wm.episodes.align import loss_marker
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.records import (
    FRAME,
    MALFORMED,
    MESSAGE_HEAD,
    Damage,
    Fields,
    McapFile,
    Record,
    inner_records,
)
from vitac_wm.episodes.writer import TopicInfo

_DECLARATION = re.compile(rb"\x03.{3}\0{5}..[^\0]\0{3}\w+/|\x04..\0{6}.{4}[^\0]\0{3}/", re.DOTALL)
_TOPIC_NAME = re.compile(r"(/\w+)+")
_MAX_SEARCHED_BYTES = 1 << 28


class BagTopic(NamedTuple):
    name: str
    type: str
    schema: str | None  # in the `ros2msg` form
    qos: str  # rosbag2's YAML list, with one profile for each publisher

    @property
    def info(self) -> TopicInfo:
        return TopicInfo(self.schema, *_reliable_and_latched(self.qos))


@lru_cache(maxsize=64)
def _reliable_and_latched(qos: str) -> tuple[bool, bool]:
    """Parsing takes a millisecond, and a lab's bags have only a few different lists."""
    try:
        profiles = [dict(profile) for profile in yaml.safe_load(qos) or ()]
    except (yaml.YAMLError, TypeError, ValueError):
        profiles = []
    best_effort = any(p.get("reliability") in (2, "best_effort") for p in profiles)
    return not best_effort, any(p.get("durability") in (1, "transient_local") for p in profiles)


class Attachment(NamedTuple):
    name: str
    media_type: str
    data: bytes


def metadata_of(record: Record) -> tuple[str, dict[str, str]]:
    fields = Fields(record.content)
    return fields.text(), fields.mapping()


def attachment_of(record: Record) -> Attachment:
    fields = Fields(record.content, 16)
    return Attachment(
        str(fields.block(), "utf-8", "replace"), fields.text(), bytes(fields.block(8))
    )


class _Declarations:
    def __init__(self) -> None:
        self.schemas: dict[int, tuple[str, str | None]] = {}
        self.channels: dict[int, tuple[int, str, str]] = {}

    def add(self, opcode: int, content: memoryview) -> None:
        fields = Fields(content)
        if opcode == Opcode.SCHEMA:
            schema, name, form = fields.number(2), fields.text(), fields.text()
            text = str(fields.block(), "utf-8", "replace")
            self.schemas[schema] = name, text if form == "ros2msg" else None
        elif opcode == Opcode.CHANNEL:
            channel, schema, topic = fields.number(2), fields.number(2), fields.text()
            fields.block()
            self.channels[channel] = schema, topic, fields.mapping().get("offered_qos_profiles", "")


class Contents:
    def __init__(self, file: McapFile) -> None:
        self.file = file
        self.topics: dict[int, BagTopic] = {}  # by channel, as their messages are met
        self.damage: list[Damage] = []
        self.nameless: Counter[int] = Counter()  # messages whose channel was declared in damage
        self._doubtful = _Declarations()

    @cached_property
    def _declared(self) -> _Declarations:
        """Read when needed: listing a data set needs none, and would take twice as long."""
        declared = _Declarations()
        for opcode, content in self.file.summary or ():
            with suppress(*MALFORMED):
                declared.add(opcode, content)
        return declared

    def indexed(self, opcode: int) -> Iterator[Record]:
        """The metadata or attachment records: through the file's index, or else by walking it."""
        if self.file.summary is None:
            records = self.file.records()
            yield from (r for r in records if isinstance(r, Record) and r.opcode == opcode)
            return
        index = Opcode.METADATA_INDEX if opcode == Opcode.METADATA else Opcode.ATTACHMENT_INDEX
        for entry in (content for kind, content in self.file.summary if kind == index):
            start, length = (int.from_bytes(entry[at : at + 8], "little") for at in (0, 8))
            if (record := self.file.record_at(start)) and record.opcode == opcode:
                yield record
            else:
                self.damage.append(Damage(start, start + length, loses_messages=False))

    def messages(
        self, topics: Collection[str] | None = None, stamps_only: Collection[str] = ()
    ) -> Iterator[Message]:
        """In file order, with a loss marker wherever some are missing.

        Of a topic in `stamps_only`, just the start of each message is copied.
        """
        last_ns, lost = None, False
        for record in self.file.records():
            if isinstance(record, Damage):
                self.note(record)
                if record.loses_messages:
                    lost = True
                    if last_ns is not None:
                        yield loss_marker(last_ns)
                continue
            for message in self.messages_in(record, topics, stamps_only):
                if lost and last_ns is None:
                    yield loss_marker(message.received_ns)
                last_ns = message.received_ns
                yield message

    def note(self, damage: Damage) -> None:
        self.damage.append(damage)
        if damage.loses_messages and self.file.summary is None:
            self._pick_declarations_from(damage)

    def messages_in(
        self,
        record: Record,
        topics: Collection[str] | None = None,
        stamps_only: Collection[str] = (),
    ) -> Iterator[Message]:
        chunked = record.opcode == Opcode.CHUNK
        inside = inner_records(record.content) if chunked else [(record.opcode, record.content)]
        message_opcode, head_size = int(Opcode.MESSAGE), MESSAGE_HEAD.size
        try:
            for opcode, content in inside:
                if opcode != message_opcode:
                    self._declared.add(opcode, content)
                    continue
                channel, sequence, received_ns, sent_ns = MESSAGE_HEAD.unpack_from(content)
                topic = self.topics.get(channel) or self._meet(channel, content[head_size:])
                if topic is None:
                    self.nameless[channel] += 1
                elif topics is None or topic.name in topics:
                    end = head_size + codec.STAMP_END if topic.name in stamps_only else None
                    data = bytes(content[head_size:end])
                    yield Message(topic.name, topic.type, data, received_ns, sent_ns, sequence)
        except MALFORMED:
            self.damage.append(Damage(record.start, record.end, loses_messages=True))

    def declared_topics(self) -> list[BagTopic]:
        """With those that have no messages."""
        found = (self._declaration(channel, self._declared) for channel in self._declared.channels)
        return [topic for topic in found if topic]

    def _declaration(self, channel: int, source: _Declarations) -> BagTopic | None:
        if channel not in source.channels:
            return None
        schema, name, qos = source.channels[channel]
        known = self._declared.schemas.get(schema) or self._doubtful.schemas.get(schema)
        return BagTopic(name, *(known or ("", None)), qos) if known or not schema else None

    def _meet(self, channel: int, data: memoryview) -> BagTopic | None:
        if channel in self.nameless:
            return None
        declared = self._declared
        topic = self._declaration(channel, declared)
        if not topic or declared.channels[channel][0] in self._doubtful.schemas:
            topic = self._vouched(topic or self._declaration(channel, self._doubtful), bytes(data))
        if topic:
            self.topics[channel] = topic
        return topic

    def _pick_declarations_from(self, damage: Damage) -> None:
        """An unfinished file names each topic only once, in the chunk of its first message."""
        end = min(damage.end, damage.start + _MAX_SEARCHED_BYTES)
        region = memoryview(self.file.read(damage.start, end))
        claims: Counter[int] = Counter()
        for match in _DECLARATION.finditer(region):
            with suppress(*MALFORMED):
                opcode, length = FRAME.unpack_from(region, match.start())
                content = Fields(region, match.start() + FRAME.size).take(length)
                self._doubtful.add(opcode, content)
                claims[Fields(content).number(2)] += opcode == Opcode.CHANNEL
        channels = self._doubtful.channels
        names = Counter(name for _, name, _ in channels.values())
        for channel, (_, name, _) in list(channels.items()):
            if claims[channel] > 1 or names[name] > 1:
                del channels[channel]

    def _vouched(self, topic: BagTopic | None, data: bytes) -> BagTopic | None:
        """No checksum backs this declaration, so its first message must bear it out."""
        if not topic or not _TOPIC_NAME.fullmatch(topic.name):
            return None
        if topic.type not in codec.typestore().types:
            return topic if topic.schema and _names_no_standard_type(topic.type) else None
        with suppress(codec.BadMessage):
            codec.deserialise(Message(topic.name, topic.type, data, 0))
            return topic._replace(schema=None)
        return None


def _names_no_standard_type(name: str) -> bool:
    """One wrong letter would pass a standard type off as someone's own."""
    return all(
        len(name) != len(known) or sum(map(str.__ne__, name, known)) > 1
        for known in codec.typestore().types
    )


@contextmanager
def open_contents(path: Path) -> Iterator[Contents]:
    with path.open("rb") as file:
        yield Contents(McapFile(file))
