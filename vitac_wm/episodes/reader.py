"""Opens an episode. Only its header and summary are read until messages are asked for."""

import json
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Literal

from mcap.exceptions import McapError
from mcap.reader import SeekingReader

from vitac_wm.episodes.align import RecordingAligner, Selection
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.header import (
    EPISODE_VERSION,
    HEADER_RECORD,
    SUMMARY_RECORD,
    Header,
    Outcome,
    Summary,
)
from vitac_wm.episodes.labels import read_labels
from vitac_wm.episodes.steps import Step, StepCodec
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import Action
from vitac_wm.rig import channels

ActionSource = Literal["applied", "requested", "measured"]


class Episode:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise VitacError(f"no episode file at {self.path}")
        with self._reading() as reader:
            records = {record.name: record.metadata for record in reader.iter_metadata()}
            if HEADER_RECORD not in records:
                raise VitacError(f"{self.path} is a bag but no episode; run `vitac import` on it")
            header = json.loads(records[HEADER_RECORD]["json"])
            if header["version"] > EPISODE_VERSION:
                raise VitacError(f"{self.path} is from a newer ViTac; upgrade to read it")
            self.header = Header.model_validate(header)
            self.summary = Summary.model_validate_json(records[SUMMARY_RECORD]["json"])
        self.rig = self.header.rig

    @contextmanager
    def _reading(self) -> Iterator[SeekingReader]:
        with self.path.open("rb") as file:
            try:
                yield SeekingReader(file, validate_crcs=True)
            except (McapError, ValueError, KeyError, OSError, struct.error) as error:
                raise VitacError(f"{self.path} is damaged or no MCAP file ({error})") from None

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
        with self._reading() as reader:
            return {attachment.name: attachment.data for attachment in reader.iter_attachments()}

    def messages(self, topics: Iterable[str] | None = None) -> Iterator[Message]:
        """In the order in which they were written."""
        with self._reading() as reader:
            for schema, channel, record in reader.iter_messages(topics, log_time_order=False):
                assert schema
                times = record.log_time, record.publish_time
                yield Message(channel.topic, schema.name, record.data, *times, record.sequence)

    def selections(self) -> Iterator[Selection]:
        recording = RecordingAligner(self.rig)
        for message in self.messages(recording.aligner.topics):
            yield from recording.add(message)
        yield from recording.finish()

    def steps(self) -> Iterator[Step]:
        """One step for each period, decoded as it is reached, so memory stays flat."""
        step_codec = StepCodec(self.rig)
        for index, selection in enumerate(self.selections()):
            yield step_codec.decode(selection, index, self.header.instruction)
