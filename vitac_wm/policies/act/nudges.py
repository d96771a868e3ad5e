"""Examples of being a little off course, made from the wrist camera's pictures.

Demonstrations are always on course, so they teach "go straight down" and never "line up first".
A nudge moves the tool sideways and turns it. The scene in the wrist picture is warped to match,
the fingers and what they hold stay put, and the commands lead back to the demonstration.
"""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from scipy.ndimage import binary_dilation, binary_opening, distance_transform_edt

from vitac_wm.geometry import poses
from vitac_wm.geometry.images import Size, fit_intrinsics
from vitac_wm.rig.schema import Stream

NUDGE_M, NUDGE_RAD = 0.006, 0.1  # standard deviations, of the largest nudges
STEPS_TO_RETURN = 4
STEADY_WIDTH_M = 0.0003  # a step's change, for the gripper to count as still
CLOSED_BY_M = 0.005
LEAST_TRAVEL_M, CLEAR_OF_ENDS_M = 0.03, 0.025
STEADY_LEVELS = 40
LEAST_SCENE_SHARE = 0.25
PLANE_DEPTHS_M = (0.0, 0.01, 0.02, 0.03, 0.045, 0.06, 0.09, 0.14)
FRAMES_LOOKED_AT = 24


@dataclass(frozen=True)
class WristCamera:
    role: str
    k: np.ndarray
    tool_T_camera: np.ndarray

    @classmethod
    def of(cls, role: str, stream: Stream, size: Size) -> "WristCamera | None":
        """None unless it is a calibrated camera on the tool."""
        lens, mount, stored = stream.intrinsics, stream.parent_T_camera, stream.stored_size
        if not (stream.kind == "camera" and stream.parent == "tool"):
            return None
        if not (lens and mount and stream.size and stored):
            return None
        k = fit_intrinsics(lens.matrix, stream.size, stored, stream.store.crop)
        return cls(role, fit_intrinsics(k, stored, size), mount.matrix)

    def warp(
        self, image: np.ndarray, base_T_tool: np.ndarray, base_T_moved: np.ndarray, plane_m: float
    ) -> np.ndarray:
        """The picture from the moved tool, if all that it shows lay level at that height."""
        source, moved = base_T_tool @ self.tool_T_camera, base_T_moved @ self.tool_T_camera
        # A ray meets the plane at a multiple of itself, so this is linear in homogeneous pixels.
        height_m = np.copysign(max(abs(plane_m - moved[2, 3]), 0.01), plane_m - moved[2, 3])
        parallax = np.outer(moved[:3, 3] - source[:3, 3], (0, 0, 1 / height_m))
        rays = source[:3, :3].T @ (np.eye(3) + parallax) @ moved[:3, :3]
        return cv2.warpPerspective(
            image,
            self.k @ rays @ np.linalg.inv(self.k),
            image.shape[1::-1],
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )


@dataclass(frozen=True)
class Grip:
    """A stretch with the gripper still, in which what is steady in the picture rides along."""

    camera: WristCamera
    steps: np.ndarray
    riding: np.ndarray  # for each pixel
    nearest_scene: np.ndarray  # for each pixel, the flat index of the nearest that is not riding
    plane_m: float

    def nudged(
        self, image: np.ndarray, base_T_tool: np.ndarray, base_T_moved: np.ndarray
    ) -> np.ndarray:
        scene = image.reshape(-1, 3).take(self.nearest_scene, axis=0)
        scene = self.camera.warp(scene, base_T_tool, base_T_moved, self.plane_m)
        return cv2.copyTo(image, self.riding, scene)


def find_grips(camera: WristCamera, records: np.ndarray, usable: np.ndarray) -> list[Grip]:
    steps = np.flatnonzero(usable)
    changes = abs(np.diff(records["state"]["gripper_m"][steps])) > STEADY_WIDTH_M
    stretches = np.split(steps, np.flatnonzero(changes) + 1)
    found = (_grip(camera, records, stretch) for stretch in stretches if len(stretch) > 2)
    return [grip for grip in found if grip]


def _grip(camera: WristCamera, records: np.ndarray, steps: np.ndarray) -> Grip | None:
    some = steps[:: -(-len(steps) // FRAMES_LOOKED_AT)]
    tools, widths_m = records["state"]["base_T_tool"][some], records["state"]["gripper_m"]
    places, frames = tools[:, :3, 3], records["frames"][camera.role][some]
    # A held object's tip may be hidden where it is picked up and where it is put.
    is_holding = widths_m[steps[0]] < np.nanmax(widths_m[: steps[0] + 1]) - CLOSED_BY_M
    from_ends_m = np.linalg.norm(places[:, None] - places[[0, -1]], axis=-1).min(1)
    clear = from_ends_m >= (CLEAR_OF_ENDS_M if is_holding else 0)
    if not clear.any() or np.linalg.norm(np.ptp(places[clear], axis=0)) < LEAST_TRAVEL_M:
        return None
    riding = _riding(frames[clear])
    if 1 - riding.mean() < LEAST_SCENE_SHARE:
        return None
    rows, columns = distance_transform_edt(riding, return_distances=False, return_indices=True)
    scene = 1 - riding

    def misfit(plane_m: float) -> float:
        late = pairwise(range(len(some) // 3, len(some), 2))
        warped = ((camera.warp(frames[a], tools[a], tools[b], plane_m), b) for a, b in late)
        return sum(cv2.norm(image, frames[b], cv2.NORM_L1, scene) for image, b in warped)

    plane_m = min((tools[:, 2, 3].min() - depth_m for depth_m in PLANE_DEPTHS_M), key=misfit)
    return Grip(camera, steps, riding, rows * riding.shape[1] + columns, plane_m)


def _riding(frames: np.ndarray) -> np.ndarray:
    """The pixels that stay the same while the tool travels, other than those of a plain table."""
    steady = (np.ptp(frames, axis=0) < STEADY_LEVELS).all(-1)
    colours = np.ravel_multi_index(tuple(np.moveaxis(frames // 16, -1, 0)), (16, 16, 16))
    table = frames[colours == np.bincount(colours.ravel()).argmax()].mean(0)
    steady &= (abs(frames[0] - table) > STEADY_LEVELS / 2).any(-1)
    # An edge pixel of a held object changes with what is behind it, and rides along all the same.
    return binary_dilation(binary_opening(steady, np.ones((2, 2))), np.ones((3, 3))).view(np.uint8)


def draw_nudges(base_T_tool: np.ndarray, steps: int, rng: np.random.Generator) -> np.ndarray:
    """(batch, 1 + steps, 4, 4) moves in the base frame: each nudge, then what is left of it."""
    count = len(base_T_tool)
    size = rng.uniform(0.1, 1, (count, 1, 1))
    left = (1 - np.arange(1 + steps) / STEPS_TO_RETURN).clip(0)[:, None]
    shift = size * left * rng.normal(0, (NUDGE_M, NUDGE_M, 0), (count, 1, 3))
    turn = size * left * rng.normal(0, (0, 0, NUDGE_RAD), (count, 1, 3))
    moves, pivot = poses.from_rotvec(shift, turn), base_T_tool[:, None, :3, 3:]
    moves[..., :3, 3:] += pivot - moves[..., :3, :3] @ pivot
    return moves
