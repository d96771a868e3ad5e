"""The newest real frame of each stream, and the imagined one for the same step, as pictures."""

import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from vitac_ros import topics
from vitac_wm.episodes import Observation, codec
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.contact import Reference, ReferenceTracker
from vitac_wm.episodes.steps import StepCodec
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import RobotState
from vitac_wm.geometry.images import Size, fit_image, size_of
from vitac_wm.rig import Rig, channels
from vitac_wm.rig.schema import SECOND_NS
from vitac_wm.viewer.pictures import shown_size, with_contact

RECORD = "record"
VIEWS = RECORD, topics.SHADOW, *topics.FREE
LONGEST_SIDE = 480
MOST_SHOWN_HZ = 15.0
STALE_NS = SECOND_NS
# A chunk's first frames cannot be imagined in time. The one before stands in, and says so.
MOST_STEPS_OLD = 3
MOST_STEPS_KEPT = 120
REFERENCES_EVERY_S = 1.0


class Frame(NamedTuple):
    role: str
    step: int  # the rig's, nearest to its capture
    message: Message
    fitted: np.ndarray | None = None  # at the model's size, if that was needed already


def as_shown(rig: Rig) -> Rig:
    """The rig for an intake that passes on only the frames worth showing."""
    streams = {}
    for role, stream in rig.streams.items():
        rate_hz = min(hz for hz in (stream.store.rate_hz, rig.rate_hz, MOST_SHOWN_HZ) if hz)
        store = stream.store.model_copy(update={"rate_hz": rate_hz, "jpeg_quality": None})
        streams[role] = stream.model_copy(update={"store": store})
    return rig.model_copy(update={"streams": streams})


class Frames:
    """Beside imagined frames, real ones have the model's `sizes` too, and contact is red."""

    def __init__(self, rig: Rig) -> None:
        self._rig, self._codec = rig, StepCodec(rig)
        self._channels = {c.name: c for c in channels(rig) if c.kind in ("image", "gripper")}
        self._streams = {self._channels[role].topic: role for role in rig.streams}
        self._runs = {
            rig.resolve(topics.imagined_topic(role, run)): (run, role)
            for role in rig.streams
            for run in VIEWS[1:]
        }
        self._real: dict[str, Frame] = {}
        self._imagined: dict[tuple[str, str], dict[int, Frame]] = defaultdict(dict)
        self._pictures: dict[tuple[str, bool], tuple[Frame, np.ndarray]] = {}
        self._references: dict[str, Reference] = {}
        self._measured_s = 0.0
        self._state: RobotState | None = None
        self.sizes: Mapping[str, Size] = {}
        self._tracker = ReferenceTracker(rig)

    def topics_for(self, views: set[str]) -> set[str]:
        """Beside a model, touch is always followed: a later tab needs the untouched gel too."""
        wanted = {topic for topic, (run, _) in self._runs.items() if run in views}
        for topic, role in self._streams.items():
            if views or self._is_felt(role):
                wanted.add(topic)
        if self.sizes and "gripper" in self._channels:
            wanted.add(self._channels["gripper"].topic)
        return wanted

    def _is_felt(self, role: str) -> bool:
        return role in self.sizes and self._rig.streams[role].kind == "tactile"

    def add(self, message: Message) -> None:
        with suppress(VitacError):  # the recorder tells of what cannot be read
            if role := self._streams.get(message.topic):
                self._add_real(role, message)
            elif message.topic in self._runs:
                run, role = self._runs[message.topic]
                kept, step = self._imagined[run, role], self._nearest(codec.stamp_ns(message.data))
                kept[step] = Frame(role, step, message)
                oldest = self._real[role].step - MOST_STEPS_OLD if role in self._real else 0
                while kept and (len(kept) > MOST_STEPS_KEPT or min(kept) < oldest):
                    del kept[min(kept)]
            elif codec.has_joints(message.data, self._rig.gripper.joint_names):
                width_m = self._codec.decode_value(self._channels["gripper"], message)
                self._state = RobotState(np.eye(4), width_m)

    def _add_real(self, role: str, message: Message) -> None:
        channel = self._channels[role]
        captured_ns = (channel.trusts_stamp and codec.stamp_ns(message.data)) or message.received_ns
        step, image = self._nearest(captured_ns - channel.latency_ns), None
        if self._is_felt(role):
            image = fit_image(codec.decode_image(message), self.sizes[role])
            self._tracker.add(Observation({role: image}, self._state))
            if time.monotonic() - self._measured_s > REFERENCES_EVERY_S:
                self._references, self._measured_s = self._tracker.references, time.monotonic()
        self._real[role] = Frame(role, step, message, image)

    def _nearest(self, time_ns: int) -> int:
        return self._rig.first_step_from(time_ns - self._rig.step_time_ns(1) // 2)

    def shown(self, view: str) -> dict[tuple[str, str], Frame | None]:
        """By row and role. None is a gap."""
        oldest_ns, tiles = time.time_ns() - STALE_NS, {}
        for role in self._rig.streams if view == RECORD or not self.sizes else self.sizes:
            real = self._real.get(role)
            tiles["real", role] = real = (
                real if real and real.message.received_ns > oldest_ns else None
            )
            if view != RECORD:
                kept = self._imagined[view, role]
                steps = range(real.step, real.step - MOST_STEPS_OLD - 1, -1) if real else ()
                tiles["imagined", role] = next((kept[n] for n in steps if n in kept), None)
        return tiles

    def picture(self, frame: Frame, view: str) -> np.ndarray | None:
        """Made once for all tabs. None if the frame cannot be read."""
        is_compared = view != RECORD and frame.role in self.sizes
        key = frame.message.topic, is_compared
        if key not in self._pictures or self._pictures[key][0] is not frame:
            try:
                image = frame.fitted if is_compared else None
                image = codec.decode_image(frame.message) if image is None else image
            except VitacError:
                return None
            if is_compared:
                image = fit_image(image, self.sizes[frame.role])
                image = with_contact(image, self._references.get(frame.role))
            self._pictures[key] = frame, shrunk(image)
        return self._pictures[key][1]


def shrunk(image: np.ndarray) -> np.ndarray:
    return fit_image(image, shown_size(size_of(image), LONGEST_SIDE))
