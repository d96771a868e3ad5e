"""A calibrated rig's frames, as ROS's transform tree takes them."""

import shlex
from pathlib import Path

import numpy as np

from vitac_bringup.rigs import load_rig
from vitac_calibration.results import tool_definition
from vitac_wm.episodes.steps import optical_frame
from vitac_wm.episodes.writer import static_frames
from vitac_wm.geometry import poses
from vitac_wm.rig import Rig


def flange_frame(rig: Rig) -> str:
    """As Franka's descriptions name it."""
    return f"{rig.arm.base_frame.removesuffix('0')}8"


def static_transforms(rig: Rig) -> list[tuple[str, str, np.ndarray]]:
    """(parent, child, parent_T_child), with one parent for each frame."""
    frames = []
    if tool_definition(rig) and rig.arm.tool_frame == "tool":  # a name that no URDF provides
        frames.append((flange_frame(rig), rig.arm.tool_frame, rig.arm.flange_T_tool.matrix))
    frames += static_frames(rig)
    for role, stream in rig.streams.items():
        # Two eyes of one camera share a root, which the first places.
        if (
            stream.parent_T_camera
            and stream.root
            and all(stream.root.frame != f[1] for f in frames)
        ):
            camera_T_root = poses.invert(stream.root.root_T_camera.matrix)
            frames.append((optical_frame(role), stream.root.frame, camera_T_root))
    return frames


def publisher_commands(rig: str | Path) -> list[str]:
    commands = []
    for parent, child, pose in static_transforms(load_rig(rig)):
        values = zip(
            ["x", "y", "z", "qx", "qy", "qz", "qw"],
            (*pose[:3, 3], *poses.quaternion(pose)),
            strict=True,
        )
        words = [word for name, value in values for word in (f"--{name}", f"{value:.6f}")]
        frames = shlex.join(["--frame-id", parent, "--child-frame-id", child])
        commands.append(f"ros2 run tf2_ros static_transform_publisher {' '.join(words)} {frames}")
    return commands
