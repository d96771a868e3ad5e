"""The Franka arm's kinematics, which the Panda and the FR3 share."""

import numpy as np
from numpy.typing import ArrayLike

from vitac_wm.geometry import poses

# Modified Denavit-Hartenberg rows (a, d, alpha): each link is Rx(alpha) Tx(a) Rz(q) Tz(d).
_DH = np.array(
    [
        (0.0, 0.333, 0.0),
        (0.0, 0.0, -np.pi / 2),
        (0.0, 0.316, np.pi / 2),
        (0.0825, 0.0, np.pi / 2),
        (-0.0825, 0.384, -np.pi / 2),
        (0.0, 0.0, np.pi / 2),
        (0.088, 0.0, np.pi / 2),
    ]
)
#: Each link in its parent at a joint angle of zero. Joints turn about the link's z.
PARENT_T_LINK = np.stack(
    [poses.from_rpy((0, 0, 0), (alpha, 0, 0)) @ poses.from_rpy((a, 0, d)) for a, d, alpha in _DH]
)
LINK7_T_FLANGE = poses.from_rpy((0, 0, 0.107))

PANDA_JOINT_MIN = (-2.8973, -1.7628, -2.8973, -3.0718, -2.8973, -0.0175, -2.8973)
PANDA_JOINT_MAX = (2.8973, 1.7628, 2.8973, -0.0698, 2.8973, 3.7525, 2.8973)
JOINT_TORQUES_NM = (87, 87, 87, 87, 12, 12, 12)
HOME = np.array([0.0, -0.785, 0.0, -2.356, 0.0, 1.571, 0.785])


def link_poses(joints: ArrayLike) -> np.ndarray:
    """base_T_link, (..., 7, 4, 4), for joint angles (..., 7)."""
    angles = np.asarray(joints, float)
    turns = np.zeros((*angles.shape, 4, 4))
    turns[..., 0, 0] = turns[..., 1, 1] = np.cos(angles)
    turns[..., 1, 0] = np.sin(angles)
    turns[..., 0, 1] = -turns[..., 1, 0]
    turns[..., 2, 2] = turns[..., 3, 3] = 1.0
    links = PARENT_T_LINK @ turns
    for link in range(1, 7):
        links[..., link, :, :] = links[..., link - 1, :, :] @ links[..., link, :, :]
    return links


def forward(joints: ArrayLike) -> np.ndarray:
    """base_T_flange, (..., 4, 4)."""
    return link_poses(joints)[..., 6, :, :] @ LINK7_T_FLANGE


def inverse(base_T_flange: np.ndarray, guess: np.ndarray = HOME) -> np.ndarray | None:
    """Joint angles near `guess` that reach a pose, or None if the search finds none."""
    joints = guess
    for _ in range(100):
        links = link_poses(joints)
        reached = links[6] @ LINK7_T_FLANGE
        turn = poses.rotvec(base_T_flange @ poses.invert(reached))
        error = np.concatenate([base_T_flange[:3, 3] - reached[:3, 3], turn])
        if np.abs(error).max() < 1e-8:
            return joints
        axes = links[:, :3, 2]
        jacobian = np.hstack([np.cross(axes, reached[:3, 3] - links[:, :3, 3]), axes]).T
        step = jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + 1e-4 * np.eye(6), error)
        joints = np.clip(joints + step.clip(-0.3, 0.3), PANDA_JOINT_MIN, PANDA_JOINT_MAX)
    return None
