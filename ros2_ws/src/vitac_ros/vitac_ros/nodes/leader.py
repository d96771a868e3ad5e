"""The FACTR leader's node: reads it, offers that to the gate, and pushes back on the hand."""

import gc
import time
from contextlib import closing
from typing import Any

import numpy as np
from rclpy.node import Node

from vitac_bringup.teleop.config import read_factr
from vitac_bringup.teleop.leader import Engagement, Leader, too_far
from vitac_ros.device_status import DeviceStatus
from vitac_ros.gate_link import HEARTBEAT_S, GateLink
from vitac_ros.intake import Intake
from vitac_ros.interfaces import definition, message_class
from vitac_ros.node import run, stop_flag
from vitac_wm.episodes import codec
from vitac_wm.episodes.steps import StepCodec
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import Action
from vitac_wm.progress import say
from vitac_wm.rig import Rig, channels

STALE_S = 0.1
REOPEN_S = 0.5


class LeaderNode:
    def __init__(self, node: Node, rig: Rig, leader: Leader) -> None:
        self._rig, self._leader, self._link = rig, leader, GateLink(node, rig, "leader")
        self._gripper = next((c for c in channels(rig) if c.name == "gripper"), None)
        self._intake = Intake(node, rig, [self._gripper.topic] if self._gripper else [])
        self._codec = StepCodec(rig)
        # The twin speaks once a step.
        self._stale_s = 2.5 / rig.rate_hz if rig.arm.driver == "twin" else STALE_S
        self._grant = ""
        self._engagement: Engagement | None = None
        self._open_share = self._effort = 0.0
        self._gripper_s = self._beat_s = -np.inf
        # The first use of a message type is slow enough to trip the servos' watchdog.
        for type_name in (codec.TEXT, codec.JOINT_STATE):
            message_class(type_name)
            definition(type_name)
            codec.typestore().get_msgdef(type_name)
        self.beat("the leader is starting")

    def cycle(self) -> None:
        time_ns, now_s = time.time_ns(), time.monotonic()
        joints, asked_open = self._leader.read()
        grant, feedback = self._link.poll(), self._link.feedback
        is_fresh = self._link.feedback_age_s < self._stale_s
        if grant != self._grant:
            self._grant, self._engagement = grant, None
        if not self._engagement:
            obstacle = "the arm is not heard"
            if feedback and is_fresh:
                follower = np.array(feedback.joints)
                if not (obstacle := too_far(joints, follower)) and grant:
                    self._engagement = Engagement(joints, follower, now_s)
            # One who has the gate, on the way to the start pose and after, may be far off.
            self.beat("" if self._link.holds else obstacle)
        hears_gripper = now_s - self._gripper_s < self._stale_s
        if engagement := self._engagement:
            if hears_gripper:
                engagement.watch_trigger(asked_open, self._open_share)
            width_m = asked_open * self._rig.gripper.max_width_m
            action = Action(np.eye(4), width_m, engagement.joints(joints, now_s))
            self._link.send(grant, action, engagement.grips, time_ns)
        external = np.array(feedback.torques) if feedback and is_fresh and engagement else None
        grips = engagement and engagement.grips and hears_gripper
        self._leader.push(external, self._effort if grips else 0.0)
        self._hear_gripper(now_s)

    def beat(self, trouble: str) -> None:
        if time.monotonic() - self._beat_s >= HEARTBEAT_S / 2:
            self._beat_s = time.monotonic()
            self._link.beat(trouble)

    def drop_out(self, trouble: str) -> None:
        """The gate hears at once, and holds the follower."""
        self._engagement = None
        self._link.beat(trouble)
        self._leader.close()

    def _hear_gripper(self, now_s: float) -> None:
        for message in self._intake.drain():
            if self._gripper and codec.has_joints(message.data, self._gripper.joint_names):
                width_m = self._codec.decode_value(self._gripper, message)
                state = codec.deserialise(message)
                efforts = dict(zip(state.name, state.effort, strict=False))
                effort = sum(efforts.get(name, 0.0) for name in self._gripper.joint_names)
                if np.isfinite(width_m + effort):
                    self._open_share = width_m / self._rig.gripper.max_width_m
                    self._effort, self._gripper_s = effort, now_s


def main(node: Node, rig: Rig, settings: dict[str, Any]) -> None:
    factr, stopping = read_factr(rig), stop_flag()
    period_s, status = 1 / factr.controller.frequency, DeviceStatus(node, "leader", str(factr.port))
    with closing(Leader(factr)) as leader:
        loop = LeaderNode(node, rig, leader)
        say("leader: hold it or rest it before you quit; it falls when its torque goes off")
        gc.freeze()  # a full collection takes long enough to look like silence
        due_s, trouble = time.monotonic(), ""
        while not stopping.is_set():
            try:
                if not leader.servos:
                    leader.open()
                loop.cycle()
                due_s, trouble = max(due_s + period_s, time.monotonic()), ""
            except VitacError as error:
                due_s, trouble = time.monotonic() + REOPEN_S, str(error)
                loop.drop_out(trouble)
            status.update(trouble, [], {})
            while (spare_s := due_s - time.monotonic()) > 0:
                time.sleep(min(spare_s, HEARTBEAT_S))
                if trouble:
                    loop.beat(trouble)
        loop.drop_out("the leader was shut down")
    raise SystemExit


if __name__ == "__main__":
    run("leader", main)
