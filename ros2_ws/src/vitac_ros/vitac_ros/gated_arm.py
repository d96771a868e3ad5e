"""An arm behind its gate, on ROS. The twin's node and a real arm's differ in their clocks."""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import get_args

import numpy as np
from rclpy.node import Node

from vitac_bringup.arm import Arm, Reading
from vitac_bringup.gate import Gate, Source
from vitac_ros import topics
from vitac_ros.device_status import DeviceStatus
from vitac_ros.gate_link import COMMAND, FEEDBACK, Command, Feedback, pose_values
from vitac_ros.intake import Intake, parse
from vitac_ros.outlet import Outlet
from vitac_ros.triggers import serve
from vitac_wm.episodes import codec
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.steps import StepCodec
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics
from vitac_wm.geometry.actions import Action
from vitac_wm.rig import Rig, channels
from vitac_wm.rig.channels import gate_name, gate_record
from vitac_wm.rig.schema import SECOND_NS

# Calls that waited while the process was stalled are all answered, and refused, within this time.
AFTER_STALL_S = 0.5
STALL_IN_PATIENCES = 4


class GatedArm:
    """Sources never publish `requested` or `applied`: those are the record, and move no arm."""

    def __init__(
        self, node: Node, rig: Rig, arm: Arm, gate: Gate, home: Callable[[], np.ndarray]
    ) -> None:
        self._rig, self._arm, self.gate, self._codec = rig, arm, gate, StepCodec(rig)
        self._intake, self.outlet = Intake(node, rig, [gate_name(rig, COMMAND)]), Outlet(node)
        self._diagnostics = DeviceStatus(node, "arm", rig.name)
        self._feedback_topic = gate_name(rig, FEEDBACK)
        self._status_topic, self._torque_topic = gate_record(rig)
        self._flange_T_tool = rig.arm.flange_T_tool.matrix
        self.outlet.declare(self._feedback_topic, codec.TEXT)
        self.outlet.declare(self._status_topic, codec.TEXT, latched=True)
        self.outlet.declare(self._torque_topic, codec.JOINT_STATE)
        for channel in channels(rig):
            if channel.is_command:
                self.outlet.declare(channel.topic, codec.TYPES[channel.kind][0])
        self.reading: Reading | None = None
        self._status, self._torques = "", np.zeros(7)
        self._streamed: tuple[Action, bool] | None = None
        self._made_ns: list[int] = []
        self._delays_ms: list[float] = []
        self._listened_s, self._stalled_s = time.monotonic(), -np.inf
        # Calls that come together are served in this order, so a stop wins.
        for source in get_args(Source):
            enable = partial(self._promptly, partial(gate.enable, source))
            serve(node, gate_name(rig, topics.enable(source)), enable)
        go_home = partial(self._promptly, lambda: gate.go_home(home()))
        serve(node, gate_name(rig, topics.HOME), go_home)
        serve(node, gate_name(rig, topics.RECOVER), partial(self._promptly, arm.recover))
        serve(node, gate_name(rig, topics.STOP), self._stop)

    def _stop(self) -> None:
        self.gate.stop("stopped by the operator")

    def _promptly(self, act: Callable[[], None]) -> None:
        """The operator's word counts at once or never."""
        self.listen()
        if time.monotonic() - self._stalled_s < AFTER_STALL_S:
            raise VitacError("the arm's process was busy; ask again")
        act()

    def listen(self) -> bool:
        """Passes new commands to the gate, and says whether it took one."""
        now_s, patience_s = time.monotonic(), self.gate.patience_s
        if now_s - self._listened_s > STALL_IN_PATIENCES * patience_s:
            self._stalled_s = now_s
        self._listened_s, taken = now_s, False
        for message in self._intake.drain():
            command = parse(Command, message)
            if not command or abs(time.time_ns() - command.time_ns) > patience_s * SECOND_NS:
                continue
            request = command.request()
            if self.gate.hear(request, now_s) and request.action:
                taken = True
                self._made_ns.append(command.time_ns)
                if request.source == "leader":  # too many to keep them all
                    self._streamed = request.action, request.grips
                else:
                    self._record_request(request.action, request.grips, command.time_ns)
        return taken

    def sense(self) -> None:
        reading = self._arm.read()
        self.gate.see(reading, self._arm.trouble, time.monotonic())
        if reading and reading.is_finite():
            self.reading, self._torques = reading, reading.torques

    def act(self, seconds: float) -> None:
        """Moves the arm's target on by that time."""
        target = self.gate.advance(time.monotonic(), seconds)
        if self.gate.drives:
            self._arm.command(target)
        now_ns = time.time_ns()
        self._delays_ms += [(now_ns - made_ns) / 1e6 for made_ns in self._made_ns]
        self._made_ns = []

    def record(self, action: Action, stage: str, grips: bool, time_ns: int) -> None:
        """A real gripper follows `applied`, so a width that nobody asked for stays unsaid."""
        messages = self._codec.encode_action(action, stage, time_ns)
        gripper = getattr(self._rig.commands, stage).gripper
        unsaid = self._rig.resolve(gripper) if gripper and not grips else None
        self.outlet.publish(message for message in messages if message.topic != unsaid)

    def _record_request(self, action: Action, grips: bool, time_ns: int) -> None:
        if action.joints is not None:
            pose = kinematics.forward(action.joints) @ self._flange_T_tool
            action = replace(action, base_T_tool=pose)
        self.record(action, "requested", grips, time_ns)

    def report(self, time_ns: int) -> None:
        """Publishes all but the state and the applied command. No reading goes out twice."""
        gate, reading, self.reading = self.gate, self.reading, None
        if streamed := self._streamed:
            self._streamed = None
            self._record_request(*streamed, time_ns)
        if reading:
            header, none = codec.header(time_ns, ""), np.empty(0)
            fields = header, list(self._rig.arm.joint_names), none, none, reading.torques
            data = codec.serialise(codec.JOINT_STATE, *fields)
            self.outlet.publish([Message(self._torque_topic, codec.JOINT_STATE, data, time_ns)])
        feedback = Feedback(
            time_ns=time.time_ns(),
            state=gate.state,
            reason=gate.reason,
            holder=gate.holder.sender if gate.holder else "",
            grant=gate.grant,
            applied_pose=pose_values(gate.applied.base_T_tool),
            joints=np.asarray(gate.measured.joints).tolist(),
            torques=self._torques.tolist(),
            delays_ms=self._delays_ms,
        )
        self._delays_ms = []
        self.outlet.publish_text(self._feedback_topic, feedback.model_dump_json())
        values = {"state": gate.state, "source": gate.holder.source if gate.holder else ""}
        controller = self._arm.controller(gate.target).model_dump() if gate.drives else None
        status = json.dumps({**values, "reason": gate.reason, "controller": controller})
        if status != self._status:
            self._status = status
            self.outlet.publish_text(self._status_topic, status)
        self._diagnostics.update(gate.reason if gate.state == "fault" else "", [], values)
