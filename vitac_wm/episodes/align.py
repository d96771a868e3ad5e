"""Chooses the messages that make each step. The same code runs live and offline."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from vitac_wm.episodes import codec
from vitac_wm.episodes.codec import Message
from vitac_wm.errors import unknown
from vitac_wm.rig import Channel, Rig, channels
from vitac_wm.rig.schema import SECOND_NS

# A stamp further ahead of its arrival is a wrong clock; keeping it would also grow the buffer.
MAX_STAMP_LEAD_NS = 2 * SECOND_NS


class Sample(NamedTuple):
    time_ns: int  # capture time less the channel's latency
    message: Message


class Selection(NamedTuple):
    """For each channel that has one: a sample, or the two to interpolate between."""

    time_ns: int
    samples: dict[str, tuple[Sample, ...]]


class Aligner:
    """A step closes the rig's delay after its time, and uses only what was received by then.

    An image is the nearest within the channel's tolerance, robot state is interpolated, and a
    command stays in force until the next one. A step's commands are thus those issued after the
    step before it closed.
    """

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.channels = channels(rig)
        self._on_topic: dict[str, list[tuple[Channel, list[bytes]]]] = defaultdict(list)
        for channel in self.channels:
            names = [name.encode() + b"\0" for name in channel.joint_names]
            self._on_topic[channel.topic].append((channel, names))
        self._buffers: dict[str, list[Sample]] = {channel.name: [] for channel in self.channels}

    @property
    def topics(self) -> list[str]:
        return list(self._on_topic)

    def channels_of(self, message: Message) -> Iterator[Channel]:
        for channel, names in self._on_topic.get(message.topic, ()):
            if message.type not in codec.TYPES[channel.kind]:
                raise unknown(f"type on {channel.topic}:", message.type, codec.TYPES[channel.kind])
            # Arm and gripper often share a topic. Searching the bytes saves decoding at 1 kHz.
            if all(name in message.data for name in names):
                yield channel

    def add(self, message: Message) -> None:
        for channel in self.channels_of(message):
            stamped = channel.trusts_stamp and not channel.is_command
            captured_ns = (stamped and codec.stamp_ns(message.data)) or message.received_ns
            if captured_ns <= message.received_ns + MAX_STAMP_LEAD_NS:
                sample = Sample(captured_ns - channel.latency_ns, message)
                self._buffers[channel.name].append(sample)

    def deadline_ns(self, step: int) -> int:
        return self.rig.step_time_ns(step) + self.rig.step_delay_ns

    def close(self, step: int) -> Selection:
        """Steps close in rising order, each once all messages up to its deadline are added."""
        time_ns, deadline_ns = self.rig.step_time_ns(step), self.deadline_ns(step)
        samples = {}
        for channel in self.channels:
            buffer = self._buffers[channel.name]
            arrived = [sample for sample in buffer if sample.message.received_ns <= deadline_ns]
            if channel.is_command:
                chosen = tuple(arrived[-1:])
                oldest_ns = chosen[0].time_ns if chosen else 0
            else:
                chosen = _around(time_ns, arrived, channel)
                oldest_ns = time_ns - channel.tolerance_ns
            buffer[:] = [sample for sample in buffer if sample.time_ns >= oldest_ns]
            if chosen:
                samples[channel.name] = chosen
        return Selection(time_ns, samples)


def _around(time_ns: int, samples: list[Sample], channel: Channel) -> tuple[Sample, ...]:
    before = after = None
    for sample in samples:
        if 0 <= time_ns - sample.time_ns <= channel.tolerance_ns:
            if before is None or sample.time_ns > before.time_ns:
                before = sample
        elif 0 < sample.time_ns - time_ns <= channel.tolerance_ns and (
            after is None or sample.time_ns < after.time_ns
        ):
            after = sample
    sides = tuple(sample for sample in (before, after) if sample)
    if sides and (channel.kind == "image" or sides[0].time_ns == time_ns):
        return (min(sides, key=lambda sample: abs(sample.time_ns - time_ns)),)
    return sides


class RecordingAligner:
    """Runs the aligner over a recording, with receive times standing in for the clock."""

    def __init__(self, rig: Rig) -> None:
        self.aligner = Aligner(rig)
        self._measured = [channel for channel in self.aligner.channels if not channel.is_command]
        self._topics = {channel.topic for channel in self._measured}
        self._first_ns = self._last_ns = self._step = self._deadline_ns = -1

    def add(self, message: Message) -> list[Selection]:
        """The steps that this message's arrival closes."""
        closed = []
        if message.topic in self._topics:
            if self._first_ns < 0:
                self._first_ns = message.received_ns
                self._go_to(self.aligner.rig.first_step_from(message.received_ns))
            while self._deadline_ns < message.received_ns:
                closed += self._close(at_edge=False)
            self._last_ns = max(self._last_ns, message.received_ns)
        self.aligner.add(message)
        return closed

    def finish(self) -> list[Selection]:
        closed = []
        while self._first_ns >= 0 and self.aligner.rig.step_time_ns(self._step) <= self._last_ns:
            closed += self._close(at_edge=True)
        return closed

    def _go_to(self, step: int) -> None:
        self._step, self._deadline_ns = step, self.aligner.deadline_ns(step)

    def _close(self, at_edge: bool) -> list[Selection]:
        selection = self.aligner.close(self._step)
        self._go_to(self._step + 1)
        # At either end, what a step lacks may simply lie outside the recording: that is no gap.
        cut_off = any(
            channel.name not in selection.samples
            and channel.required
            and (at_edge or selection.time_ns - channel.tolerance_ns < self._first_ns)
            for channel in self._measured
        )
        return [] if cut_off else [selection]
