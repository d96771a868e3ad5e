"""Rigid transforms as (..., 4, 4) arrays. Quaternions are x, y, z, w."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation


def _assemble(translation: ArrayLike, rotation: Rotation) -> np.ndarray:
    translation = np.asarray(translation, float)
    pose = np.zeros((*translation.shape[:-1], 4, 4))
    pose[..., :3, :3] = rotation.as_matrix().reshape(pose[..., :3, :3].shape)
    pose[..., :3, 3] = translation
    pose[..., 3, 3] = 1.0
    return pose


def _rotation(pose: np.ndarray) -> Rotation:
    return Rotation.from_matrix(pose[..., :3, :3].reshape(-1, 3, 3))


def _rows(values: ArrayLike, width: int) -> np.ndarray:
    return np.array(values, float).reshape(-1, width)


def from_quaternion(translation: ArrayLike, quaternion: ArrayLike) -> np.ndarray:
    return _assemble(translation, Rotation.from_quat(_rows(quaternion, 4)))


def from_rpy(translation: ArrayLike, roll_pitch_yaw: ArrayLike = (0, 0, 0)) -> np.ndarray:
    """R = Rz(yaw) Ry(pitch) Rx(roll)."""
    return _assemble(translation, Rotation.from_euler("xyz", _rows(roll_pitch_yaw, 3)))


def from_rotvec(translation: ArrayLike, rotation_vector: ArrayLike) -> np.ndarray:
    return _assemble(translation, Rotation.from_rotvec(_rows(rotation_vector, 3)))


def quaternion(pose: np.ndarray) -> np.ndarray:
    return _rotation(pose).as_quat().reshape(*pose.shape[:-2], 4)


def rpy(pose: np.ndarray) -> np.ndarray:
    return _rotation(pose).as_euler("xyz").reshape(*pose.shape[:-2], 3)


def rotvec(pose: np.ndarray) -> np.ndarray:
    return _rotation(pose).as_rotvec().reshape(*pose.shape[:-2], 3)


def heading(pose: np.ndarray) -> np.ndarray:
    """The angle of its x axis about the vertical."""
    return np.arctan2(pose[..., 1, 0], pose[..., 0, 0])


def why_not_rigid(pose: np.ndarray) -> str:
    """Nothing, for a finite 4×4 matrix that is a transform but for rounding."""
    if np.abs(pose[3] - (0, 0, 0, 1)).max() > 1e-6:
        return "the last row must be 0, 0, 0, 1; is the matrix transposed?"
    turn = pose[:3, :3]
    if np.abs(turn @ turn.T - np.eye(3)).max() > 0.01 or np.linalg.det(turn) < 0:
        return "its upper left 3×3 is no rotation"
    return ""


def invert(a_T_b: np.ndarray) -> np.ndarray:
    b_T_a = np.array(a_T_b)
    b_T_a[..., :3, :3] = np.swapaxes(a_T_b[..., :3, :3], -1, -2)
    b_T_a[..., :3, 3:] = -b_T_a[..., :3, :3] @ a_T_b[..., :3, 3:]
    return b_T_a


def interpolate(start: np.ndarray, end: np.ndarray, share: ArrayLike) -> np.ndarray:
    """The pose `share` of the way along a line and the shortest turn; one pose for each share."""
    step = invert(start) @ end
    share = np.asarray(share, float)[..., None]
    return start @ from_rotvec(share * step[:3, 3], share * rotvec(step))


def look_at(eye: ArrayLike, target: ArrayLike, up: ArrayLike) -> np.ndarray:
    """The optical frame (z forward, x right, y down) of a camera at `eye`."""
    forward = np.subtract(target, eye)
    right = np.cross(forward, np.asarray(up))
    axes = np.column_stack([right, np.cross(forward, right), forward])
    return _assemble(eye, Rotation.from_matrix(axes / np.linalg.norm(axes, axis=0)))
