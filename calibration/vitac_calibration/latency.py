"""How much older a picture is than its stamp, on the arm's clock."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import cv2
import numpy as np
from scipy.interpolate import Akima1DInterpolator
from scipy.optimize import minimize_scalar

from vitac_calibration.handeye import LEVER_M
from vitac_wm.errors import VitacError

LONGEST_S = 0.5
APART_S = 0.3
# Scatter does not show all: in the twin, some 1 ms of error repeat from run to run.
LEAST_DOUBT_S, WORST_DOUBT_S = 0.001, 0.005
LEAST_MOTION_M = 0.003
FEWEST_FRAMES, FEWEST_TAPS, FEWEST_DIRECTIONS = 40, 6, 3
BLOCKS = 6


class Series(NamedTuple):
    times: np.ndarray  # seconds
    values: np.ndarray

    def tidied(self) -> "Series":
        """In order, without repeated stamps or values that are no numbers."""
        values = np.asarray(self.values, np.result_type(self.values, np.float32))
        finite = np.flatnonzero(np.isfinite(values).all(tuple(range(1, values.ndim))))
        kept = finite[np.unique(self.times[finite], return_index=True)[1]]
        return Series(self.times[kept], values[kept])


class Delay(NamedTuple):
    seconds: float
    doubt_s: float  # standard error


def thumbnail(rgb: np.ndarray) -> np.ndarray:
    """All that the estimators need of a picture."""
    small = cv2.resize(rgb, (32, 24), interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(small.astype(np.float32), (0, 0), 2)


def pose_values(base_T_tool: np.ndarray) -> np.ndarray:
    return (base_T_tool[:, :3] * (LEVER_M, LEVER_M, LEVER_M, 1)).reshape(-1, 12)


def _components(values: np.ndarray, least_share: float, most: int) -> np.ndarray:
    flat = values.reshape(len(values), -1)
    flat = flat - flat.mean(0)
    _, sizes, axes = np.linalg.svd(flat[:: len(flat) // 100 + 1], full_matrices=False)
    return flat @ axes[sizes >= least_share * sizes[0]][:most].T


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
        raise VitacError("the arm hardly moved; move it about by some centimetres")
    # A compliant arm's tool tilts a little with its speed. Along one line that is just like a
    # delay: in the twin, like one of up to 14 ms.
    if (count := path.shape[1]) < FEWEST_DIRECTIONS:
        raise VitacError("the arm moved in a line or a plane; move and turn it in all directions")
    place = Akima1DInterpolator(arm.times - arm.times[0], path / path[:, 0].std(), method="makima")
    degrees = (1, 2, 3) if count == FEWEST_DIRECTIONS else (1, 2)
    terms = [list(t) for d in degrees for t in combinations_with_replacement(range(count), d)]

    # Changes are compared, so that slow drift does not count.
    apart = int(np.clip(APART_S / np.median(np.diff(times)), 1, len(times) // 4))
    effects = seen[apart:] - seen[:-apart]
    weights = np.ones((len(effects), 1))

    def residuals(delay_s: float) -> np.ndarray:
        at = place(times - delay_s)
        causes = np.column_stack([at[:, term].prod(1) for term in terms])
        causes = causes[apart:] - causes[:-apart]
        return effects - causes @ np.linalg.lstsq(weights * causes, weights * effects, None)[0]

    def misfit(delay_s: float) -> float:
        return np.square(weights * residuals(delay_s)).sum()

    grid = np.arange(-LONGEST_S, LONGEST_S, 0.01)
    rough = min(grid, key=misfit)
    for _ in range(3):  # what is noisy, and the frames that are wild, count for less
        sizes, axes = np.linalg.eigh(np.atleast_2d(np.cov((weights * residuals(rough)).T)))
        effects = effects @ axes / np.sqrt(sizes + 1e-3 * sizes[-1] + 1e-18)
        misses = np.square(residuals(rough)).sum(1, keepdims=True)
        weights = 1 / np.sqrt(1 + misses / (4 * np.median(misses) + 1e-18))
    costs = np.array([misfit(delay_s) for delay_s in grid])
    rough = grid[costs.argmin()]
    rivals = costs[np.abs(grid - rough) > 0.15]
    if costs.min() >= 0.3 * rivals.min() or costs.argmin() in (0, len(grid) - 1):
        raise VitacError(
            f"its pictures do not follow the arm's motion within {LONGEST_S} s; "
            "move the arm about in its view, with all else still"
        )

    def nearest_best() -> float:
        bounds = rough - 0.05, rough + 0.05
        return minimize_scalar(misfit, bounds=bounds, options={"xatol": 1e-5}).x

    # The jackknife, over stretches of the recording.
    best, whole, without = nearest_best(), weights, []
    for block in np.array_split(np.arange(len(whole)), BLOCKS):
        weights = whole.copy()
        weights[block] = 0
        without.append(nearest_best())
    doubt_s = np.std(without) * np.sqrt(BLOCKS - 1)
    return _checked(best, doubt_s, "move and turn the tool in all directions, for longer")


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
    return Delay(float(seconds), float(np.hypot(doubt_s, LEAST_DOUBT_S)))
