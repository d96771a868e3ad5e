"""What a camera on the hand would see of the episode's first frames, if the scene were flat.

A small network is poor at perspective, and so puts things where the commands suggest. Given these
views for a few heights, it need only choose among them, and things stay where they were seen.
"""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from vitac_wm.geometry.images import Size, fit_intrinsics, size_of
from vitac_wm.model.config import is_calibrated
from vitac_wm.model.sensor_pose import calibration_of
from vitac_wm.rig import Rig

UNSEEN = 128  # grey
#: For turning and for moving: the shares of the way to this command and to the last, in a step.
FOLLOWING_SIZE = 4
_PARTS = np.s_[..., :3, :3], np.s_[..., :3, 3:]


def fit_following(states: np.ndarray, commands: np.ndarray) -> np.ndarray:
    """How the arm follows its commands where nothing holds it back, from (batch, time) of each."""
    measured, targets, shares = states["base_T_tool"], commands["base_T_tool"], []
    is_moving = np.abs(np.diff(measured, axis=1)[..., :3, 3]).max(-1) > 1e-3
    for part in _PARTS:
        moved, *ways = (
            (ahead - measured[:, :-1])[is_moving][part].ravel()
            for ahead in (measured[:, 1:], targets[:, 1:], targets[:, :-1])
        )
        found = np.linalg.lstsq(np.transpose(ways), moved, rcond=None)[0].clip(0)
        shares += [*found / max(1.0, found.sum())]
    return np.array(shares)


def expected_poses(first: np.ndarray, commands: np.ndarray, following: np.ndarray) -> np.ndarray:
    """(batch, horizon, 4, 4), from the window's first state and no later one."""
    gains, targets, path = np.zeros((2, 4, 4)), commands["base_T_tool"], [first["base_T_tool"]]
    for part, shares in zip(_PARTS, following.reshape(2, 2, 1, 1), strict=True):
        gains[part] = shares
    for step in range(1, targets.shape[1]):
        now, before = targets[:, step] - path[-1], targets[:, step - 1] - path[-1]
        path.append(path[-1] + gains[0] * now + gains[1] * before)
    return np.stack(path[1:], axis=1)


def reprojected(
    pictures: Mapping[str, np.ndarray],
    rig: Rig | None,
    role: str,
    taken_at: np.ndarray,
    later: np.ndarray,
    heights_m: Sequence[float],
) -> np.ndarray:
    """(time, heights, h, w, 3), from the tool's pose at `pictures`, and its later ones.

    Other calibrated cameras fill in what this one did not see.
    """
    size = size_of(pictures[role])
    # The pseudo-inverse, since a camera may lie in a plane.
    plane_from_view = np.linalg.pinv(_pixel_from_plane(rig, role, size, later, heights_m))
    views = np.full((len(later), len(heights_m), *pictures[role].shape), UNSEEN, np.uint8)
    others = [other for other in pictures if other != role and rig and is_calibrated(rig, other)]
    for source in (*others, role):
        picture = pictures[source]
        seen = _pixel_from_plane(rig, source, size_of(picture), taken_at[None], heights_m)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        for view, warp in zip(
            views.reshape(-1, *views.shape[2:]),
            (seen @ plane_from_view).reshape(-1, 3, 3),
            strict=True,
        ):
            cv2.warpPerspective(picture, warp, size, view, flags, cv2.BORDER_TRANSPARENT)
    return views


def _pixel_from_plane(
    rig: Rig | None, role: str, size: Size, base_T_tool: np.ndarray, heights_m: Sequence[float]
) -> np.ndarray:
    """(poses, heights, 3, 3). The lens's distortion is left for the network to learn."""
    camera = calibration_of(rig, role)
    parent_T_base = np.eye(4)[None] if camera.is_fixed else np.linalg.inv(base_T_tool)
    base_from_plane = np.array([[[1, 0, 0], [0, 1, 0], [0, 0, z], [0, 0, 1]] for z in heights_m])
    k = fit_intrinsics(camera.k, camera.size, size)
    return k @ (camera.camera_T_parent @ parent_T_base)[:, None, :3] @ base_from_plane
