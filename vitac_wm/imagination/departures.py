"""How far a real step departs from the imagined one, and what bears on how far it usually does.

A signal is a stream's pictures, or a part of the robot's state. Its miss is real less imagined.
Blur and drift make the miss grow slowly, and a slip or a bump makes it leap, so a departure is the
change of the miss since the step before.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vitac_wm.episodes import Observation
from vitac_wm.geometry.images import Size, fit_image, size_of

# A stream's role has no space, so none can take these names.
POSITION, GRIPPER, FORCE = "tool position", "gripper width", "tool force"
UNITS = {POSITION: "mm", GRIPPER: "mm", FORCE: "N"}
PICTURE_UNIT = "grey levels"
#: In each signal's unit: what is too small to matter, and keeps logarithms finite.
FLOOR = 0.1
COARSE_SIDE = 24
NEAR_STEPS = 2

Signals = dict[str, np.ndarray]


class Departure(NamedTuple):
    size: float
    circumstances: np.ndarray


def signals_of(observation: Observation, sizes: Mapping[str, Size]) -> Signals:
    """Scaled so that a difference's norm is in the signal's unit."""
    signals = {
        role: _coarse(fit_image(observation.images[role], size))
        for role, size in sizes.items()
        if role in observation.images
    }
    if state := observation.state:
        signals[POSITION] = 1000 * state.base_T_tool[:3, 3]
        signals[GRIPPER] = np.array([1000 * state.gripper_m])
        if state.wrench is not None:
            signals[FORCE] = state.wrench[:3]
    return signals


def _coarse(image: np.ndarray) -> np.ndarray:
    """Without the sensor's noise and the fine detail, which no model foretells."""
    width, height = size_of(image)
    scale = min(1.0, COARSE_SIDE / max(width, height))
    small = cv2.resize(image.astype(np.float32), None, None, scale, scale, cv2.INTER_AREA)
    return small.ravel() / np.sqrt(small.size)


class Chunk:
    """`imagined` starts with the real start as the model renders it. Steps may be skipped."""

    def __init__(self, start: Signals, imagined: Sequence[Signals]) -> None:
        self._imagined = imagined
        shared = [name for name in start if all(name in step for step in imagined)]
        self._last = {name: (0, start[name] - imagined[0][name]) for name in shared}
        self._motion = {
            name: np.linalg.norm(np.diff([step[name] for step in imagined], axis=0), axis=1)
            for name in shared
        }

    def departures(self, ahead: int, real: Signals) -> dict[str, Departure]:
        """Of the real step `ahead` steps after the start."""
        found = {}
        for name, (before, last_miss) in self._last.items():
            if name in real:
                miss = real[name] - self._imagined[ahead][name]
                # Over a gap the miss has had more steps to change in.
                size = float(np.linalg.norm(miss - last_miss)) / max(1, ahead - before)
                found[name] = Departure(size, self._circumstances(name, ahead))
                self._last[name] = ahead, miss
        return found

    def _circumstances(self, name: str, ahead: int) -> np.ndarray:
        """The model is least sure where it expects much to happen, at this step or near it."""
        near = slice(max(0, ahead - 1 - NEAR_STEPS), ahead + NEAR_STEPS)
        motion, still = self._motion[name], np.zeros(ahead)
        values = [motion[ahead - 1], motion[near].max(), ahead]
        values += [self._motion.get(other, still)[near].max() for other in UNITS]
        values.append(np.linalg.norm(self._imagined[ahead].get(FORCE, 0.0)))
        return np.log(np.array(values) + FLOOR)
