"""A fixed camera's pose from the arm's silhouettes, as EasyHeC finds it, without a GPU.

Centroids bring the guess near. Then each round draws the arm, and moves the camera so that the
points of its outline fall on the masks' edges.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vitac_calibration import diagnosis, handeye, masks
from vitac_calibration.drift import find_landmarks
from vitac_calibration.masks import Scene
from vitac_calibration.report import Report, pose_result, uncertainty, write_overlay
from vitac_calibration.results import adopt, camera_role, own_rig
from vitac_calibration.samples import Sample, read_samples
from vitac_calibration.silhouettes import Silhouettes
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.images import fit_intrinsics
from vitac_wm.progress import track

MOST_VIEWS = 30
# For each round: how many times smaller the arm is drawn, and how far an edge pulls, in pixels.
# Before each stage the masks are found again, with a better idea of what is background.
STAGES = [
    [(4, 30.0), (4, 20.0), (4, 15.0), (4, 10.0), (4, 8.0), (4, 6.0)],
    [(4, 8.0), (4, 6.0), (2, 4.0), (2, 2.0)],
    [(1, 2.0), (1, 1.0), (1, 1.0)],
]
WORST_OUTLINE_PX = 3.0


@dataclass
class _Outliner:
    arm: Silhouettes
    scene: Scene
    samples: list[Sample]

    def draw(self, pose: np.ndarray, shrink: int) -> tuple[list[np.ndarray], np.ndarray]:
        size = self.scene.size[0] // shrink, self.scene.size[1] // shrink
        k = fit_intrinsics(self.scene.k, self.scene.size, size)
        return [self.arm.depth(sample, pose, k, size) for sample in self.samples], k

    def centre(self, pose: np.ndarray, seen: list[np.ndarray]) -> np.ndarray:
        """Compares only what moves, since masks from motion hold nothing else."""
        centroids = [np.argwhere(m).mean(0)[::-1] if m.any() else None for m in _moving(seen)]
        for _ in range(4):
            depths, k = self.draw(pose, 4)
            pairs = [
                (_points(depth, moving, k, pose).mean(0), centroid)
                for depth, moving, centroid in zip(depths, _moving(depths), centroids, strict=True)
                if moving.any() and centroid is not None
            ]
            if len(pairs) < 4:
                raise VitacError("from the guess, or in the masks, the arm is hardly in view")
            points, targets = map(np.array, zip(*pairs, strict=True))
            pixels, slopes = _projected(points, pose, self.scene.k)
            misses = (pixels - targets).ravel()
            weights = 1 / (1 + (misses / (3 * np.median(np.abs(misses)) + 1)) ** 2)
            slopes = slopes.reshape(-1, 6)
            # Centroids are good to some 10 pixels, and the guess to 0.1 m and 0.1 rad.
            normal = slopes.T * weights @ slopes + (10 / 0.1) ** 2 * np.eye(6)
            pose = _moved(pose, -np.linalg.solve(normal, slopes.T * weights @ misses))
        return pose

    def refine(
        self, pose: np.ndarray, fields: list[np.ndarray], shrink: int, reach_px: float, rough: bool
    ) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray, np.ndarray]]]:
        """Also each view's misses, slopes and weights. A seventh unknown is how much fatter the
        masks are than the model."""
        depths, k = self.draw(pose, shrink)
        usable = ~_still(depths) if rough else True
        outlines = [_points(depth, masks.outline(depth > 0) & usable, k, pose) for depth in depths]
        fatter = -shrink / 2  # an outline's pixels lie that far inside it
        for _ in range(6):
            terms = []
            for points, field in zip(outlines, fields, strict=True):
                pixels, slopes = _projected(points, pose, self.scene.k)
                found = masks.read_field(field, pixels)
                known = np.isfinite(found).all(1)
                misses = found[known, 0] - fatter
                slopes = np.einsum("ni,nij->nj", found[known, 1:], slopes[known])
                slopes = np.column_stack([slopes, -np.ones(len(misses))])
                terms.append((misses, slopes, 1 / (1 + (misses / reach_px / 1.5) ** 2) ** 2))
            step = _step(terms)
            pose, fatter = _moved(pose, step), np.clip(fatter + step[6], -6, 6)
        return pose, terms


def _still(pictures: list[np.ndarray]) -> np.ndarray:
    """Where the arm is so often that it may pass for the background."""
    return np.mean([picture > 0 for picture in pictures], axis=0) > 1 / 3


def _moving(pictures: list[np.ndarray]) -> list[np.ndarray]:
    elsewhere = ~_still(pictures)
    return [(picture > 0) & elsewhere for picture in pictures]


def _points(depth: np.ndarray, chosen: np.ndarray, k: np.ndarray, pose: np.ndarray) -> np.ndarray:
    rows, columns = np.nonzero(chosen)
    rays = np.column_stack([columns, rows, np.ones(len(rows))]) @ np.linalg.inv(k).T
    return rays * depth[rows, columns, None] @ pose[:3, :3].T + pose[:3, 3]


def _projected(
    points: np.ndarray, pose: np.ndarray, k: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pixels, and their slopes (n, 2, 6) by a move of the camera."""
    seen = (points - pose[:3, 3]) @ pose[:3, :3]
    pixels = seen @ k[:2].T / seen[:, 2:]
    by_point = (k[:2] - pixels[..., None] * (0, 0, 1)) / seen[:, 2:, None]
    return pixels, -by_point @ handeye.lever(seen)[:, :3]


