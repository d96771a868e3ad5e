"""Steps, and their conversion from the aligner's choice of messages and back into messages."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vitac_wm.episodes import codec
from vitac_wm.episodes.align import Sample, Selection
from vitac_wm.episodes.codec import Message
from vitac_wm.geometry import kinematics, poses
from vitac_wm.geometry.actions import Action, RobotState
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

    def decode(self, selection: Selection, step: int = 0, instruction: str = "") -> Step:
        decoded = {
            name: self._blend(self._channels[name], samples, selection.time_ns)
            for name, samples in selection.samples.items()
        }
        images = {role: decoded.pop(role) for role in self.rig.streams if role in decoded}
        values = {name: value for name, value in decoded.items() if np.isfinite(value).all()}
        pose = self._tool_pose(values, "")
        width_m = values.get("gripper") if "gripper" in self._channels else 0.0
        state = None
        if pose is not None and width_m is not None:
            state = RobotState(pose, width_m, values.get("joints"), values.get("wrench"))
        if self._first_width_m is None:
            self._first_width_m = width_m
        observation = Observation(images, state, selection.time_ns, step, instruction)
        return Step(
            observation, self._action(values, "requested_"), self._action(values, "applied_")
        )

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

    def _tool_pose(self, values: dict[str, Any], stage: str) -> np.ndarray | None:
        if (pose := values.get(f"{stage}pose")) is not None:
            return pose
        if (joints := values.get(f"{stage}joints")) is not None:
            return kinematics.forward(joints) @ self._flange_T_tool
        return None

    def _action(self, values: dict[str, Any], stage: str) -> Action | None:
        pose = self._tool_pose(values, stage)
        # A gripper that has had no command yet is meant to stay as it began.
        unbidden = self._first_width_m if f"{stage}gripper" in self._channels else None
        width_m = values.get(f"{stage}gripper", values.get("requested_gripper", unbidden))
        if width_m is None:
            width_m = values.get("gripper", self._first_width_m)
        if pose is None or width_m is None:
            return None
        return Action(pose, width_m, values.get(f"{stage}joints"))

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
