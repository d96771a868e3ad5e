"""A bag as a whole: one pass learns what it holds, and then any time range can be read in order."""

import heapq
import zlib
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np

from vitac_wm.episodes import codec
from vitac_wm.episodes.align import loss_marker
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.contents import BagTopic
from vitac_wm.episodes.formats.bags.finding import BagFiles
from vitac_wm.episodes.formats.bags.storage import Storage
from vitac_wm.episodes.header import TopicSummary
from vitac_wm.progress import track
from vitac_wm.rig.schema import SECOND_NS

FROZEN_AFTER_S = 1.0
LEAST_GAP_S = 0.05  # anything shorter may be the recorder's own jitter
SENSOR_TYPES = {name for names in codec.TYPES.values() for name in names}
END_OF_TIME_NS = 2**63


class _Span(NamedTuple):
    start_ns: int
    end_ns: int
    topics: frozenset[str]
    read: Callable[[], list[Message]]


@dataclass
class Traffic:
    """What came on one topic."""

    received_ns: "array[int]" = field(default_factory=lambda: array("q"))
    stamped: int = 0
    total_skew_ns: int = 0
    frozen: list[tuple[int, int]] = field(default_factory=list)  # spans of one repeated image
    _content: int = -1
    _since_ns: int = 0

    def add(self, message: Message, content: int) -> None:
        self.received_ns.append(message.received_ns)
        if message.type not in SENSOR_TYPES or len(message.data) < codec.STAMP_END:
            return
        if stamp_ns := codec.stamp_ns(message.data):
            self.stamped += 1
            self.total_skew_ns += message.received_ns - stamp_ns
        if content != self._content or message.type not in codec.TYPES["image"]:
            self._content, self._since_ns = content, message.received_ns
        elif message.received_ns - self._since_ns >= FROZEN_AFTER_S * SECOND_NS:
            if self.frozen and self.frozen[-1][0] == self._since_ns:
                self.frozen.pop()
            self.frozen.append((self._since_ns, message.received_ns))

    def gaps(self) -> int:
        """How often a sensor that usually keeps its period went silent for long."""
        intervals_ns = np.diff(np.sort(self.received_ns))
        if not self.stamped or not intervals_ns.size:
            return 0
        return int((intervals_ns > max(3 * np.median(intervals_ns), LEAST_GAP_S * SECOND_NS)).sum())

    def summary(self) -> TopicSummary:
        summary = TopicSummary(messages=len(self.received_ns))
        summary.measure_intervals(self.received_ns)
        if self.stamped:
            summary.skew_s = self.total_skew_ns / self.stamped / SECOND_NS
        return summary


class Bag:
    def __init__(self, files: BagFiles, stack: ExitStack) -> None:
        self.path = files.path
        self.topics: dict[str, BagTopic] = {}
        self.traffic: dict[str, Traffic] = defaultdict(Traffic)
        self.damage = [f"its file {name} is missing" for name in files.missing]
        self.lost: list[tuple[int, int]] = []  # spans of receive time
        self.longest_pause_s = 0.0  # between one of its files and the next
        self.digest = 0  # of its messages, whatever their order, storage or compression
        self.start_ns, self.end_ns = END_OF_TIME_NS, 0
        self._spans: list[_Span] = []
        self._lost_from_ns: int | None = None
        for path in track(files.files, f"reading {files.path.name}", len(files.files)):
            self._survey(Storage(path, stack), after_missing=bool(files.missing))
        if self._lost_from_ns is not None:
            self.lost.append((self._lost_from_ns, END_OF_TIME_NS))
        self._spans.sort(key=lambda span: span.start_ns)
        self.traffic = dict(self.traffic)

    def _survey(self, storage: Storage, after_missing: bool) -> None:
        opening = bool(self._spans)
        for block in storage.blocks():
            if block is None:
                self._lose()
                continue
            messages, again = block
            times_ns = [message.received_ns for message in messages]
            start_ns, end_ns = min(times_ns), max(times_ns)
            if opening:
                pause_s, opening = (start_ns - self.end_ns) / SECOND_NS, False
                self.longest_pause_s = max(self.longest_pause_s, pause_s)
                if after_missing:
                    self._lose()
            if self._lost_from_ns is not None:
                self.lost.append((self._lost_from_ns, start_ns))
                self._lost_from_ns = None
            self.start_ns, self.end_ns = min(self.start_ns, start_ns), max(self.end_ns, end_ns)
            self._spans.append(_Span(start_ns, end_ns, frozenset(m.topic for m in messages), again))
            for message in messages:
                content = zlib.crc32(memoryview(message.data)[codec.STAMP_END :])
                self.traffic[message.topic].add(message, content)
                rest = message.topic.encode() + message.data[: codec.STAMP_END]
                self.digest += zlib.crc32(rest, content) * (message.received_ns + 1)
        self.topics |= {topic.name: topic for topic in storage.topics}
        self.damage += [f"{storage.name}: {damage}" for damage in storage.damage]

    def _lose(self) -> None:
        if self._lost_from_ns is None:
            self._lost_from_ns = self.end_ns

    def frozen(
        self, topics: set[str], start_ns: int = 0, end_ns: int = END_OF_TIME_NS
    ) -> list[str]:
        """A line for each of these topics that repeats one image within the range."""
        problems = []
        for topic in sorted(topics & self.traffic.keys()):
            spans = self.traffic[topic].frozen
            longest_ns = max((min(b, end_ns) - max(a, start_ns) for a, b in spans), default=0)
            if longest_ns > 0:
                problems.append(f"{topic} is frozen for {longest_ns / SECOND_NS:.1f} s")
        return problems

    def messages(self, topics: set[str], start_ns: int, end_ns: int) -> Iterator[Message]:
        """Those from `start_ns` to before `end_ns`, by receive time, with loss markers."""
        order = count()
        markers = [
            loss_marker(max(a, start_ns)) for a, b in self.lost if a < end_ns and b > start_ns
        ]
        waiting = sorted(
            (marker.received_ns, END_OF_TIME_NS + next(order), marker) for marker in markers
        )
        for span in self._spans:
            if span.end_ns < start_ns or span.start_ns >= end_ns or topics.isdisjoint(span.topics):
                continue
            while waiting and waiting[0][0] < span.start_ns:
                yield heapq.heappop(waiting)[2]
            for message in span.read():
                if message.topic in topics and start_ns <= message.received_ns < end_ns:
                    heapq.heappush(waiting, (message.received_ns, next(order), message))
        while waiting:
            yield heapq.heappop(waiting)[2]


@contextmanager
def open_bag(files: BagFiles) -> Iterator[Bag]:
    with ExitStack() as stack:
        yield Bag(files, stack)