def _moved(pose: np.ndarray, step: np.ndarray) -> np.ndarray:
    return pose @ poses.from_rotvec(step[:3], step[3:6])


def _step(terms: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> np.ndarray:
    misses, slopes, weights = map(np.concatenate, zip(*terms, strict=True))
    return -np.linalg.solve(slopes.T * weights @ slopes + np.eye(7), slopes.T * weights @ misses)


def solve_markerless(
    folder: str | Path,
    rig_file: str | Path,
    role: str | None = None,
    urdf: str | Path | None = None,
    out: str | Path | None = None,
) -> Report:
    """Starts from the stream's `parent_T_camera`. Without a URDF the arm is the twin's."""
    folder, out, urdf = Path(folder), Path(out or folder), Path(urdf) if urdf else None
    samples, rig = read_samples(folder), own_rig(rig_file)
    if samples.mount != "fixed":
        raise VitacError("markerless is for a fixed camera; a wrist camera needs the board")
    stream = rig.streams[role := camera_role(rig, role or samples.camera, "base")]
    lens = samples.intrinsics.intrinsics if samples.intrinsics else stream.intrinsics
    if not (lens and stream.parent_T_camera):
        raise VitacError(
            f"markerless needs intrinsics, and streams.{role}.parent_T_camera as a guess that is "
            "good to about 10 cm and 10°"
        )
    if not urdf and rig.arm.driver != "twin":
        raise VitacError("give the arm's URDF; the twin's shapes only resemble a real arm")
    numbers, tool = list[int](), samples.base_T_tool
    for number, sample in enumerate(samples.samples):
        if not (sample.joints and (sample.image or sample.mask)):
            raise VitacError(f"sample {number} needs `joints`, and an `image` or a `mask`")
        if not diagnosis.is_repeat(tool[number], tool[numbers]):
            numbers.append(number)
    if len(numbers) < diagnosis.FEWEST_POSES:
        raise VitacError(f"too few poses: {len(numbers)} differ; it takes {diagnosis.FEWEST_POSES}")
    numbers = numbers[:: -(-len(numbers) // MOST_VIEWS)]
    chosen = [samples.samples[number] for number in numbers]
    scene = Scene(folder, chosen, lens)
    outliner = _Outliner(Silhouettes(rig, urdf, scene.size), scene, chosen)

    seen, fields = scene.masks()
    pose = outliner.centre(stream.parent_T_camera.matrix, seen)
    for stage, rounds in track(enumerate(STAGES), "Fitting", len(STAGES)):
        if stage:
            fields.clear()
            seen, fields = scene.masks([depth > 0 for depth in outliner.draw(pose, 4)[0]])
        for shrink, reach_px in rounds:
            pose, terms = outliner.refine(pose, fields, shrink, reach_px, rough=not stage)

    without = np.array([_step(terms[:n] + terms[n + 1 :]) for n in range(len(terms))])
    covariance = np.cov(without.T, bias=True) * (len(terms) - 1)  # the jackknife's
    errors_px = np.array(
        [
            np.median(np.abs(misses + slopes @ step)) if len(misses) else np.inf
            for (misses, slopes, _), step in zip(terms, without, strict=True)
        ]
    )
    good = errors_px <= min(WORST_OUTLINE_PX, max(1.0, 3 * np.median(errors_px)))
    for n, depth in enumerate(outliner.draw(pose, 1)[0]):
        edges = masks.outline(seen[n]), masks.outline(depth > 0)
        write_overlay(out, numbers[n], scene.pictures[n].copy(), *edges, good[n])
    if (~good).mean() > diagnosis.MOST_OUTLIERS:
        raise VitacError(
            f"the model's outline does not fit the masks (see the overlays in {out}); "
            "check the masks and the URDF, or give a nearer guess"
        )
    diagnosis.check_uncertainty(np.sqrt(np.trace(covariance[:3, :3])))
    error_px = errors_px[good].mean() * scene.full_size[0] / scene.size[0]
    quality = {"samples": good.sum(), "held_out_error_px": error_px, **uncertainty(covariance)}
    landmarks = find_landmarks(samples, folder)
    result = pose_result(samples, "markerless", pose, quality, lens, scene.full_size, landmarks)
    return adopt(Report(result, np.array(numbers)[~good].tolist()).saved(out), rig_file, role)
