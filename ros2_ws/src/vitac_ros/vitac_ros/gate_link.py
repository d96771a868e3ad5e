"""What passes between the gate and its sources, and a source's end of it.

Each message is one JSON object in a `std_msgs/String`, so that a command is never half there.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

import numpy as np
from pydantic import BaseModel, ConfigDict
from rclpy.node import Node

from vitac_bringup.gate import Request, Source, State
from vitac_ros.intake import Intake, parse
from vitac_ros.node import repeating
from vitac_ros.outlet import Outlet
from vitac_wm.episodes import codec
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action
from vitac_wm.rig import Rig
from vitac_wm.rig.channels import gate_name
from vitac_wm.rig.schema import SECOND_NS

COMMAND, FEEDBACK = "command", "feedback"
HEARTBEAT_S = 0.02
NOT_A_POSE = np.full((4, 4), np.nan)


class _Wire(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    time_ns: int


class Command(_Wire):
    """With neither a pose nor joints it is a heartbeat. Without a width the grasp stays."""

    source: Source
    sender: str
    grant: str = ""
    trouble: str = ""
    pose: list[float] | None = None  # x, y, z, then the quaternion
    joints: list[float] | None = None
    gripper_m: float | None = None

    def request(self) -> Request:
        return Request(
            self.source,
            self.sender,
            self.grant,
            self._action(),
            self.gripper_m is not None,
            self.trouble,
        )

    def _action(self) -> Action | None:
        """What has the wrong shape becomes not a number, which stops the arm."""
        width_m = self.gripper_m or 0.0
        if self.joints is not None:
            joints = np.array(self.joints) if len(self.joints) == 7 else np.full(7, np.nan)
            return Action(np.eye(4), width_m, joints)
        return None if self.pose is None else Action(pose_from(self.pose), width_m)


class Feedback(_Wire):
    state: State
    reason: str
    holder: str  # a sender
    grant: str
    applied_pose: list[float]
    joints: list[float]  # measured
    torques: list[float]
    #: Of the commands since the last message: from when each was made until the arm had it.
    delays_ms: list[float]


def pose_values(pose: np.ndarray) -> list[float]:
    """Nothing for what is no pose, which stops the arm."""
    is_pose = np.isfinite(pose).all() and not poses.why_not_rigid(pose)
    return [*pose[:3, 3], *poses.quaternion(pose)] if is_pose else []


def pose_from(values: list[float]) -> np.ndarray:
    if len(values) != 7 or not 0.99 < np.linalg.norm(values[3:]) < 1.01:
        return NOT_A_POSE
    return poses.from_quaternion(values[:3], values[3:])


class GateLink:
    """A source must send something every few hundredths of a second, or the gate drops it."""

    def __init__(self, node: Node, rig: Rig, source: Source) -> None:
        self._source, self._sender, self._outlet = source, uuid4().hex, Outlet(node)
        self._topic = gate_name(rig, COMMAND)
        self._outlet.declare(self._topic, codec.TEXT)
        self._intake = Intake(node, rig, [gate_name(rig, FEEDBACK)])
        self.feedback: Feedback | None = None

    def poll(self) -> str:
        """Takes in the gate's latest word, and returns this source's grant, if it has one."""
        if messages := self._intake.drain():
            self.feedback = parse(Feedback, messages[-1])
        return self.feedback.grant if self.feedback and self.holds else ""

    @property
    def holds(self) -> bool:
        """Also true while the arm goes to its start pose, when there is no grant."""
        return self.feedback is not None and self.feedback.holder == self._sender

    @property
    def feedback_age_s(self) -> float:
        return abs(time.time_ns() - self.feedback.time_ns) / SECOND_NS if self.feedback else np.inf

    def check(self, grant: str) -> None:
        """Raises unless that grant still holds."""
        if not grant or self.poll() != grant:
            reason = self.feedback.reason if self.feedback else ""
            raise VitacError(f"the {self._source} does not have the arm: {reason or 'not enabled'}")

    def send(self, grant: str, action: Action, grips: bool = True, time_ns: int = 0) -> None:
        """With joints, the action's pose is not used. `time_ns` is when it was read, or now."""
        self._publish(
            time_ns,
            grant=grant,
            pose=pose_values(action.base_T_tool) if action.joints is None else None,
            joints=None if action.joints is None else np.ravel(action.joints).tolist(),
            gripper_m=float(action.gripper_m) if grips else None,
        )

    def beat(self, trouble: str = "") -> None:
        self._publish(0, trouble=trouble)

    def _publish(self, time_ns: int, **fields: object) -> None:
        who = {"source": self._source, "sender": self._sender}
        command = Command.model_validate({"time_ns": time_ns or time.time_ns(), **who, **fields})
        self._outlet.publish_text(self._topic, command.model_dump_json())

    @contextmanager
    def beating(self) -> Iterator["GateLink"]:
        """Beats from a thread, so that thinking is not taken for death."""
        with repeating(self.beat, HEARTBEAT_S):
            yield self
