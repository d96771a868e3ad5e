"""Opens an episode. Only its header and summary are read until messages are asked for."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Literal

from mcap.opcode import Opcode

from vitac_wm.episodes.align import LOSS_TOPIC, RecordingAligner, Selection, loss_marker
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.contents import Contents, attachment_of, metadata_of, open_contents
from vitac_wm.episodes.header import (
    HEADER_RECORD,
    SUMMARY_RECORD,
    Header,
    Outcome,
    Summary,
    UnsoundRecord,
)
from vitac_wm.episodes.labels import read_labels
from vitac_wm.episodes.records import MAGIC, Damage
from vitac_wm.episodes.steps import Step, StepCodec
from vitac_wm.episodes.tally import Tally
from vitac_wm.errors import VitacError, unknown
from vitac_wm.geometry.actions import Action
from vitac_wm.progress import say
from vitac_wm.rig import channels
from vitac_wm.rig.results import calibrated

ActionSource = Literal["applied", "requested", "measured"]


class UnreadableEpisode(VitacError):
    """A file without a sound header."""


class NotAnEpisode(UnreadableEpisode):
    """An MCAP file that ViTac did not write."""


def read_description(contents: Contents, path: Path) -> tuple[Header, Summary | None]:
    """The header is the first sound copy. The summary is None where it is missing or damaged."""
    header = summary = sound = None
    for record in contents.indexed(Opcode.METADATA):
        name, values = metadata_of(record)
        try:
            if name == HEADER_RECORD and values != sound:
                copy = Header.from_record(values, path)
                header, sound = header or copy, values
            elif name == SUMMARY_RECORD:
                summary = Summary.from_record(values, path)
        except UnsoundRecord:
            contents.damage.append(Damage(record.start, record.end, loses_messages=False))
    if header:
        return header, summary
    start = contents.file.read(0, 4096)
    if summary or HEADER_RECORD.encode() in start or b'"rig":{"version"' in start:
        raise UnreadableEpisode(
            f"{path} is damaged in its header, which says what its messages mean"
        )
    if start.startswith(MAGIC):
        raise NotAnEpisode(f"{path} is a bag but no episode; run `vitac import` on it")
    raise UnreadableEpisode(f"{path} is damaged or no MCAP file")


def is_episode(path: Path) -> bool:
    """Whether ViTac wrote the file, sound or not."""
    with path.open("rb") as file:
        return path.suffix == ".mcap" and HEADER_RECORD.encode() in file.read(256)


class Episode:
    """Damage costs only its own span: reading says so, and yields the steps there as gaps."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise VitacError(f"no episode file at {self.path}")
        with open_contents(self.path) as contents:
            self.header, summary = read_description(contents, self.path)
            self.damage = list(map(str, contents.damage))  # what reading has come upon so far
            self.rig = self.header.rig
            self.is_recounted = summary is None
            self.summary = summary or self._recount(contents)
        self.recorded_rig = self.rig
        if (labels := read_labels(self.path)).calibration:
            # In the header too, since caches key on it and exports copy it.
            self.rig = self.header.rig = calibrated(self.rig, labels.calibration)
            self.summary.steps = labels.steps or self.summary.steps

    def _recount(self, contents: Contents) -> Summary:
        tally = Tally(self.rig)
        for message in contents.messages():
            tally.add(message)
        summary = tally.summary()
        summary.topics.pop(LOSS_TOPIC, None)
        summary.complete = False
        summary.problems.append("its summary is missing or damaged, and with it the outcome")
        return summary

    def _report(self, contents: Contents) -> None:
        for damage in map(str, contents.damage):
            if damage not in self.damage:
                self.damage.append(damage)
                say(f"{self.path}: {damage}")
        contents.damage.clear()

    @property
    def outcome(self) -> Outcome | None:
        """None is unlabelled, which is not failed."""
        labels = read_labels(self.path)
        return labels.outcome if "outcome" in labels.model_fields_set else self.summary.outcome

    @cached_property
    def channel_names(self) -> set[str]:
        """The rig's channels that have messages here."""
        return {c.name for c in channels(self.rig) if c.topic in self.summary.topics}

    @property
    def roles(self) -> list[str]:
        return [role for role in self.rig.streams if role in self.channel_names]

    @property
    def action_source(self) -> ActionSource:
        """Measured motion stands in only where no commands were recorded."""
        if self.channel_names & {"applied_pose", "applied_joints"}:
            return "applied"
        if self.channel_names & {"requested_pose", "requested_joints"}:
            return "requested"
        return "measured"

    def action(self, step: Step) -> Action | None:
        """The action that led to `step`, from this episode's best source; None in a gap."""
        if self.action_source != "measured":
            return step.applied if self.action_source == "applied" else step.requested
        return step.observation.state.hold() if step.observation.state else None

    def attachments(self) -> dict[str, bytes]:
        with open_contents(self.path) as contents:
            found = map(attachment_of, contents.indexed(Opcode.ATTACHMENT))
            attachments = {attachment.name: attachment.data for attachment in found}
            self._report(contents)
        return attachments

    def messages(self, topics: Iterable[str] | None = None) -> Iterator[Message]:
        """In the order in which they were written."""
        wanted = None if topics is None else set(topics)
        return (message for message in self._messages(wanted) if message.topic != LOSS_TOPIC)

    def _messages(
        self, topics: set[str] | None, stamps_only: Iterable[str] = ()
    ) -> Generator[Message, None, None]:
        with open_contents(self.path) as contents:
            for message in contents.messages(topics, set(stamps_only)):
                if contents.damage:
                    self._report(contents)
                yield message
            self._report(contents)

    def selections(self, roles: Iterable[str] | None = None) -> Iterator[Selection]:
        """With `roles`, of the other streams only the timing is read."""
        streams = self.rig.streams
        wanted = set(streams if roles is None else roles)
        if strangers := wanted - streams.keys():
            raise unknown("stream", min(strangers), streams)
        unwanted = streams.keys() - wanted
        topics = {role: self.rig.resolve(stream.topic) for role, stream in streams.items()}
        stamps_only = {topics[role] for role in unwanted} - {topics[role] for role in wanted}
        for selection in self._with_lost_ends(stamps_only):
            for role in unwanted:
                selection.samples.pop(role, None)
            yield selection

    def _with_lost_ends(self, stamps_only: set[str]) -> Iterator[Selection]:
        """Damage at either end leaves gaps too, so that every step keeps its index."""
        with closing(self._messages(None, stamps_only)) as messages:
            first = next(messages, None)
        lost_first = 0
        if first and first.topic == LOSS_TOPIC:
            lost_first = self.summary.steps - sum(1 for _ in self._aligned(stamps_only))
        count = step = 0
        for selection in self._aligned(stamps_only):
            step = self.rig.first_step_from(selection.time_ns)
            if not count and lost_first > 0:
                yield from self._gap(range(step - lost_first, step))
                count = lost_first
            count += 1
            yield selection
        if self.damage:
            yield from self._gap(range(step + 1, step + 1 + self.summary.steps - count))

    def _gap(self, steps: range) -> Iterator[Selection]:
        return (Selection(self.rig.step_time_ns(step), {}) for step in steps)

    def _aligned(self, stamps_only: set[str]) -> Iterator[Selection]:
        topics = {channel.topic for channel in channels(self.rig)}
        silent = topics - self.summary.topics.keys() if self.summary.complete else ()
        recording, message = RecordingAligner(self.rig, silent), None
        for message in self._messages(topics | {LOSS_TOPIC}, stamps_only):
            if closed := recording.add(message):
                yield from closed
        if message and not self.summary.complete:
            yield from recording.add(loss_marker(message.received_ns))
        yield from recording.finish()

    def steps(self, roles: Iterable[str] | None = None) -> Iterator[Step]:
        """One step for each period, decoded as it is reached, so memory stays flat.

        With `roles`, only those streams' images are decoded; `roles=()` gives state and actions.
        """
        step_codec = StepCodec(self.rig)
        for index, selection in enumerate(self.selections(roles)):
            yield step_codec.decode(selection, index, self.header.instruction)
