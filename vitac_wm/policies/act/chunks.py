"""The robot's state and a chunk of commands, as the numbers that the network takes and gives."""

import numpy as np

from vitac_wm.geometry import poses

STATE_SIZE, ACTION_SIZE = 10, 7
# Offsets are linear up to about these sizes and logarithmic beyond, so that the last millimetre
# of an approach counts for more than one in its middle.
FINE_M, FINE_RAD = 0.008, 0.06
GRIPPER_UNIT_M = 0.05


def state_features(states: np.ndarray) -> np.ndarray:
    """(batch,) packed states to (batch, STATE_SIZE)."""
    pose = states["base_T_tool"]
    parts = pose[:, :3, 3], pose[:, :3, 0], pose[:, :3, 1], states["gripper_m"][:, None]
    return np.hstack(parts).astype(np.float32)


def encode_chunks(base_T_tool: np.ndarray, commands: np.ndarray) -> np.ndarray:
    """(batch, steps) packed commands as offsets from each measured pose, in the tool's frame."""
    offsets = poses.invert(base_T_tool)[:, None] @ commands["base_T_tool"]
    parts = (
        np.arcsinh(offsets[..., :3, 3] / FINE_M),
        np.arcsinh(poses.rotvec(offsets) / FINE_RAD),
        commands["gripper_m"][..., None] / GRIPPER_UNIT_M,
    )
    return np.concatenate(parts, axis=-1, dtype=np.float32)


def decode_chunks(base_T_tool: np.ndarray, chunks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `encode_chunks`: (batch, steps) target poses and gripper widths."""
    shift, turn, gripper = np.split(chunks.astype(float), [3, 6], axis=-1)
    offsets = poses.from_rotvec(np.sinh(shift) * FINE_M, np.sinh(turn) * FINE_RAD)
    return base_T_tool[:, None] @ offsets, (gripper[..., 0] * GRIPPER_UNIT_M).clip(0)
