"""Chooses the messages that make each step. The same code runs live and offline."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from vitac_wm.episodes import codec
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.header import check_length
from vitac_wm.errors import unknown
from vitac_wm.rig import Channel, Rig, channels
from vitac_wm.rig.schema import SECOND_NS

# A stamp further ahead of its arrival is a wrong clock; keeping it would also grow the buffer.
MAX_STAMP_LEAD_NS = 2 * SECOND_NS
LOSS_TOPIC = "/vitac_lost"


class Sample(NamedTuple):
    time_ns: int  # capture time less the channel's latency
    message: Message


class Selection(NamedTuple):
    """For each channel that has one: a sample, or the two to interpolate between."""

    time_ns: int
    samples: dict[str, tuple[Sample, ...]]
    lost_commands: frozenset[str] = frozenset()  # channels whose command in force may be lost


def loss_marker(time_ns: int) -> Message:
    """Says that messages received from this time on may be missing."""
    return Message(LOSS_TOPIC, codec.TEXT, codec.serialise(codec.TEXT, "lost"), time_ns)


def capture_time_ns(channel: Channel, message: Message) -> int:
    """Its stamp, or its arrival where the stamp is zero or not to be trusted."""
    return (channel.trusts_stamp and codec.stamp_ns(message.data)) or message.received_ns


class Aligner:
    """A step closes the rig's delay after its time, and uses only what was received by then.

    An image is the nearest within the channel's tolerance, robot state is interpolated, and a
    command stays in force until the next one. A step's commands are thus those issued after the
    step before it closed.
    """

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.channels = channels(rig)
        self._on_topic: dict[str, list[Channel]] = defaultdict(list)
        for channel in self.channels:
            self._on_topic[channel.topic].append(channel)
        self._buffers: dict[str, list[Sample]] = {channel.name: [] for channel in self.channels}
        self._delay_ns = rig.step_delay_ns
        self._past_ns = -1  # no step is left whose time is this or earlier

    @property
    def topics(self) -> list[str]:
        return list(self._on_topic)

    def channels_of(self, message: Message) -> Iterator[Channel]:
        for channel in self._on_topic.get(message.topic, ()):
            if message.type not in codec.TYPES[channel.kind]:
                raise unknown(f"type on {channel.topic}:", message.type, codec.TYPES[channel.kind])
            # Arm and gripper often share a topic.
            if len(message.data) >= codec.STAMP_END and (
                not channel.joint_names or codec.has_joints(message.data, channel.joint_names)
            ):
                yield channel

    def add(self, message: Message) -> None:
        """Each topic's messages come by rising receive time."""
        received_ns = message.received_ns
        for channel in self.channels_of(message):
            buffer = self._buffers[channel.name]
            if channel.is_command:
                self._command(buffer, message)
                continue
            captured_ns = capture_time_ns(channel, message)
            time_ns = captured_ns - channel.latency_ns
            # Whatever the clocks do, only what a step to come can use is kept.
            first_open_ns = max(received_ns - self._delay_ns, self._past_ns)
            if (
                time_ns + channel.tolerance_ns >= first_open_ns
                and captured_ns <= received_ns + MAX_STAMP_LEAD_NS
                and not (buffer and buffer[-1].time_ns == time_ns)
            ):
                buffer.append(Sample(time_ns, message))

    def _command(self, buffer: list[Sample], message: Message) -> None:
        if buffer:
            # Of the commands that arrive before the same step closes, only the last counts.
            waiting_ns = max(buffer[-1].time_ns - self._delay_ns, self._past_ns + 1)
            if message.received_ns <= self.deadline_ns(self.rig.first_step_from(waiting_ns)):
                buffer.pop()
        buffer.append(Sample(message.received_ns, message))

    def lose_commands(self, marker: Message, silent: Collection[str] = ()) -> None:
        """Ends the commands in force, except on topics that are known to have none."""
        for channel in self.channels:
            if channel.is_command and channel.topic not in silent:
                self._command(self._buffers[channel.name], marker)

    def skip_to(self, step: int) -> None:
        """No earlier step will be closed."""
        self._past_ns = self.rig.step_time_ns(step - 1)

    def deadline_ns(self, step: int) -> int:
        return self.rig.step_time_ns(step) + self._delay_ns

    def close(self, step: int) -> Selection:
        """Steps close in rising order, each once all messages up to its deadline are added."""
        self._past_ns = time_ns = self.rig.step_time_ns(step)
        deadline_ns = time_ns + self._delay_ns
        samples, lost = {}, []
        for channel in self.channels:
            if not (buffer := self._buffers[channel.name]):
                continue
            arrived = [sample for sample in buffer if sample.message.received_ns <= deadline_ns]
            if channel.is_command:
                chosen = tuple(arrived[-1:])
                del buffer[: len(arrived[:-1])]
            else:
                chosen = _around(time_ns, arrived, channel)
                # The latest before this step beats all earlier ones at the steps to come.
                behind = chosen and chosen[0].time_ns <= time_ns
                oldest_ns = chosen[0].time_ns if behind else time_ns - channel.tolerance_ns
                buffer[:] = [sample for sample in buffer if sample.time_ns >= oldest_ns]
            if chosen and chosen[0].message.topic == LOSS_TOPIC:
                lost.append(channel.name)
            elif chosen:
                samples[channel.name] = chosen
        return Selection(time_ns, samples, frozenset(lost))


