"""The live rig as calibration needs it: whole pictures, and the arm's state, by their stamps."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
from rclpy.node import Node

from vitac_calibration import handeye
from vitac_ros.graph import driver_processes
from vitac_ros.intake import Intake
from vitac_ros.launcher import Launcher
from vitac_ros.node import connect
from vitac_ros.topics import camera_topics
from vitac_wm.episodes import codec
from vitac_wm.episodes.align import Aligner
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.steps import StepCodec
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics, poses
from vitac_wm.geometry.actions import RobotState
from vitac_wm.rig import Rig, channels
from vitac_wm.rig.schema import SECOND_NS, Intrinsics, Reduction

START_UP_S, SILENCE_S = 30.0, 2.0
# Longer than any camera's delay, so that a picture is surely from the rest.
REST_S = 0.6
REST_M, REST_RAD = 0.0003, 0.0008
STATE_EVERY_S = 0.004


class Reading(NamedTuple):
    time_s: float  # its stamp, from when watching began
    received_s: float
    value: Any  # for a picture, its message


class Watch:
    """`listener` gets each reading, with its channel's name."""

    def __init__(self, node: Node, rig: Rig, roles: Sequence[str], check: Callable[[], None]):
        if not (rig.arm.pose or rig.arm.joints):
            raise VitacError("calibration needs the arm's state; give arm.joints or arm.pose")
        # Intrinsics describe the pictures as published, and not as stored.
        whole = {
            role: rig.streams[role].model_copy(update={"store": Reduction()}) for role in roles
        }
        self.node, self.rig, self._check = node, rig.model_copy(update={"streams": whole}), check
        self._channels = [c for c in channels(self.rig) if not c.is_command and c.kind != "wrench"]
        self._aligner, self._codec = Aligner(self.rig), StepCodec(self.rig)
        self._info_topics = {role: camera_topics(rig, role)[0] for role in roles}
        topics = {channel.topic for channel in self._channels} | set(self._info_topics.values())
        self._intake, self._began_ns = Intake(node, self.rig, topics), time.time_ns()
        self._infos: dict[str, Message] = {}
        self._recent = {
            channel.name: deque[Reading](maxlen=1 if channel.kind == "image" else 1000)
            for channel in self._channels
        }
        self.listener: Callable[[str, Reading], None] = lambda *_: None
        #: Closed before the node is.
        self.stack = ExitStack()

    @property
    def now_s(self) -> float:
        return self._seconds(time.time_ns())

    def _seconds(self, time_ns: int) -> float:
        return (time_ns - self._began_ns) / SECOND_NS

    def poll(self, pause_s: float = 0.01) -> None:
        time.sleep(max(0.0, pause_s))
        self._check()
        for message in self._intake.drain():
            if message.type == codec.CAMERA_INFO:
                self._infos[message.topic] = message
                continue
            for channel in self._aligner.channels_of(message):
                stamp_ns = channel.trusts_stamp and codec.stamp_ns(message.data)
                time_s = self._seconds(stamp_ns or message.received_ns)
                recent, value = self._recent[channel.name], message
                if channel.kind != "image":
                    time_s -= channel.latency_ns / SECOND_NS
                    if recent and 0 <= time_s - recent[-1].time_s < STATE_EVERY_S:
                        continue
                    value = self._codec.decode_value(channel, message)
                    if not np.isfinite(value).all():
                        continue
                recent.append(Reading(time_s, self._seconds(message.received_ns), value))
                self.listener(channel.name, recent[-1])
                if channel.kind == "joints" and not self.rig.arm.pose:
                    pose = kinematics.forward(value) @ self.rig.arm.flange_T_tool.matrix
                    poses_so_far = self._recent.setdefault("pose", deque(maxlen=1000))
                    poses_so_far.append(recent[-1]._replace(value=pose))
                    self.listener("pose", poses_so_far[-1])

    def silent(self) -> list[str]:
        return [
            f"{c.topic} {self._intake.faults.get(c.topic, '')}".strip()
            for c in self._channels
            if not self._recent[c.name]
            or self._recent[c.name][-1].received_s < self.now_s - SILENCE_S
        ]

    def wait_for(self, condition: Callable[[], object], what: str, timeout_s: float) -> None:
        """Also waits until every topic is live."""
        ends_s = self.now_s + timeout_s
        while self.silent() or not condition():
            if self.now_s > ends_s:
                raise VitacError(f"waited {timeout_s:g} s for {', '.join(self.silent()) or what}")
            self.poll()

    def state(self) -> RobotState:
        latest = {name: recent[-1].value for name, recent in self._recent.items()}
        return RobotState(latest["pose"], latest.get("gripper", 0.0), latest.get("joints"))

    def picture(self, role: str) -> np.ndarray:
        return codec.decode_image(self._recent[role][-1].value)

    def resting_pose(self, role: str) -> np.ndarray | None:
        """The tool's mean pose, if it has stood still since well before the latest picture came."""
        readings, seen_s = self._recent["pose"], self._recent[role][-1].received_s
        still = np.array([r.value for r in readings if r.received_s >= seen_s - REST_S])
        covered = (
            readings[0].received_s < seen_s - REST_S and readings[-1].received_s > seen_s - 0.1
        )
        if len(still) < 4 or not covered:
            return None
        offsets = handeye.difference(still, still[-1]).reshape(-1, 2, 3)
        early, late = (half.mean(0) for half in np.array_split(offsets, 2))
        drift, shake = np.linalg.norm([late - early, offsets.std(0)], axis=2) / (REST_M, REST_RAD)
        if drift.max() > 1 or shake.max() > 2:
            return None
        shift, turn = offsets.mean(0)
        pose = poses.from_rotvec((0, 0, 0), turn) @ still[-1]
        pose[:3, 3] = still[-1][:3, 3] + shift
        return pose

    def lens(self, role: str) -> Intrinsics | None:
        """The rig file's, or else the driver's."""
        stream = self.rig.streams[role]
        if stream.intrinsics or not (message := self._infos.get(self._info_topics[role])):
            return stream.intrinsics
        info = codec.deserialise(message)
        if (info.height, info.width) != self.picture(role).shape[:2] or info.k[0] <= 0:
            return None
        if "rect" in stream.topic.replace("/", "_").split("_") and info.p[0] > 0:
            return Intrinsics.of(info.p.reshape(3, 4), np.zeros(5))
        if info.distortion_model not in ("plumb_bob", "rational_polynomial", ""):
            raise VitacError(f"{role}'s lens is {info.distortion_model!r}; use its rectified topic")
        return Intrinsics.of(info.k.reshape(3, 3), info.d if len(info.d) else np.zeros(5))


@contextmanager
def watching(rig: Rig, roles: Sequence[str]) -> Iterator[Watch]:
    """Starts the rig's own drivers, and waits until the arm and these streams are heard."""
    unled = rig.model_copy(update={"leader": None})  # it would be powered for nothing
    with connect(rig, "calibration") as node, Launcher(driver_processes(unled)) as launcher:
        watch = Watch(node, rig, roles, launcher.check)
        watch.wait_for(lambda: True, "the rig", START_UP_S)
        with watch.stack:
            yield watch
