"""Writes an episode from arrays with one row for each step, for data in any other layout."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from vitac_wm.episodes.header import Header, Outcome
from vitac_wm.episodes.steps import Observation, Step
from vitac_wm.episodes.writer import write_episode
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.geometry.images import size_of
from vitac_wm.rig import standard_rig

# Wider than any gripper, and narrower than a width in millimetres or as a share of its travel.
MAX_WIDTH_M = 0.3


def write_arrays(
    folder: str | Path,
    *,
    task: str,
    rate_hz: float,
    images: Mapping[str, Sequence[np.ndarray] | np.ndarray],
    gripper_m: ArrayLike,
    joints: ArrayLike | None = None,
    base_T_tool: ArrayLike | None = None,
    target_gripper_m: ArrayLike | None = None,
    target_joints: ArrayLike | None = None,
    target_base_T_tool: ArrayLike | None = None,
    outcome: Outcome | None = None,
    instruction: str = "",
) -> Path:
    """`images` are RGB uint8 by role. Give Franka `joints` (T, 7), poses (T, 4, 4), or both.

    Row k of a target is the command issued after observation k. Without targets, measured motion
    stands in. From joints alone, the tool is the flange.
    """
    if joints is None and base_T_tool is None:
        raise VitacError("an episode needs `joints` or `base_T_tool`")
    count = len(np.atleast_1d(base_T_tool if joints is None else joints))  # type: ignore[arg-type]
    if not count:
        raise VitacError("an episode needs at least one step")
    for role, frames in images.items():
        if len(frames) != count:
            raise VitacError(f"{role} has {len(frames)} frames for {count} steps")
    states = [RobotState(*row) for row in _rows("", count, base_T_tool, gripper_m, joints)]
    actions: list[Action | None] = [None] * count
    if target_joints is not None or target_base_T_tool is not None:
        if target_base_T_tool is None and base_T_tool is not None:
            raise VitacError("with `base_T_tool`, give `target_base_T_tool` too, for the same tool")
        targets = _rows("target_", count, target_base_T_tool, target_gripper_m, target_joints)
        actions[1:] = [Action(*row) for row in targets][:-1]
    elif target_gripper_m is not None:
        raise VitacError("`target_gripper_m` needs `target_joints` or `target_base_T_tool`")
    arm = {"pose": "tool_pose", "joints": None if joints is None else "joint_states"}
    rig = standard_rig("arrays", rate_hz, {r: size_of(f[0]) for r, f in images.items()}, arm=arm)
    header = Header(rig=rig, task=task, instruction=instruction, source="import")
    steps = (
        Step(
            Observation({role: frames[k] for role, frames in images.items()}, state), applied=action
        )
        for k, (state, action) in enumerate(zip(states, actions, strict=True))
    )
    return write_episode(folder, header, steps, outcome)


def _rows(
    prefix: str,
    count: int,
    poses: ArrayLike | None,
    widths: ArrayLike | None,
    joints: ArrayLike | None,
) -> Iterator[tuple[np.ndarray, float, np.ndarray | None]]:
    def checked(name: str, values: ArrayLike | None, *shape: int) -> np.ndarray:
        if (array := np.asarray(values, float)).shape != (count, *shape):
            raise VitacError(f"{prefix}{name} must have shape {(count, *shape)}, not {array.shape}")
        return array

    widths_m = checked("gripper_m", widths)
    if (np.abs(widths_m) > MAX_WIDTH_M).any():
        raise VitacError(
            f"{prefix}gripper_m is the opening in metres, not up to {widths_m.max():g}"
        )
    if joints is None:
        return zip(checked("base_T_tool", poses, 4, 4), widths_m, [None] * count, strict=True)
    angles = checked("joints", joints, 7)
    tools = kinematics.forward(angles) if poses is None else checked("base_T_tool", poses, 4, 4)
    return zip(tools, widths_m, angles, strict=True)
