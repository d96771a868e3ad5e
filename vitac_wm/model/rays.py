"""The lines along which a calibrated camera sees each cell of its picture."""

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from vitac_wm.geometry import poses
from vitac_wm.geometry.images import Size, fit_intrinsics
from vitac_wm.model.sensor_pose import calibration_of
from vitac_wm.rig import Rig


def camera_rays(rig: Rig | None, role: str, size: Size) -> np.ndarray:
    """(h, w, 3): each pixel's direction in the camera's frame."""
    camera = calibration_of(rig, role)
    k = fit_intrinsics(camera.k, camera.size, size)
    return _rays(tuple(k.ravel()), tuple(camera.distortion), size)


@lru_cache(maxsize=64)
def _rays(k: Sequence[float], distortion: Sequence[float], size: Size) -> np.ndarray:
    pixels = np.stack(np.meshgrid(*map(np.arange, size)), axis=-1).astype(np.float32)
    ideal = cv2.undistortPoints(
        pixels.reshape(-1, 1, 2), np.reshape(k, (3, 3)), np.array(distortion)
    )
    return np.dstack([ideal.reshape(pixels.shape), np.ones(size[::-1], np.float32)])


def base_T_camera(rig: Rig | None, role: str, base_T_tool: np.ndarray) -> np.ndarray:
    camera = calibration_of(rig, role)
    parent = np.broadcast_to(np.eye(4), base_T_tool.shape) if camera.is_fixed else base_T_tool
    return parent @ poses.invert(camera.camera_T_parent)


def at_cells(rays: np.ndarray, cell_px: int) -> np.ndarray:
    """(cells, 3), through the middle of each."""
    size = rays.shape[1] // cell_px, rays.shape[0] // cell_px
    return cv2.resize(rays, size, interpolation=cv2.INTER_AREA).reshape(-1, 3)
