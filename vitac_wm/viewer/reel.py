"""Any step's pictures from an episode of any length, in a time and memory that do not grow with it.

The aligner chooses from the stamps near the step, as it does from all of them when the episode is
read through, and only the chunks that hold its choice are read.
"""

import mmap
import struct
import threading
import weakref
from collections.abc import Collection, Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from mcap.opcode import Opcode

from vitac_wm.episodes import Episode, codec
from vitac_wm.episodes.align import MAX_STAMP_LEAD_NS, Aligner, Sample, Selection
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.contents import Contents
from vitac_wm.episodes.records import FRAME, MALFORMED, Damage, Fields, McapFile, Record
from vitac_wm.episodes.steps import StepCodec
from vitac_wm.geometry.images import Size, size_of
from vitac_wm.rig import channels

CHUNKS_REMEMBERED = 512
STEPS_SEARCHED = 16
UNKNOWN_SIZE = 64, 48
_BEFORE_COMPRESSION = 28  # a chunk's times, size and checksum


class Head(NamedTuple):
    """The start of a message, with its stamp, and where in the file its chunk starts."""

    message: Message
    chunk: int


class Reel:
    """`extra_topics` are image topics beside the rig's streams, which `stamped` can find."""

    def __init__(self, episode: Episode, extra_topics: Collection[str] = ()) -> None:
        self.episode, rig = episode, episode.rig
        file = episode.path.open("rb")
        weakref.finalize(self, file.close)
        self._contents, self._lock = Contents(McapFile(file)), threading.Lock()
        self._chunks = np.array(list(_chunk_spans(self._contents)), np.uint64).reshape(-1, 3)
        streams = [channel for channel in channels(rig) if channel.kind == "image"]
        self._extra_topics = set(extra_topics)
        topics = {channel.topic for channel in streams} | self._extra_topics
        earliest_ns = min((c.latency_ns - c.tolerance_ns for c in streams), default=0)
        self._look_back_ns = MAX_STAMP_LEAD_NS - earliest_ns
        first = next(episode.selections(()), None)
        self._first_step = rig.first_step_from(first.time_ns) if first else 0
        self._step_codec, contents = StepCodec(rig), self._contents
        self._heads = lru_cache(CHUNKS_REMEMBERED)(lambda at: _heads(contents, at, topics))
        self._record = lru_cache(1)(contents.file.record_at)

    def time_ns(self, step: int) -> int:
        return self.episode.rig.step_time_ns(self._first_step + step)

    def images(self, step: int) -> dict[str, np.ndarray]:
        """By role. A stream with a gap there is left out."""
        aligner, number = Aligner(self.episode.rig), self._first_step + step
        aligner.skip_to(number)
        since_ns = max(0, self.time_ns(step) - self._look_back_ns)
        firsts, lasts, starts = self._chunks.T
        near = starts[(lasts >= since_ns) & (firsts <= aligner.deadline_ns(number))]
        with self._lock:
            heads = {id(head.message): head for at in near.tolist() for head in self._heads(at)}
            for head in heads.values():
                aligner.add(head.message)
            chosen = aligner.close(number).samples
            samples: dict[str, tuple[Sample, ...]] = {
                role: (sample._replace(message=whole),)
                for role, (sample,) in chosen.items()
                if (whole := self._whole(heads[id(sample.message)]))
            }
        return self._step_codec.decode(Selection(self.time_ns(step), samples)).observation.images

    @cached_property
    def _stamps(self) -> dict[tuple[str, int], Head]:
        found: dict[tuple[str, int], Head] = {}
        for start in self._chunks[:, 2].tolist():
            with self._lock:
                heads = [h for h in self._heads(start) if h.message.topic in self._extra_topics]
            found |= {(h.message.topic, codec.stamp_ns(h.message.data)): h for h in heads}
        return found

    def stamped(self, topic: str, step: int) -> np.ndarray | None:
        """The image on one of the extra topics that bears this step's time, whenever it came."""
        head = self._stamps.get((topic, self.time_ns(step)))
        with self._lock:
            message = head and self._whole(head)
        return codec.decode_image(message) if message else None

    def _whole(self, head: Head) -> Message | None:
        """None if its chunk fails the checksum."""
        wanted, record = head.message, self._record(head.chunk)
        for message in self._contents.messages_in(record, {wanted.topic}) if record else ():
            if message.received_ns == wanted.received_ns and message.data.startswith(wanted.data):
                return message
        return None

    @cached_property
    def sizes(self) -> dict[str, Size]:
        """As the pictures are, since a rig need not say."""
        roles, steps = self.episode.roles, self.episode.summary.steps
        found: dict[str, Size] = {}
        for step in range(0, steps, max(1, steps // STEPS_SEARCHED)):
            found |= {role: size_of(image) for role, image in self.images(step).items()}
            if len(found) == len(roles):
                break
        streams = self.episode.rig.streams
        return {
            role: found.get(role) or streams[role].stored_size or UNKNOWN_SIZE for role in roles
        }


def _chunk_spans(contents: Contents) -> Iterator[tuple[int, ...]]:
    """Each chunk's first and last receive time, and its place in the file."""
    if (summary := contents.file.summary) is not None:
        indexes = (content for opcode, content in summary if opcode == Opcode.CHUNK_INDEX)
        yield from (struct.unpack_from("<QQQ", index) for index in indexes)
        return
    for record in contents.file.records():
        if isinstance(record, Damage):
            contents.note(record)
        elif times := [m.received_ns for m in contents.messages_in(record)]:
            yield min(times), max(times), record.start


def _heads(contents: Contents, start: int, topics: set[str]) -> list[Head]:
    """Through a map of the file, so that the pixels between the stamps are never touched."""
    mapped = memoryview(mmap.mmap(contents.file.fileno(), 0, access=mmap.ACCESS_READ))
    fields = Fields(mapped, start + FRAME.size + _BEFORE_COMPRESSION)
    try:
        is_plain = not fields.text()
        plain = Record(Opcode.CHUNK, start, start, fields.block(8))
    except MALFORMED:
        return []
    record = plain if is_plain else contents.file.record_at(start)
    messages = contents.messages_in(record, topics, stamps_only=topics) if record else ()
    return [Head(m, start) for m in messages if len(m.data) >= codec.STAMP_END]
