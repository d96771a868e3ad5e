"""Puts the rig's frames on `/tf` and `/tf_static`. It runs only where `tf2_msgs` is installed."""

from typing import Any

import numpy as np
from rclpy.node import Node

from vitac_calibration.frames import flange_frame, static_transforms
from vitac_ros.intake import Intake
from vitac_ros.node import run, spin_once
from vitac_ros.outlet import Outlet
from vitac_ros.topics import transform_topics
from vitac_wm.episodes import codec
from vitac_wm.episodes.codec import Message
from vitac_wm.geometry import poses
from vitac_wm.rig import Rig

POLL_S = 0.02


def fixed_frames(rig: Rig) -> Message:
    data = codec.encode_transforms(static_transforms(rig), 0)
    return Message(transform_topics(rig)[1], codec.TRANSFORMS, data, 0)


def moving_frame(rig: Rig, pose: Message) -> list[Message]:
    """The tool, or the flange if the tool hangs from that, since a frame has one parent."""
    child, base_T_child = rig.arm.tool_frame, codec.decode_pose(pose)
    if not np.isfinite(base_T_child).all():
        return []
    if any(frame[1] == child for frame in static_transforms(rig)):
        child = flange_frame(rig)
        base_T_child = base_T_child @ poses.invert(rig.arm.flange_T_tool.matrix)
    frames = [(rig.arm.base_frame, child, base_T_child)]
    data = codec.encode_transforms(frames, codec.stamp_ns(pose.data))
    return [Message(transform_topics(rig)[0], codec.TRANSFORMS, data, 0)]


def main(node: Node, rig: Rig, _: dict[str, Any]) -> None:
    outlet, fixed = Outlet(node), fixed_frames(rig)
    outlet.declare(fixed.topic, fixed.type, latched=True)
    outlet.publish([fixed])
    # Someone else's arm driver comes with its own transforms.
    intake = Intake(node, rig, [rig.arm.pose.topic] if rig.arm.driver and rig.arm.pose else [], 1)
    while True:
        for pose in intake.drain():
            outlet.publish(moving_frame(rig, pose))
        spin_once(node, POLL_S)


if __name__ == "__main__":
    run("transforms", main)
