"""How far a real step departs from the imagined one, and what bears on how far it usually does.

A signal is a stream's pictures, or a part of the robot's state. Its miss is real less imagined.
Blur and drift make the miss grow slowly. One bad frame, or a contact that the model has a step
early, makes it leap and fall back. A slip or a bump makes it leap and stay, so a departure is the
least distance from the miss at the last two steps to the miss at the two before them.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vitac_wm.episodes import Observation
from vitac_wm.geometry.images import Size, fit_image, size_of
from vitac_wm.viewer.pictures import shown_size

# A stream's role has no space, so none can take these names.
POSITION, GRIPPER, FORCE = "tool position", "gripper width", "tool force"
UNITS = {POSITION: "mm", GRIPPER: "mm", FORCE: "N"}
PICTURE_UNIT = "grey levels"
#: In each signal's unit: what is too small to matter, and keeps logarithms finite.
FLOOR = 0.1
COARSE_SIDE = 32
NEAR_STEPS = 2
CIRCUMSTANCES = 7
NEAR_MOTION = 1  # of those, the one with the signal's largest step nearby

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
    size = shown_size(size_of(image), COARSE_SIDE)
    small = cv2.resize(image.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    return small.ravel() / np.sqrt(small.size)


class Departures:
    """Follows a trial from chunk to chunk. Steps come in order, and any may be skipped."""

    def __init__(self) -> None:
        self._misses: dict[str, deque[tuple[np.ndarray, np.ndarray]]] = {}  # with circumstances

    def restart(self, start: Signals, imagined: Sequence[Signals]) -> None:
        """`imagined` begins with the real start as the model draws it."""
        self._imagined = imagined
        shared = [name for name in start if all(name in step for step in imagined)]
        self._last = {name: (0, start[name] - imagined[0][name]) for name in shared}
        self._motion = {
            name: np.linalg.norm(np.diff([step[name] for step in imagined], axis=0), axis=1)
            for name in shared
        }

    def add(self, ahead: int, real: Signals) -> dict[str, Departure]:
        """Takes the real step `ahead` steps after the start, and judges the leap before it."""
        found = {}
        for name in self._last.keys() & real.keys():
            (before, last), miss = self._last[name], real[name] - self._imagined[ahead][name]
            self._last[name] = ahead, miss
            misses = self._misses.setdefault(name, deque([(0 * miss, np.empty(0))], maxlen=4))
            # Changes are summed, so a restart undoes none. Over a gap, they had more steps.
            total = misses[-1][0] + (miss - last) / max(1, ahead - before)
            misses.append((total, self._circumstances(name, ahead)))
            if len(misses) == 4:
                totals = [total for total, _ in misses]
                size = min(np.linalg.norm(new - old) for old in totals[:2] for new in totals[2:])
                found[name] = Departure(float(size), misses[2][1])
        return found

    def _circumstances(self, name: str, ahead: int) -> np.ndarray:
        """The model is least sure where it expects much to happen, at this step or near it."""
        near = slice(max(0, ahead - 1 - NEAR_STEPS), ahead + NEAR_STEPS)
        motion, still = self._motion[name], np.zeros(ahead)
        values = [motion[ahead - 1], motion[near].max(), ahead]
        values += [self._motion.get(other, still)[near].max() for other in UNITS]
        values.append(np.linalg.norm(self._imagined[ahead].get(FORCE, 0.0)))
        return np.log(np.array(values) + FLOOR)
