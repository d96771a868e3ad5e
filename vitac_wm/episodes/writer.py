"""Writes an episode: a locked `.open` file while it grows, renamed when it is whole."""

import fcntl
import mimetypes
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from mcap.writer import CompressionType, Writer

from vitac_wm.episodes import codec
from vitac_wm.episodes.align import loss_marker
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.header import (
    HEADER_RECORD,
    SUMMARY_RECORD,
    Header,
    Outcome,
    check_length,
    check_outcome,
)
from vitac_wm.episodes.steps import Step, StepCodec, optical_frame
from vitac_wm.episodes.tally import Tally
from vitac_wm.errors import VitacError, unknown
from vitac_wm.files import sync_path
from vitac_wm.rig import Rig, channels
from vitac_wm.rig.schema import SECOND_NS

OPEN_SUFFIX = ".open"
STATIC_TRANSFORMS = "/tf_static"


class TopicInfo(NamedTuple):
    """What a bag needs to replay a topic. The schema defaults to the standard type's."""

    schema: str | None = None
    reliable: bool = True
    latched: bool = False


class EpisodeWriter:
    """Messages go in by rising receive time. Leaving a `with` block unfinished deletes the file."""

    def __init__(self, folder: str | Path, header: Header, name: str | None = None) -> None:
        self.header = header
        self.path = episode_path(folder, name or usual_name(header))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.open_path = open_path(self.path, header)
        self._file = self.open_path.open("xb")
        # The lock ends with the process, which tells a live episode from an abandoned one.
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self._mcap = Writer(self._file, compression=CompressionType.NONE)
        self._mcap.start(profile="ros2")
        self._header_record = {"json": header.model_dump_json(exclude_none=True)}
        self._mcap.add_metadata(HEADER_RECORD, self._header_record)
        self._channel_ids: dict[tuple[str, str], int] = {}
        self._schema_ids: dict[str, int] = {}
        self._tally = Tally(header.rig)
        self._first_ns: int | None = None

    def __enter__(self) -> "EpisodeWriter":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._file.closed:
            self.open_path.unlink(missing_ok=True)
            self._file.close()

    def declare(self, topic: str, type_name: str, info: TopicInfo) -> None:
        """Needed only before the first message of a topic that the defaults do not fit."""
        if (topic, type_name) in self._channel_ids:
            return
        if type_name not in self._schema_ids:
            text = info.schema or codec.typestore().generate_msgdef(type_name, ros_version=2)[0]
            self._schema_ids[type_name] = self._mcap.register_schema(
                type_name, "ros2msg", text.encode()
            )
        self._channel_ids[topic, type_name] = self._mcap.register_channel(
            topic, "cdr", self._schema_ids[type_name], {"offered_qos_profiles": _qos_text(info)}
        )

    def write(self, message: Message) -> None:
        if self._first_ns is None:
            self._first_ns = message.received_ns
            if message.topic != STATIC_TRANSFORMS:
                self.write_static_frames(message.received_ns)
        check_length(message.received_ns - self._first_ns)
        if (message.topic, message.type) not in self._channel_ids:
            self.declare(message.topic, message.type, TopicInfo())
        self._tally.add(message)
        self._mcap.add_message(
            self._channel_ids[message.topic, message.type],
            message.received_ns,
            message.data,
            message.sent_ns or message.received_ns,
            message.sequence % 2**32,
        )

    def write_static_frames(self, time_ns: int) -> None:
        """The rig's camera frames. `write` does this, unless transforms are its first message."""
        if frames := static_frames(self.header.rig):
            self.declare(STATIC_TRANSFORMS, codec.TRANSFORMS, TopicInfo(latched=True))
            data = codec.encode_transforms(frames, time_ns)
            self.write(Message(STATIC_TRANSFORMS, codec.TRANSFORMS, data, time_ns))

    def count_lost(self, message: Message) -> None:
        self._tally.add_lost(message)

    def attach(self, name: str, media_type: str, data: bytes) -> None:
        self._mcap.add_attachment(0, 0, name, media_type, data)

    def attach_files(self, files: Mapping[str, bytes]) -> None:
        for name, data in files.items():
            self.attach(name, mimetypes.guess_type(name)[0] or "", data)

    def flush(self) -> None:
        """All that was written now outlives the process."""
        self._mcap.flush()

    def sync_flushed(self) -> None:
        """All that was flushed now outlives a power cut. Another thread may go on writing."""
        os.fsync(self._file.fileno())
        # Reusing these pages is cheaper than taking new ones, and evicts nobody else's.
        os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def abandon(self) -> None:
        """Leaves the open file for salvage, as after a write that failed."""
        with suppress(OSError):
            self._file.close()

    def finish(
        self, outcome: Outcome | None, complete: bool = True, problems: Sequence[str] = ()
    ) -> Path:
        check_outcome(outcome)
        ending = {"outcome": outcome, "complete": complete, "problems": list(problems)}
        summary = self._tally.summary().model_copy(update=ending)
        # Again, far from the first copy: without a header, no message could be given its meaning.
        self._mcap.add_metadata(HEADER_RECORD, self._header_record)
        self._mcap.add_metadata(SUMMARY_RECORD, {"json": summary.model_dump_json()})
        self._mcap.finish()
        self._file.flush()
        os.fsync(self._file.fileno())
        if self.path.exists():
            raise VitacError(f"{self.path} exists already, and episodes are never overwritten")
        self.open_path.rename(self.path)
        self._file.close()
        sync_path(self.path.parent)
        return self.path


