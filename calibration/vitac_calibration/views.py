"""Each sample's board pose, with how well its corners pin it down."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from vitac_calibration.board import Corners
from vitac_calibration.handeye import Views
from vitac_calibration.samples import Samples
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.images import Size
from vitac_wm.rig.schema import Intrinsics

# Poses that come without a lens are weighted as this one would have seen them.
USUAL_LENS = Intrinsics(fx=800, fy=800, cx=0, cy=0)
LENS_TERMS = 8  # fx, fy, cx, cy, k1, k2, p1, p2; a small board cannot tell k3


def project(points: np.ndarray, pose: np.ndarray, lens: Intrinsics | None) -> np.ndarray:
    return _project(points @ pose[:3, :3].T + pose[:3, 3], lens or USUAL_LENS)[0]


def _project(in_camera: np.ndarray, lens: Intrinsics) -> tuple[np.ndarray, np.ndarray]:
    zero = np.zeros(3)
    pixels, slopes = cv2.projectPoints(
        in_camera, zero, zero, lens.matrix, np.array(lens.distortion)
    )
    return pixels.reshape(-1, 2), slopes


def locate(corners: Corners, lens: Intrinsics) -> tuple[np.ndarray, Corners]:
    """The pose of the corners' frame in the camera's, and the corners that agree with it."""
    optics = lens.matrix, np.array(lens.distortion)
    for _ in range(3):
        _, turn, shift = cv2.solvePnP(*corners, *optics, flags=cv2.SOLVEPNP_IPPE)
        turn, shift = cv2.solvePnPRefineLM(*corners, *optics, turn, shift)
        pose = poses.from_rotvec(shift.ravel(), turn)
        misses = np.linalg.norm(project(corners.points, pose, lens) - corners.pixels, axis=1)
        good = misses <= max(4 * np.median(misses), 0.1)
        if good.all() or good.sum() < 10:
            break
        corners = Corners(corners.points[good], corners.pixels[good])
    return pose, corners


def fit_lens(sightings: Sequence[Corners], size: Size) -> Intrinsics:
    if len(sightings) < 5:
        raise VitacError("fitting the intrinsics takes 5 pictures of the board; give `intrinsics`")
    points, pixels = (
        [part.astype(np.float32) for part in parts] for parts in zip(*sightings, strict=True)
    )
    k, d = cv2.calibrateCamera(points, pixels, size, None, None, flags=cv2.CALIB_FIX_K3)[1:3]
    return Intrinsics.of(k, d)


def changed_lens(lens: Intrinsics, change: np.ndarray) -> Intrinsics:
    k = lens.matrix
    k[(0, 1, 0, 1), (0, 1, 2, 2)] += change[:4]
    return Intrinsics.of(k, np.add(lens.distortion, (*change[4:], 0)))


def measure(
    samples: Samples,
    numbers: Sequence[int],
    found: Mapping[int, Corners],
    lens: Intrinsics | None,
    fits_lens: bool,
) -> tuple[Views, list[Corners]]:
    """Also each sample's corners about the board's centre; for a bare pose, where they would be."""
    assert samples.board
    centre, lens, terms = samples.board.centre, lens or USUAL_LENS, LENS_TERMS * fits_lens
    seen, spreads, slopes, sighted, misses = [], [], [], [], []
    known = np.zeros((terms, terms))
    for number in numbers:
        if number in found:
            corners = Corners(found[number].points - centre, found[number].pixels)
            pose, corners = locate(corners, lens)
        else:
            pose = np.array(samples.samples[number].camera_T_board) @ poses.from_rpy(centre)
            points = samples.board.points - centre
            corners = Corners(points, project(points, pose, lens))
        arms = corners.points @ pose[:3, :3].T
        pixels, by_all = _project(arms + pose[:3, 3], lens)
        by_shift, by_lens = by_all[:, 3:6], by_all[:, 6 : 6 + terms] * (number in found)
        by_pose = np.hstack([by_shift, np.cross(arms.repeat(2, axis=0), by_shift)])
        spread = np.linalg.pinv(by_pose.T @ by_pose)
        slope = -spread @ by_pose.T @ by_lens
        known += by_lens.T @ (by_lens + by_pose @ slope)
        misses.append(np.square(pixels - corners.pixels).sum() / (pixels.size - 6 or 1))
        seen.append(pose)
        spreads.append(spread)
        slopes.append(slope)
        sighted.append(corners)
    usual = max(
        np.median([m for n, m in zip(numbers, misses, strict=True) if n in found] or 0), 1e-4
    )
    # A blurred or half-hidden board counts for less.
    spread = np.array(spreads) * np.maximum(np.array(misses) / usual, 1)[:, None, None]
    tool = samples.base_T_tool[list(numbers)]
    return Views(
        samples.mount, tool, np.array(seen), spread, np.array(slopes), known / usual
    ), sighted
