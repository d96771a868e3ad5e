"""Steps, and their conversion from the aligner's choice of messages and back into messages."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vitac_wm.episodes import codec
from vitac_wm.episodes.align import Sample, Selection
from vitac_wm.episodes.codec import Message
from vitac_wm.geometry import kinematics, poses
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.progress import say
from vitac_wm.rig import Channel, Rig, channels


@dataclass(frozen=True, eq=False)
class Observation:
    """A gap is masked, never filled: the role is not in `images`, or `state` is None."""

    images: dict[str, np.ndarray]  # RGB uint8 by role
    state: RobotState | None
    time_ns: int = 0
    step: int = 0  # counted from the episode's start
    instruction: str = ""


@dataclass(frozen=True, eq=False)
class Step:
    """An observation, with the command that led to it: step k + 1 holds action k."""

    observation: Observation
    requested: Action | None = None
    applied: Action | None = None


class StepCodec:
    """One rig's steps to and from messages. Use a new one for each episode."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self._channels = {channel.name: channel for channel in channels(rig)}
        self._flange_T_tool = rig.arm.flange_T_tool.matrix
        self._first_width_m: float | None = None
        self._warned: set[str] = set()

    def decode(self, selection: Selection, step: int = 0, instruction: str = "") -> Step:
        images, values = {}, {}
        for name, samples in selection.samples.items():
            channel = self._channels[name]
            try:
                value = self._blend(channel, samples, selection.time_ns)
            except codec.BadMessage as fault:
                self._warn_once(name, f"{fault}; steps with such a message are gaps")
                continue
            if channel.kind == "image":
                images[name] = value
            elif np.isfinite(value).all():
                values[name] = value
        pose = self._tool_pose(values.get("pose"), values.get("joints"))
        width_m = values.get("gripper") if "gripper" in self._channels else 0.0
        state = None
        if pose is not None and width_m is not None:
            state = RobotState(pose, width_m, values.get("joints"), values.get("wrench"))
        if self._first_width_m is None:
            self._first_width_m = width_m
        observation = Observation(images, state, selection.time_ns, step, instruction)
        requested = self._action(selection, values, "requested")
        return Step(observation, requested, self._action(selection, values, "applied"))

    def _warn_once(self, name: str, text: str) -> None:
        if name not in self._warned:
            self._warned.add(name)
            say(text)

    def decode_value(self, channel: Channel, message: Message) -> Any:
        match channel.kind:
            case "image":
                return codec.decode_image(message)
            case "pose":
                return codec.decode_pose(message)
            case "wrench":
                return codec.decode_wrench(message)
            case "joints":
                return codec.decode_joints(message, channel.joint_names)
        travel = codec.decode_joints(message, channel.joint_names).sum()
        return float((travel - self.rig.gripper.closed_at) / self.rig.gripper.travel_per_m)

    def _blend(self, channel: Channel, samples: tuple[Sample, ...], time_ns: int) -> Any:
        values = [self.decode_value(channel, sample.message) for sample in samples]
        if len(values) == 1:
            return values[0]
        share = (time_ns - samples[0].time_ns) / (samples[1].time_ns - samples[0].time_ns)
        if channel.kind == "pose" and np.isfinite(values).all():
            return poses.interpolate(values[0], values[1], share)
        return values[0] + share * (values[1] - values[0])

    def _tool_pose(self, pose: np.ndarray | None, joints: np.ndarray | None) -> np.ndarray | None:
        if pose is None and joints is not None:
            return kinematics.forward(joints) @ self._flange_T_tool
        return pose

    def _action(self, selection: Selection, values: dict[str, Any], stage: str) -> Action | None:
        names = f"{stage}_pose", f"{stage}_joints"
        issued_ns = {n: selection.samples[n][0].time_ns for n in names if n in selection.samples}
        # A pose and a joint target belong together only if they were issued together.
        stale_ns = max(issued_ns.values(), default=0) - self.rig.step_time_ns(1) // 2
        pose, joints = (values.get(n) if issued_ns.get(n, -1) > stale_ns else None for n in names)
        pose, width_m = self._tool_pose(pose, joints), self._width_m(selection, values, stage)
        return None if pose is None or width_m is None else Action(pose, width_m, joints)

    def _width_m(self, selection: Selection, values: dict[str, Any], stage: str) -> float | None:
        names = [n for n in (f"{stage}_gripper", "requested_gripper") if n in self._channels]
        for name in names:
            if name in selection.samples or name in selection.lost_commands:
                return values.get(name)
        # A gripper that has had no command yet is meant to stay as it began. Where the rig has
        # no gripper commands at all, its measured motion stands in.
        return (
            self._first_width_m
            if names or "gripper" not in self._channels
            else values.get("gripper")
        )

    def encode_observation(self, observation: Observation, time_ns: int) -> list[Message]:
        values: dict[str, Any] = dict(observation.images)
        if state := observation.state:
            values |= {"pose": state.base_T_tool, "gripper": state.gripper_m}
            values |= {"joints": state.joints, "wrench": state.wrench}
        return self._encode(values, time_ns)

    def encode_action(self, action: Action, stage: str, time_ns: int) -> list[Message]:
        """`stage` is `requested` or `applied`."""
        parts = {"gripper": action.gripper_m, "joints": action.joints, "pose": action.base_T_tool}
        return self._encode({f"{stage}_{kind}": value for kind, value in parts.items()}, time_ns)

    def _encode(self, values: dict[str, Any], time_ns: int) -> list[Message]:
        return [
            Message(channel.topic, *self._encode_value(channel, value, time_ns), time_ns, time_ns)
            for name, value in values.items()
            if value is not None and (channel := self._channels.get(name))
        ]

    def _encode_value(self, channel: Channel, value: Any, time_ns: int) -> tuple[str, bytes]:
        base, gripper, names = self.rig.arm.base_frame, self.rig.gripper, channel.joint_names
        match channel.kind:
            case "image":
                frame = optical_frame(channel.name)
                if quality := self.rig.streams[channel.name].store.jpeg_quality:
                    data = codec.encode_compressed(value, time_ns, frame, quality)
                    return codec.COMPRESSED_IMAGE, data
                return codec.IMAGE, codec.encode_image(value, time_ns, frame)
            case "pose":
                return codec.POSE, codec.encode_pose(value, time_ns, base)
            case "wrench":
                return codec.WRENCH, codec.encode_wrench(value, time_ns, base)
            case "gripper":
                travel = gripper.closed_at + value * gripper.travel_per_m
                value = np.full(len(names), travel / len(names))
        return codec.JOINT_STATE, codec.encode_joints(names, value, time_ns)


def optical_frame(role: str) -> str:
    return f"{role}_optical_frame"
