"""The three ways to tell the model where the tactile sensors are in each camera's picture.

A heatmap or a mask is an input, placed by the commands, since a measured pose would reveal a jam.
Drawn dots are part of the pictures, and so a target: they follow the measured pose.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.images import Size, fit_intrinsics
from vitac_wm.model.config import Design, StreamInput
from vitac_wm.rig import Rig

#: Input values for each latent pixel: one or two for each finger.
CHANNELS = {"heatmap": 2, "heatmap-depth": 4, "mask": 2}
# σ is in cells of the study's heatmap, which has this many across a picture.
CELLS = 16
DOT_RADIUS_CELLS = 0.5
DOT_COLOURS = (255, 0, 255), (0, 255, 255)
NEAREST_M = 0.01
SAMPLES = 4  # across a latent pixel


class Calibration(NamedTuple):
    k: np.ndarray  # of the stored picture
    size: Size
    distortion: np.ndarray
    camera_T_parent: np.ndarray
    is_fixed: bool


def calibration_of(rig: Rig | None, role: str) -> Calibration:
    if rig is None:
        raise VitacError(f"this model needs the calibration of {role}; give Imagination the rig")
    stream = rig.streams[role]
    if not (stream.intrinsics and stream.size and stream.parent_T_camera):
        raise VitacError(
            f"this model needs the size, intrinsics and pose of {role}; "
            "`vitac calibrate` finds them, and `vitac calibrate attach` adds them to episodes"
        )
    stored, lens = stream.stored_size or stream.size, stream.intrinsics
    k = fit_intrinsics(lens.matrix, stream.size, stored, stream.store.crop)
    camera_T_parent = poses.invert(stream.parent_T_camera.matrix)
    return Calibration(
        k, stored, np.array(lens.distortion), camera_T_parent, stream.parent == "base"
    )


def project(rig: Rig | None, role: str, size: Size, hands: np.ndarray) -> np.ndarray:
    """States or commands (time,) to (time, finger, 3): column, row and depth, at the model's size.

    The sensors are on the tool's y axis, half the gripper's width to either side.
    """
    camera, points = calibration_of(rig, role), np.zeros((len(hands), 4, 2))
    points[:, 1], points[:, 3] = np.outer(hands["gripper_m"], (-0.5, 0.5)), 1
    if camera.is_fixed:
        points = hands["base_T_tool"] @ points
    seen = np.nan_to_num(camera.camera_T_parent @ points)[:, :3].swapaxes(1, 2)
    k, still = fit_intrinsics(camera.k, camera.size, size), np.zeros(3)
    pixels, _ = cv2.projectPoints(
        np.ascontiguousarray(seen.reshape(-1, 3)), still, still, k, camera.distortion
    )
    return np.concatenate([pixels.reshape(-1, 2, 2), seen[..., 2:]], axis=-1)


def maps(
    design: Design,
    role: str,
    stream: StreamInput,
    rigs: Sequence[Rig | None],
    present: np.ndarray,
    commands: np.ndarray,
) -> np.ndarray:
    """(batch, time, h, w, CHANNELS), on the latent's grid."""
    points = np.zeros((*commands.shape, 2, 3), np.float32)
    for row in np.flatnonzero(present).tolist():
        points[row] = project(rigs[row], role, stream.size, commands[row])
    cell_px, (rows, columns) = max(stream.size) / CELLS, stream.grid

    def offsets(axis: int, count: int) -> np.ndarray:
        """(batch, time, finger, count, SAMPLES), in cells."""
        places = (np.arange(count * SAMPLES, dtype=np.float32) + 0.5) / (count * SAMPLES)
        pixels = (places * stream.size[axis] - 0.5).reshape(count, SAMPLES)
        return (pixels - points[..., axis, None, None]) / cell_px

    def profile(cells: np.ndarray) -> np.ndarray:
        if design.sensor_pose == "mask":
            return (np.abs(cells) <= 2 * DOT_RADIUS_CELLS).mean(-1, dtype=np.float32)
        return np.exp(-0.5 * np.square(cells / design.pose_sigma)).mean(-1)

    depth_m = points[:, :, None, None, :, 2]
    heat = np.einsum("btfh,btfw->bthwf", profile(offsets(1, rows)), profile(offsets(0, columns)))
    heat *= depth_m > NEAREST_M
    if design.sensor_pose == "heatmap-depth":
        return np.concatenate([heat, heat * np.log(depth_m.clip(NEAREST_M))], axis=-1)
    return heat


def drawn(frames: np.ndarray, rig: Rig | None, role: str, states: np.ndarray) -> np.ndarray:
    """A copy of (time, h, w, 3) frames, with a dot on each sensor."""
    frames, size = np.array(frames), (frames.shape[2], frames.shape[1])
    bits = 4  # of a pixel's fraction
    radius = round(DOT_RADIUS_CELLS * max(size) / CELLS * 2**bits)
    for frame, points in zip(frames, project(rig, role, size, states), strict=True):
        for (*place, depth_m), colour in zip(points, DOT_COLOURS, strict=True):
            if depth_m > NEAREST_M and np.abs(place).max() < 2 * max(size):
                centre = [round(x * 2**bits) for x in place]
                cv2.circle(frame, centre, radius, colour, cv2.FILLED, cv2.LINE_AA, bits)
    return frames
