"""The hand-eye fit: A X C = Y, with X the camera's pose and Y the board's.

C is camera_T_board. A is base_T_tool for a wrist camera, and its inverse for a fixed one.

Near its best pose, a picture's reprojection error is a quadratic form in the pose. So each sample
enters as six numbers with that covariance, plus what an imperfect arm adds. How large each kind of
noise is comes from the data (restricted maximum likelihood).
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.linalg import block_diag

from vitac_calibration.samples import Mount
from vitac_wm.geometry import poses

CLOSED_FORMS = {
    name: getattr(cv2, f"CALIB_HAND_EYE_{name.upper()}")
    for name in ("Tsai", "Park", "Horaud", "Andreff", "Daniilidis")
}
# Chance puts a squared Mahalanobis distance of six numbers beyond this once in two million.
OUTLIER_DISTANCE = 40.0
# Pixels, the arm's position (m), the arm's orientation (rad), the board's orientation (rad).
USUAL_NOISE = np.array([0.3, 5e-4, 1e-3, 1e-3])
LEAST_NOISE = USUAL_NOISE / 100
ALL_NOISES, PLAIN_NOISES = [0, 1, 2, 3], [1, 3]
MANY_SAMPLES = 15
# A turn counts as the shift that it causes this far away.
LEVER_M = 0.2


@dataclass(frozen=True)
class Views:
    """What the fit sees. The board's frame is at its centre here."""

    mount: Mount
    base_T_tool: np.ndarray  # (n, 4, 4)
    camera_T_board: np.ndarray  # (n, 4, 4)
    spread: np.ndarray  # (n, 6, 6): each board pose's covariance for one pixel of noise
    slopes: np.ndarray  # (n, 6, m): how it moves with further unknowns, such as the intrinsics
    known: np.ndarray  # (m, m): the information that there is about those already

    @property
    def arm(self) -> np.ndarray:
        return self.base_T_tool if self.mount == "wrist" else poses.invert(self.base_T_tool)

    def with_free_scale(self) -> "Views":
        """Adds a last unknown: the share by which the board is larger than it is said to be."""
        slope = np.pad(self.camera_T_board[:, :3, 3:], ((0, 0), (0, 3), (0, 0)))
        slopes = np.concatenate([self.slopes, slope], axis=2)
        return replace(self, slopes=slopes, known=block_diag(self.known, 1.0))


@dataclass(frozen=True)
class Fit:
    parent_T_camera: np.ndarray
    holder_T_board: np.ndarray
    further: np.ndarray
    covariance: np.ndarray  # of the camera (shift, turn), the board, and the further unknowns
    inliers: np.ndarray
    held_out: np.ndarray  # (n, 6): each sample's shift and turn from a fit without it

    @property
    def held_out_m(self) -> float:
        return float(np.linalg.norm(self.held_out[self.inliers, :3], axis=1).mean())


def closed_form(arm: np.ndarray, camera_T_board: np.ndarray, method: str) -> np.ndarray | None:
    parts = [list(p) for m in (arm, camera_T_board) for p in (m[:, :3, :3], m[:, :3, 3:])]
    with suppress(cv2.error, ValueError):
        turn, shift = cv2.calibrateHandEye(
            parts[0], parts[1], parts[2], parts[3], method=CLOSED_FORMS[method]
        )
        if np.isfinite(turn).all() and np.isfinite(shift).all() and np.linalg.det(turn) > 0.5:
            return np.block([[turn, shift], [0, 0, 0, 1]])
    return None


