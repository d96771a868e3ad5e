"""From a folder of board samples to a camera's pose, with how good it is."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from vitac_calibration import diagnosis, handeye, views
from vitac_calibration.board import Corners, Detector
from vitac_calibration.drift import find_landmarks
from vitac_calibration.report import Report, pose_result, uncertainty, write_overlay
from vitac_calibration.results import adopt, camera_role, own_rig
from vitac_calibration.samples import PARENT_OF, Samples, read_samples, sample_picture
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.images import Size, size_of
from vitac_wm.rig.schema import Intrinsics

# A board's size is corrected only where the arm's motion contradicts it this clearly.
CLEAR_SIGMAS = 5.0


@dataclass
class Sightings:
    """By a sample's number: its corners, or why it is of no use."""

    corners: dict[int, Corners] = field(default_factory=dict)
    unused: dict[int, str] = field(default_factory=dict)
    size: Size | None = None
    legacy: bool = False


@dataclass(frozen=True)
class Solution:
    fit: handeye.Fit
    numbers: list[int]  # of the samples in the fit
    lens: Intrinsics | None
    scale: float
    held_out_pixels: list[np.ndarray]  # where a fit without a sample puts its corners
    quality: dict[str, float]


def solve_folder(
    folder: str | Path,
    out: str | Path | None = None,
    rig: str | Path | None = None,
    role: str | None = None,
) -> Report:
    """Writes `result.json` and the overlays to `out`, by default the folder itself.

    With a rig file, the result also comes into force for that rig's camera.
    """
    folder, out = Path(folder), Path(out or folder)
    samples = read_samples(folder)
    if rig:
        role = camera_role(own_rig(rig), role or samples.camera, PARENT_OF[samples.mount])
    seen = sight(samples, folder)
    solution = solve(samples, seen)
    good = dict(zip(solution.numbers, solution.fit.inliers, strict=True))

    def draw(number: int, expected: np.ndarray) -> None:
        if name := samples.samples[number].image:
            picture = sample_picture(folder, name)
            found = seen.corners[number].pixels if number in seen.corners else expected[:0]
            write_overlay(out, number, picture, found, expected, good[number])

    with ThreadPoolExecutor(2) as pool:
        landmarks = pool.submit(find_landmarks, samples, folder)
        list(pool.map(draw, solution.numbers, solution.held_out_pixels))
    lens = solution.lens if seen.size else None
    pose, quality = solution.fit.parent_T_camera, solution.quality
    result = pose_result(samples, "board", pose, quality, lens, seen.size, landmarks.result())
    notes = ["the board has OpenCV's legacy pattern"] * seen.legacy
    if solution.scale != 1:
        notes.append(f"by the arm's motion the board is {solution.scale:.1%} of its stated size")
    if solution.lens and not samples.intrinsics:
        notes.append("the intrinsics were fitted too")
    outliers = [number for number, is_good in good.items() if not is_good]
    report = Report(result, outliers, seen.unused, notes).saved(out)
    return adopt(report, rig, role) if rig else report


def sight(samples: Samples, folder: Path) -> Sightings:
    if not samples.board:
        raise VitacError(f"the samples in {folder} name no board; try `vitac calibrate markerless`")
    detector, seen = Detector(samples.board), Sightings()
    for number, sample in enumerate(samples.samples):
        if sample.image:
            grey = sample_picture(folder, sample.image, grey=True)
            if size_of(grey) != (seen.size or size_of(grey)):
                raise VitacError(f"{sample.image} differs in size from the pictures before it")
            seen.size = size_of(grey)
            if corners := detector.find(grey):
                seen.corners[number] = corners
            elif not sample.camera_T_board:
                seen.unused[number] = "no board found"
        elif not sample.camera_T_board:
            raise VitacError(f"sample {number} has neither `image` nor `camera_T_board`")
    if seen.unused and not seen.corners:
        raise VitacError(
            f"no picture shows a board of {samples.board.squares[0]} columns and "
            f"{samples.board.squares[1]} rows from {samples.board.dictionary}; check all three"
        )
    seen.legacy = detector.legacy
    return seen


def solve(samples: Samples, seen: Sightings | None = None) -> Solution:
    """Without `seen`, every sample needs its `camera_T_board`."""
    assert samples.board
    seen, numbers, tool = seen or Sightings(), list[int](), samples.base_T_tool
    for number in range(len(tool)):
        # Repeats would vouch for each other when held out.
        if number not in seen.unused and diagnosis.is_repeat(tool[number], tool[numbers]):
            seen.unused[number] = "repeated pose"
        if number not in seen.unused:
            numbers.append(number)
    reasons = list(seen.unused.values())
    left_out = "".join(f", besides {reasons.count(r)} with {r}" for r in sorted(set(reasons)))
    diagnosis.check_poses(tool[numbers], left_out)

    corners = {n: seen.corners[n] for n in numbers if n in seen.corners}
    lens = samples.intrinsics.intrinsics if samples.intrinsics else None
    fits_lens = bool(corners) and not lens
    if fits_lens and seen.size:
        lens = views.fit_lens(list(corners.values()), seen.size)
    measured, sighted = views.measure(samples, numbers, corners, lens, fits_lens)
    diagnosis.check_conventions(measured)

    fit = handeye.fit(measured.with_free_scale())
    scale, doubt = 1 + fit.further[-1], np.sqrt(fit.covariance[-1, -1])
    diagnosis.check_fit(measured, fit)
    diagnosis.check_scale(scale, doubt, samples.board.square_m)
    if abs(scale - 1) < CLEAR_SIGMAS * doubt:
        fit, scale = handeye.fit(measured), 1.0
        diagnosis.check_fit(measured, fit)
    diagnosis.check_uncertainty(np.sqrt(np.trace(fit.covariance[:3, :3])))

    # Without the lens's own correction, the corners as found are what to compare with.
    held_out = measured.camera_T_board.copy()
    held_out[:, :3, 3] -= fit.held_out[:, :3] / scale
    turned = poses.from_rotvec(0 * fit.held_out[:, :3], -fit.held_out[:, 3:]) @ held_out
    held_out[:, :3, :3] = turned[:, :3, :3]
    pixels = [
        views.project(c.points, pose, lens) for c, pose in zip(sighted, held_out, strict=True)
    ]
    misses_px = np.array(
        [np.linalg.norm(p - c.pixels, axis=1).mean() for p, c in zip(pixels, sighted, strict=True)]
    )
    quality = {
        "samples": fit.inliers.sum(),
        "held_out_error_mm": fit.held_out_m * 1000,
        **({"held_out_error_px": misses_px[fit.inliers].mean()} if lens else {}),
        **uncertainty(fit.covariance),
    }
    if fits_lens and lens:
        lens = views.changed_lens(lens, fit.further[: views.LENS_TERMS])
    board = fit.holder_T_board @ poses.from_rpy(-samples.board.centre * scale)
    return Solution(replace(fit, holder_T_board=board), numbers, lens, scale, pixels, quality)
