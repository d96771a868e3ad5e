"""Counts an episode's steps, gaps and losses as it is written, for its summary."""

from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from vitac_wm.episodes import codec
from vitac_wm.episodes.align import RecordingAligner, Selection
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.header import Summary, TopicSummary
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import SECOND_NS


@dataclass
class _Seen:
    received_ns: "array[int]" = field(default_factory=lambda: array("q"))
    stamps_ns: "array[int]" = field(default_factory=lambda: array("q"))
    # Arm and gripper may take turns on one topic, each at its own rate.
    stamps_by_channels: "dict[tuple[str, ...], array[int]]" = field(default_factory=dict)
    sequence: int = 0
    lost: int = 0

    def follow(self, sequence: int) -> None:
        if self.sequence:
            self.lost += max(0, sequence - self.sequence - 1)
        self.sequence = sequence


class Tally:
    def __init__(self, rig: Rig) -> None:
        self._recording = RecordingAligner(rig)
        self._measured = [c for c in self._recording.aligner.channels if not c.is_command]
        self._sharing = Counter(channel.topic for channel in self._measured)
        self._seen: dict[str, _Seen] = defaultdict(_Seen)
        self._steps = 0
        self._present: Counter[str] = Counter()

    def add(self, message: Message) -> None:
        if message.type in codec.TYPES["image"]:
            # The aligner holds a fifth of a second, and needs no pixels.
            message = message._replace(data=message.data[: codec.STAMP_END])
        self._count(self._recording.add(message))
        seen = self._seen[message.topic]
        seen.received_ns.append(message.received_ns)
        if message.topic in self._sharing:
            stamp_ns = codec.stamp_ns(message.data) or message.received_ns
            seen.stamps_ns.append(stamp_ns)
            if not message.sequence and self._sharing[message.topic] > 1:
                names = tuple(c.name for c in self._recording.aligner.channels_of(message))
                if names:
                    seen.stamps_by_channels.setdefault(names, array("q")).append(stamp_ns)
        seen.follow(message.sequence)

    def add_lost(self, message: Message) -> None:
        """A message that came but could not be kept. Its data is not needed."""
        seen = self._seen[message.topic]
        seen.follow(message.sequence)
        seen.lost += 1

    def _count(self, selections: list[Selection]) -> None:
        for selection in selections:
            self._steps += 1
            self._present.update(selection.samples.keys())

    def summary(self) -> Summary:
        self._count(self._recording.finish())
        gaps = {
            channel.name: self._steps - self._present[channel.name]
            for channel in self._measured
            if self._present[channel.name] < self._steps and channel.topic in self._seen
        }
        topics = {topic: self._describe(topic, seen) for topic, seen in self._seen.items()}
        return Summary(steps=self._steps, gaps=gaps, topics=topics)

    def _describe(self, topic: str, seen: _Seen) -> TopicSummary:
        described = TopicSummary(messages=len(seen.received_ns), lost=seen.lost)
        received_ns, stamps_ns = np.asarray(seen.received_ns), np.asarray(seen.stamps_ns)
        if stamps_ns.size:
            described.skew_s = float((received_ns - stamps_ns).mean() / SECOND_NS)
        described.measure_intervals(stamps_ns if stamps_ns.size else received_ns)
        if described.rate_hz and not seen.sequence and self._sharing[topic]:
            series = seen.stamps_by_channels.values() or [seen.stamps_ns]
            described.lost = max(seen.lost, sum(map(_estimate_lost, series)))
            described.lost_is_estimate = True
        return described


def _estimate_lost(stamps_ns: "array[int]") -> int:
    """Counted over the whole span: a late message followed by an early one is jitter, not loss."""
    intervals = np.diff(np.sort(stamps_ns))
    if not intervals.size or (usual := np.median(intervals)) <= 0:
        return 0
    on_time = intervals[np.abs(intervals - usual) < usual / 2]
    period = on_time.mean() if on_time.size else usual
    return max(0, round(intervals.sum() / period) - intervals.size)