def usual_name(header: Header) -> str:
    return f"{header.task}-{header.created:%Y%m%d-%H%M%S}-{header.id[:8]}"


def episode_path(folder: str | Path, name: str) -> Path:
    """A name may hold users' text, which must not become a path or outgrow a file name."""
    safe = re.sub(r"[^\w-]+", "_", name).lstrip("-").encode()[-160:].decode(errors="ignore")
    return Path(folder) / f"{safe}.mcap"


def open_path(path: Path, header: Header) -> Path:
    """Where the episode that is to be at `path` grows."""
    return path.with_name(f"{path.name}.{header.id[:8]}{OPEN_SUFFIX}")


def static_frames(rig: Rig) -> list[tuple[str, str, np.ndarray]]:
    parents = {"base": rig.arm.base_frame, "tool": rig.arm.tool_frame}
    return [
        (parents[stream.parent], optical_frame(role), stream.parent_T_camera.matrix)
        for role, stream in rig.streams.items()
        if stream.parent_T_camera
    ]


@cache
def _qos_text(info: TopicInfo) -> str:
    """rosbag2's QoS list, in integers, which every distribution parses."""
    never = {"sec": 9223372036, "nsec": 854775807}
    profile = {
        "history": 1,
        "depth": 10,
        "reliability": 1 if info.reliable else 2,
        "durability": 1 if info.latched else 2,
        "deadline": dict(never),
        "lifespan": dict(never),
        "liveliness": 1,
        "liveliness_lease_duration": dict(never),
        "avoid_ros_namespace_conventions": False,
    }
    return yaml.safe_dump([profile], sort_keys=False)


def _without_latency(rig: Rig) -> Rig:
    """Aligned steps have had it taken off already; reading must not do so again."""
    if not any(channel.latency_ns for channel in channels(rig)):
        return rig
    fields = rig.model_dump()
    state = [fields["arm"][kind] for kind in ("joints", "pose", "wrench")]
    for topic in filter(None, [*fields["streams"].values(), *state, fields["gripper"]["state"]]):
        topic["latency_s"] = 0.0
    return Rig.model_validate(fields)


def write_episode(
    folder: str | Path,
    header: Header,
    steps: Iterable[Step],
    outcome: Outcome | None = None,
    name: str | None = None,
    attachments: Mapping[str, bytes] | None = None,
    complete: bool = True,
) -> Path:
    """Writes steps that are already aligned, one period apart. Reading gives them back."""
    rig = _without_latency(header.rig)
    header = header.model_copy(update={"rig": rig})
    step_codec = StepCodec(rig)
    first = rig.first_step_from(int(header.created.timestamp()) * SECOND_NS)
    # A command comes just after the step before it closed, which may be after later captures.
    waiting: list[Message] = []
    with EpisodeWriter(folder, header, name) as writer:
        writer.attach_files(attachments or {})
        index = -1
        for index, step in enumerate(steps):
            if strangers := step.observation.images.keys() - rig.streams.keys():
                raise unknown("stream", min(strangers), rig.streams)
            time_ns = rig.step_time_ns(first + index)
            issued_ns = rig.step_time_ns(first + index - 1) + rig.step_delay_ns + 1000
            for stage, action in (("requested", step.requested), ("applied", step.applied)):
                if action and index:
                    waiting += step_codec.encode_action(action, stage, issued_ns)
            due = [message for message in waiting if message.received_ns <= time_ns]
            del waiting[: len(due)]
            for message in due + step_codec.encode_observation(step.observation, time_ns):
                writer.write(message)
        if index < 0:
            raise VitacError("an episode needs at least one step")
        for message in waiting:
            writer.write(message)
        if not complete:
            # What is missing comes after the last step has closed, so that step keeps its action.
            writer.write(loss_marker(time_ns + rig.step_delay_ns + 1000))
        return writer.finish(outcome, complete)