def start(arm: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X, Y and each sample's miss in metres, from the closed form with the least median miss.

    Most tries take five samples at random, so that some try is free of bad ones.
    """
    rng = np.random.default_rng(0)
    tries = [("Park", 40), ("Horaud", 40), ("Daniilidis", 40), *[("Park", 5)] * 30]
    best = np.eye(4), np.eye(4), np.full(len(arm), np.inf)
    for method, count in tries:
        chosen = rng.permutation(len(arm))[:count]
        if (x := closed_form(arm[chosen], seen[chosen], method)) is not None:
            boards = arm @ x @ seen
            first = boards[chosen[0]]
            offsets = np.median(difference(boards, first), axis=0)
            y = poses.from_rotvec((0, 0, 0), offsets[3:]) @ first
            y[:3, 3] = first[:3, 3] + offsets[:3]
            misses = np.linalg.norm(difference(boards, y) * np.repeat((1, LEVER_M), 3), axis=1)
            if np.median(misses) < np.median(best[2]):
                best = x, y, misses
    return best


def difference(pose: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The shift and the turn from `other` to `pose`, along their parent's axes."""
    turn = poses.rotvec(pose @ poses.invert(other))
    return np.concatenate([pose[..., :3, 3] - other[..., :3, 3], turn], axis=-1)


def lever(offsets: np.ndarray) -> np.ndarray:
    """(n, 6, 6): what a shift and a turn about some point do to frames at `offsets` from it."""
    levers = np.tile(np.eye(6), (len(offsets), 1, 1))
    levers[:, :3, 3:] = np.cross(offsets[:, None], np.eye(3))
    return levers


def fit(views: Views) -> Fit:
    x, y, misses = start(views.arm, views.camera_T_board)
    full = _refine(views, x, y, misses <= max(2.5 * np.median(misses), 1e-5), ALL_NOISES)
    # A real arm's errors repeat from pose to pose, and can mislead the finer model of noise.
    # With few samples that model has to prove itself; with many, the plain one has to.
    plain = _refine(views, x, y, full.inliers, PLAIN_NOISES)
    handicap = 1.1 if len(misses) < MANY_SAMPLES else 0.96
    return plain if plain.held_out_m < handicap * full.held_out_m else full


def _refine(
    views: Views, x: np.ndarray, y: np.ndarray, inliers: np.ndarray, noises: list[int]
) -> Fit:
    further, variances = np.zeros(len(views.known)), USUAL_NOISE[noises] ** 2
    for iteration in range(40):
        errors, slopes, shapes = _linearise(views, x, y, further)
        shapes = shapes[noises]
        weights = np.linalg.inv(np.tensordot(variances, shapes, 1))
        pulls = weights @ slopes * inliers[:, None, None]
        prior = block_diag(1e-6 * np.eye(12), views.known)
        covariance = np.linalg.inv(np.einsum("nij,nik->jk", slopes, pulls) + prior)
        gradient = np.einsum("nij,ni->j", pulls, errors) + prior[:, 12:] @ further
        step = -covariance @ gradient
        x = x @ poses.from_rotvec(step[:3], step[3:6])
        y = y @ poses.from_rotvec(step[6:9], step[9:12])
        further, errors = further + step[12:], errors + slopes @ step

        leverage = slopes @ covariance @ pulls.transpose(0, 2, 1)
        free = weights @ (np.eye(6) - leverage)
        weighted = np.einsum("nij,nj->ni", weights, errors)[inliers]
        seen = np.einsum("ni,knij,nj->k", weighted, shapes[:, inliers], weighted)
        expected = np.einsum("nij,knji->k", free[inliers], shapes[:, inliers])
        variances = np.maximum(variances * seen / expected, LEAST_NOISE[noises] ** 2)

        held_out = np.linalg.solve(np.eye(6) - leverage + 1e-12 * np.eye(6), errors[..., None])
        held_out = held_out[..., 0]
        if noises == ALL_NOISES and iteration in (10, 15, 20, 25, 30):
            # A sample that is left out also meets the fit's own uncertainty.
            doubt = np.linalg.inv(weights) + slopes @ covariance @ slopes.transpose(0, 2, 1)
            precision = np.where(inliers[:, None, None], free, np.linalg.inv(doubt))
            distances = np.einsum("ni,nij,nj->n", held_out, precision, held_out)
            inliers = distances <= max(OUTLIER_DISTANCE, np.median(distances))
    return Fit(x, y, further, covariance, inliers, held_out)


def _linearise(
    views: Views, x: np.ndarray, y: np.ndarray, further: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Errors (n, 6), their slopes by all unknowns, and each noise's covariance at unit size."""
    expected = poses.invert(views.arm @ x) @ y
    errors = difference(views.camera_T_board, expected) + views.slopes @ further
    by_board = np.zeros((len(errors), 6, 6))
    by_board[:, :3, :3] = by_board[:, 3:, 3:] = -expected[:, :3, :3]
    slopes = np.concatenate([lever(expected[:, :3, 3]), by_board, views.slopes], axis=2)
    camera_T_tool = poses.invert(x) @ (np.eye(4) if views.mount == "wrist" else views.base_T_tool)
    by_tool = lever(expected[:, :3, 3] - camera_T_tool[..., :3, 3])
    causes = by_tool[..., :3], by_tool[..., 3:], by_board[..., 3:]
    shapes = np.stack([views.spread, *(cause @ cause.transpose(0, 2, 1) for cause in causes)])
    return errors, slopes, shapes
