"""How much older a picture is than its stamp, on the arm's clock."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import cv2
import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.optimize import minimize_scalar

from vitac_calibration.handeye import LEVER_M
from vitac_wm.errors import VitacError

LONGEST_S = 0.5
WORST_DOUBT_S = 0.01
LEAST_MOTION_M = 0.003
FEWEST_FRAMES, FEWEST_TAPS, BLOCKS = 40, 6, 8


class Series(NamedTuple):
    times: np.ndarray  # seconds
    values: np.ndarray

    def tidied(self) -> "Series":
        """In order, without repeated stamps or values that are no numbers."""
        values = np.asarray(self.values, float)
        finite = np.flatnonzero(np.isfinite(values).all(tuple(range(1, values.ndim))))
        kept = finite[np.unique(self.times[finite], return_index=True)[1]]
        return Series(self.times[kept], values[kept])


class Delay(NamedTuple):
    seconds: float
    doubt_s: float  # standard error


def thumbnail(rgb: np.ndarray) -> np.ndarray:
    """All that the estimators need of a picture."""
    return cv2.GaussianBlur(cv2.resize(rgb, (32, 24), interpolation=cv2.INTER_AREA), (0, 0), 1)


def pose_values(base_T_tool: np.ndarray) -> np.ndarray:
    return (base_T_tool[:, :3] * (LEVER_M, LEVER_M, LEVER_M, 1)).reshape(-1, 12)


def _components(values: np.ndarray, least_share: float, most: int) -> np.ndarray:
    flat = values.reshape(len(values), -1)
    scores, sizes, _ = np.linalg.svd(flat - flat.mean(0), full_matrices=False)
    return (scores * sizes)[:, sizes >= least_share * sizes[0]][:, :most]


def motion_delay(arm: Series, camera: Series) -> Delay:
    """`arm` holds tool poses; `camera` anything that follows from them: thumbnails, or poses.

    What the camera sees is some smooth function of where the arm *was*. With the wrong delay, the
    way out and the way back disagree, and no function fits.
    """
    arm, camera = arm.tidied(), camera.tidied()
    if len(arm.times) < FEWEST_FRAMES:
        raise VitacError("too few of the arm's poses came; is it publishing?")
    within = (camera.times > arm.times[0] + LONGEST_S) & (camera.times < arm.times[-1] - LONGEST_S)
    if within.sum() < FEWEST_FRAMES:
        raise VitacError("too few pictures have stamps within the arm's; do they share a clock?")
    times, seen = camera.times[within] - arm.times[0], _components(camera.values[within], 0.02, 12)
    # A faint direction of motion is mostly the controller's lag, which would mimic a delay.
    path = _components(pose_values(arm.values), 0.1, 12)
    if path[:, 0].std() < LEAST_MOTION_M:
        raise VitacError("the arm hardly moved; move it to and fro by some centimetres")
    place = make_interp_spline(arm.times - arm.times[0], path / path[:, 0].std(), k=1)
    count = path.shape[1]
    degrees = range(1, {1: 8, 2: 5, 3: 4}.get(count, 2))
    terms = [list(t) for d in degrees for t in combinations_with_replacement(range(count), d)]

    def misfits(delay_s: float) -> np.ndarray:
        """For each frame. Changes are compared, so that slow drift does not count."""
        at = place(times - delay_s)
        causes = np.column_stack([at[:, term].prod(1) for term in terms])
        causes, effects = causes[3:] - causes[:-3], seen[3:] - seen[:-3]
        return np.square(effects - causes @ np.linalg.lstsq(causes, effects, None)[0]).sum(1)

    grid = np.arange(-LONGEST_S, LONGEST_S, 0.01)
    costs = np.array([misfits(delay_s).sum() for delay_s in grid])
    rough = grid[costs.argmin()]
    if costs.min() >= 0.7 * costs.max() or costs.argmin() in (0, len(grid) - 1):
        raise VitacError(
            f"its pictures do not follow the arm's motion within {LONGEST_S} s; "
            "move the arm to and fro in its view, with all else still"
        )
    bounds = rough - 0.01, rough + 0.01
    best = minimize_scalar(lambda d: misfits(d).sum(), bounds=bounds, options={"xatol": 1e-5}).x
    # How far each stretch of the recording would pull the answer gives the standard error.
    before, here, after = (misfits(best + step) for step in (-0.01, 0, 0.01))
    pulls = [part.sum() for part in np.array_split((after - before) / 2, BLOCKS)]
    doubt_s = 0.01 * np.std(pulls, ddof=1) * np.sqrt(BLOCKS) / (before - 2 * here + after).sum()
    return _checked(best, abs(doubt_s), "move faster, for longer, along one line")


def tap_delay(width: Series, gel: Series) -> Delay:
    """From the gripper's width in metres and a gel's thumbnails, over many taps that begin open.

    It compares the middle of each press, in which the gel's softness cancels out.
    """
    width, gel = width.tidied(), gel.tidied()
    if min(len(width.times), len(gel.times)) < FEWEST_FRAMES:
        raise VitacError("too few pictures or gripper widths came; are both publishing?")
    shut, opened = np.quantile(width.values, (0.1, 0.9))
    # The fingers' steady travel through two widths, carried on to where they stop.
    near, far = (
        _spans(Series(width.times, -width.values), -(shut + share * (opened - shut)))
        for share in (0.3, 0.6)
    )
    stops = []
    for span in near if opened - shut > LEAST_MOTION_M else ():
        around = far[(far[:, 0] <= span[0]) & (far[:, 1] >= span[1])]
        stops += [(2 * span - outer).mean() for outer in around]
    change = np.abs(gel.values - gel.values[0]).reshape(len(gel.times), -1).mean(1)
    rest, pressed = np.quantile(change, (0.1, 0.9))
    presses = _spans(Series(gel.times, change), (rest + pressed) / 2).mean(1)
    delays = np.array([min(presses - stop, key=abs, default=np.inf) for stop in stops])
    delays = delays[np.abs(delays) < LONGEST_S]
    if len(delays) < FEWEST_TAPS or pressed < 1.5 * rest or len(presses) > 1.5 * len(stops):
        raise VitacError(
            f"it felt too few clear taps, of {len(stops)}; close the gripper on something hard "
            f"and open it again, {FEWEST_TAPS} times or more"
        )
    doubt_s = delays.std(ddof=1) / np.sqrt(len(delays))
    return _checked(delays.mean(), doubt_s, "tap more often, on something that stays put")


def _spans(series: Series, level: float) -> np.ndarray:
    """(n, 2): when each whole stretch above `level` begins and ends."""
    times, over = series.times, series.values - level
    before = np.flatnonzero((over[:-1] > 0) != (over[1:] > 0))[int(over[0] > 0) :]
    shares = over[before] / (over[before] - over[before + 1])
    crossings = times[before] + shares * (times[before + 1] - times[before])
    return crossings[: len(crossings) // 2 * 2].reshape(-1, 2)


def _checked(seconds: float, doubt_s: float, advice: str) -> Delay:
    if not doubt_s <= WORST_DOUBT_S:
        raise VitacError(f"its delay is uncertain by {doubt_s * 1000:.0f} ms; {advice}")
    return Delay(float(seconds), float(doubt_s))