def _around(time_ns: int, samples: list[Sample], channel: Channel) -> tuple[Sample, ...]:
    before = after = None
    before_ns, after_ns = time_ns - channel.tolerance_ns - 1, time_ns + channel.tolerance_ns + 1
    for sample in samples:
        if before_ns < sample.time_ns <= time_ns:
            before, before_ns = sample, sample.time_ns
        elif time_ns < sample.time_ns < after_ns:
            after, after_ns = sample, sample.time_ns
    if before and after and channel.kind != "image" and before_ns != time_ns:
        return before, after
    if before and (not after or time_ns - before_ns <= after_ns - time_ns):
        return (before,)
    return (after,) if after else ()


class RecordingAligner:
    """Runs the aligner over a recording, with receive times standing in for the clock.

    Its steps are consecutive. At either end, those are left out that lack something which may
    simply lie outside the recording, since that is no gap.
    """

    def __init__(self, rig: Rig, silent: Collection[str] = ()) -> None:
        """`silent` are command topics that are known to have had no message, lost or not."""
        self.aligner = Aligner(rig)
        self._silent = silent
        self._measured = [channel for channel in self.aligner.channels if not channel.is_command]
        self._topics = {channel.topic for channel in self._measured}
        self._heard: set[str] = set()
        self._opening: list[Selection] | None = []  # held until it is plain which topics are live
        self._opening_ns = 2 * max((c.tolerance_ns for c in self._measured), default=0)
        self._first_ns = self._last_ns = self._step = self._deadline_ns = -1

    def add(self, message: Message) -> list[Selection]:
        """The steps that this message's arrival completes."""
        closed = []
        if message.topic in self._topics:
            if message.received_ns > self._deadline_ns:
                closed = self._close_before(message.received_ns)
            self._heard.add(message.topic)
            self._last_ns = max(self._last_ns, message.received_ns)
        elif message.topic == LOSS_TOPIC:
            self.aligner.lose_commands(message, self._silent)
        self.aligner.add(message)
        return closed

    def finish(self) -> list[Selection]:
        closed = []
        while self._first_ns >= 0 and self.aligner.rig.step_time_ns(self._step) <= self._last_ns:
            closed.append(self._close())
        last_whole_ns = self._last_ns - self.aligner.rig.step_delay_ns
        while closed and closed[-1].time_ns > last_whole_ns and self._lacks(closed[-1]):
            closed.pop()
        return closed if self._opening is None else self._trimmed(self._opening + closed)

    def _close_before(self, received_ns: int) -> list[Selection]:
        if self._first_ns < 0:
            self._first_ns = received_ns
            self._go_to(self.aligner.rig.first_step_from(received_ns))
        check_length(received_ns - self._first_ns)
        closed = []
        while self._deadline_ns < received_ns:
            closed.append(self._close())
        if self._opening is None:
            return closed
        self._opening += closed
        if not closed or closed[-1].time_ns < self._first_ns + self._opening_ns:
            return []
        return self._trimmed(self._opening)

    def _go_to(self, step: int) -> None:
        self._step, self._deadline_ns = step, self.aligner.deadline_ns(step)
        self.aligner.skip_to(step)

    def _close(self) -> Selection:
        selection = self.aligner.close(self._step)
        self._go_to(self._step + 1)
        return selection

    def _lacks(self, selection: Selection) -> list[Channel]:
        return [
            channel
            for channel in self._measured
            if channel.required
            and channel.topic in self._heard
            and channel.name not in selection.samples
        ]

    def _trimmed(self, opening: list[Selection]) -> list[Selection]:
        self._opening = None
        for index, selection in enumerate(opening):
            since_ns = selection.time_ns - self._first_ns
            if all(since_ns >= channel.tolerance_ns for channel in self._lacks(selection)):
                return opening[index:]
        return []
