"""Whether a camera has moved, from edges that should stand still in its picture.

For a fixed camera those are the room's and the arm's base; for a wrist camera, the gripper's.
"""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from vitac_calibration.samples import Samples, sample_picture
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import size_of
from vitac_wm.rig.results import Landmarks, Result

MOST_PICTURES, MOST_EDGES, FEWEST_EDGES = 12, 400, 30
REACH_PX = 10
FAINTEST = 2.0  # grey levels a pixel
# Fingers are near the lens, and never stop in quite the same place.
MOVED_PX = {"base": 0.6, "tool": 2.0}
MOST_MOVED, FEWEST_FOUND = 0.2, 0.4
SAME_WIDTH_M = 0.0005


@dataclass(frozen=True)
class Verdict:
    steady: bool
    found: float  # the share of the edges that are within reach of their place
    moved: float  # the share of those that have left it
    shift_px: float  # of the fifth that moved most

    def __str__(self) -> str:
        if self.found < FEWEST_FOUND:
            return f"BUMPED, or its view is blocked: only {self.found:.0%} of its landmarks show"
        state = "steady" if self.steady else "BUMPED"
        return f"{state}: {self.moved:.0%} of its landmarks moved ({self.shift_px:.1f} px)"


def _gradient(grey: np.ndarray) -> np.ndarray:
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 1.2)
    return cv2.merge([cv2.Sobel(smooth, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1))])


def _offsets(grey: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How far along its normal each edge's nearest parallel one is; not a number without one."""
    normals = np.column_stack([np.cos(edges[:, 2]), np.sin(edges[:, 2])])
    steps = np.arange(-REACH_PX - 1, REACH_PX + 2)
    places = (edges[:, None, :2] + steps[:, None] * normals[:, None]).astype(np.float32)
    gradient = cv2.remap(_gradient(grey), places, None, cv2.INTER_CUBIC)
    across = np.abs(np.einsum("nsi,ni->ns", gradient, normals))
    before, here, after = across[:, :-2], across[:, 1:-1], across[:, 2:]
    parallel = here > 0.9 * np.linalg.norm(gradient[:, 1:-1], axis=2)
    is_peak = (here > before) & (here >= after) & (here > FAINTEST) & parallel
    bend = np.minimum(before - 2 * here + after, -1e-6)
    peaks = np.where(is_peak, steps[1:-1] + (before - after) / bend / 2, np.inf)
    nearest = peaks[np.arange(len(edges)), np.abs(peaks).argmin(1)]
    return np.where(np.isfinite(nearest), nearest, np.nan)


def find_landmarks(samples: Samples, folder: Path) -> Landmarks | None:
    pictured = [sample for sample in samples.samples if sample.image]
    pictured = pictured[:: -(-len(pictured) // MOST_PICTURES) or 1]
    if len(pictured) < 5:
        return None
    greys = [sample_picture(folder, str(sample.image), grey=True) for sample in pictured]
    gradient = _gradient(np.sort(greys, axis=0)[len(greys) // 2])
    across, down = cv2.split((8 * gradient).astype(np.int16))
    is_edge = cv2.Canny(across, down, 12 * FAINTEST, 16 * FAINTEST, L2gradient=True)
    places = np.argwhere(is_edge[REACH_PX:-REACH_PX, REACH_PX:-REACH_PX]) + REACH_PX
    if not len(places):
        return None
    rows, columns = np.random.default_rng(0).permutation(places)[: 10 * MOST_EDGES].T
    angles = np.arctan2(gradient[rows, columns, 1], gradient[rows, columns, 0])
    edges = np.column_stack([columns, rows, angles])
    offsets = np.nan_to_num([_offsets(grey, edges) for grey in greys], nan=REACH_PX)
    usual = np.median(offsets, axis=0)
    still = ((np.abs(offsets - usual) < 0.4).mean(0) >= 0.75) & (np.abs(usual) < 1)
    edges[:, :2] += usual[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    if still.sum() < FEWEST_EDGES:
        return None
    widths = [sample.gripper_m for sample in pictured if sample.gripper_m is not None]
    gripper_m = float(np.median(widths)) if widths and samples.mount == "wrist" else None
    return Landmarks(edges=edges[still][:MOST_EDGES].round(3).tolist(), gripper_m=gripper_m)


def judge(result: Result, grey: np.ndarray, gripper_m: float | None = None) -> Verdict:
    if not (landmarks := result.landmarks):
        raise VitacError(
            f"{result.stream}'s calibration had no pictures with edges that held still"
        )
    if size_of(grey) != result.size:
        raise VitacError(f"{result.stream} was calibrated at {result.size}, not {size_of(grey)}")
    then_m = landmarks.gripper_m
    if then_m is not None and gripper_m is not None and abs(gripper_m - then_m) > SAME_WIDTH_M:
        raise VitacError(
            f"{result.stream} is checked against the fingers; open them to {then_m * 1000:.1f} mm, "
            f"as they were, from {gripper_m * 1000:.1f} mm"
        )
    offsets = np.abs(_offsets(grey, np.array(landmarks.edges)))
    found = offsets[np.isfinite(offsets)]
    if not len(found):
        return Verdict(False, 0.0, 0.0, 0.0)
    share, moved = len(found) / len(offsets), float((found > MOVED_PX[str(result.parent)]).mean())
    steady = share >= FEWEST_FOUND and moved <= MOST_MOVED
    return Verdict(steady, share, moved, float(np.quantile(found, 1 - MOST_MOVED)))
