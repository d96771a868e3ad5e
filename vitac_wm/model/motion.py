"""Robot state and commands as the numbers that the model takes and gives.

Both are kept as structured arrays, in which whatever is unknown is not a number.
"""

from collections.abc import Sequence

import numpy as np

from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action, RobotState, relative_actions

COMMAND = np.dtype([("base_T_tool", "f8", (4, 4)), ("gripper_m", "f8")])
STATE = np.dtype([*COMMAND.descr, ("joints", "f8", (7,)), ("wrench", "f8", (6,))])
ACTION_SIZE, CONTEXT_SIZE, CHANGE_SIZE, TRAVEL_SIZE = 17, 23, 20, 7


def pack(values: Sequence[Action | RobotState | None], dtype: np.dtype) -> np.ndarray:
    packed = np.full(len(values), np.nan, dtype)
    for row, value in zip(packed, values, strict=True):
        for name in dtype.names or ():
            if (part := getattr(value, name, None)) is not None:
                row[name] = part
    return packed


def unpack_state(row: np.ndarray) -> RobotState:
    joints, wrench = (None if np.isnan(row[n]).any() else row[n] for n in ("joints", "wrench"))
    return RobotState(row["base_T_tool"], float(row["gripper_m"]), joints, wrench)


def context_features(first: np.ndarray) -> np.ndarray:
    """(batch,) states to (batch, CONTEXT_SIZE)."""
    pose = first["base_T_tool"]
    parts = pose[:, :3, 3], pose[:, :3, 0], pose[:, :3, 1], first["gripper_m"][:, None]
    return np.hstack([*parts, first["joints"], first["wrench"]])


def travel_features(earlier: np.ndarray, now: np.ndarray) -> np.ndarray:
    """(batch, TRAVEL_SIZE): how the hand has moved since an earlier state."""
    moved = poses.invert(earlier["base_T_tool"]) @ now["base_T_tool"]
    closed = now["gripper_m"] - earlier["gripper_m"]
    return np.hstack([moved[:, :3, 3], poses.rotvec(moved), closed[:, None]])


def action_features(first: np.ndarray, commands: np.ndarray) -> np.ndarray:
    """(batch, horizon, ACTION_SIZE), from the window's first state and no later one.

    `commands` is (batch, 1 + horizon): the one in force at the first frame, then the window's.
    Each is given relative to the one before, as an offset from the first pose, and as a position.
    """
    targets, gripper_m = commands["base_T_tool"], commands["gripper_m"]
    offsets = poses.invert(first["base_T_tool"])[:, None] @ targets[:, 1:]
    parts = offsets[..., :3, 3], poses.rotvec(offsets), targets[:, 1:, :3, 3]
    closing = np.diff(gripper_m)[..., None]
    return np.concatenate([relative_actions(targets, gripper_m), *parts, closing], axis=-1)


def state_changes(states: np.ndarray, commands: np.ndarray) -> np.ndarray:
    """What the model predicts of the robot: (batch, horizon, CHANGE_SIZE).

    The pose is given as its lag behind the command, which is small and shows a jam at once.
    """
    lag = poses.invert(commands["base_T_tool"][:, 1:]) @ states["base_T_tool"][:, 1:]
    gripper, joints = (
        states[name][:, 1:] - states[name][:, :1] for name in ("gripper_m", "joints")
    )
    parts = lag[..., :3, 3], poses.rotvec(lag), gripper[..., None], joints, states["wrench"][:, 1:]
    return np.concatenate(parts, axis=-1)


def apply_changes(first: np.ndarray, commands: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The inverse of `state_changes`. What the first state lacks stays unknown."""
    shift, turn, gripper, joints, wrench = np.split(changes, [3, 6, 7, 14], axis=-1)
    states = np.empty(changes.shape[:2], STATE)
    states["base_T_tool"] = commands["base_T_tool"][:, 1:] @ poses.from_rotvec(shift, turn)
    states["gripper_m"] = (first["gripper_m"][:, None] + gripper[..., 0]).clip(0)
    states["joints"] = first["joints"][:, None] + joints
    states["wrench"] = np.where(np.isnan(first["wrench"][:, None]), np.nan, wrench)
    return states
