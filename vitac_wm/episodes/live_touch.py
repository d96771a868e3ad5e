"""Keeps the tactile references fresh from live messages, between episodes too."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from vitac_wm.episodes.align import Aligner, Selection
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.contact import ReferenceTracker, reference_attachments
from vitac_wm.episodes.steps import Observation, StepCodec
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import RobotState
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import SECOND_NS, Arm, Commands

MAX_STEPS_WAITING = 15


class LiveTouch:
    """Aligns only touch and the gripper, and looks at them on a thread of its own."""

    def __init__(self, rig: Rig) -> None:
        tactile = {role: s for role, s in rig.streams.items() if s.kind == "tactile"}
        self._rig = rig.model_copy(
            update={"streams": tactile, "arm": Arm(), "commands": Commands()}
        )
        self._aligner, self._codec = Aligner(self._rig), StepCodec(self._rig)
        self._channels = {channel.name: channel for channel in self._aligner.channels}
        self._topics = set(self._aligner.topics if tactile and rig.gripper.state else ())
        self._tracker = ReferenceTracker(rig)
        self._worker = ThreadPoolExecutor(1, "touch")
        self._waiting: deque[Future[None]] = deque()
        self._step = 0

    def add(self, messages: list[Message], now_ns: int) -> None:
        if not self._topics:
            return
        if abs(now_ns - self._rig.step_time_ns(self._step)) > self._rig.step_delay_ns + SECOND_NS:
            self._aligner, self._step = Aligner(self._rig), self._rig.first_step_from(now_ns)
        for message in messages:
            if message.topic in self._topics:
                self._aligner.add(message)
        while self._aligner.deadline_ns(self._step) <= now_ns:
            selection = self._aligner.close(self._step)
            self._step += 1
            while self._waiting and self._waiting[0].done():
                self._waiting.popleft()
            if len(self._waiting) < MAX_STEPS_WAITING:
                self._waiting.append(self._worker.submit(self._look, selection))

    def _look(self, selection: Selection) -> None:
        try:
            values = {
                name: self._codec.decode_value(self._channels[name], samples[0].message)
                for name, samples in selection.samples.items()
            }
        except VitacError:
            return  # the monitor reports what cannot be read
        state = RobotState(np.eye(4), values.pop("gripper")) if "gripper" in values else None
        self._tracker.add(Observation(values, state))

    def attachments(self) -> "Future[dict[str, bytes]]":
        """The references as they are now, as files for an episode."""
        return self._worker.submit(lambda: reference_attachments(self._tracker.references))

    def close(self) -> None:
        self._worker.shutdown()
