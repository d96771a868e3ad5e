"""What the judge is shown of a rollout: pictures and robot state, up to the robot's last move.

Whatever follows that move belongs to the operator: the wait for a key, and a hand that reaches in.
Nothing here depends on how long a rollout took.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vitac_wm.episodes import Observation
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import RobotState
from vitac_wm.geometry.images import Size, fit_image

#: The smallest change that matters in each number of `state_numbers`.
STATE_GRAIN = np.repeat([0.001, 0.05, 0.001, 1.0], [3, 6, 1, 3])
GRIPPER = 9
_POSE = slice(0, 10)
_RANGED = [0, 1, 2, GRIPPER, 10, 11, 12]
#: Wiping, peeling and pushing home turn on how far the tool goes at each force.
FORCES_N, PRESSED_GRAIN_M = (2, 4, 8, 16, 32), 0.002
MOTION_GRAIN = np.concatenate(
    [STATE_GRAIN, STATE_GRAIN[_RANGED], STATE_GRAIN[_RANGED], [PRESSED_GRAIN_M] * len(FORCES_N)]
)
STILL_GRAINS = 0.5
STEPS_BETWEEN_CHECKS = 4


@dataclass(frozen=True)
class Moment:
    images: dict[str, np.ndarray]
    motion: np.ndarray  # the state, the lowest and highest that parts of it have been, its pressing


def state_numbers(state: RobotState) -> np.ndarray:
    """Position, two of the tool's axes, the gripper's width, and force, or NaN without a sensor."""
    force = np.full(3, np.nan) if state.wrench is None else state.wrench[:3]
    return np.concatenate([state.base_T_tool[:3, [3, 0, 2]].T.ravel(), [state.gripper_m], force])


def _pressed_m(numbers: np.ndarray) -> np.ndarray:
    """How far the tool has gone at about each of FORCES_N. Trembling on the spot adds nothing."""
    strides_m = np.linalg.norm(np.diff(numbers[:, :3], axis=0), axis=1)
    strides_m[strides_m < STILL_GRAINS * STATE_GRAIN[0]] = 0
    force_n = np.linalg.norm(numbers[1:, -3:], axis=1, keepdims=True)
    return strides_m @ (1 - np.abs(np.log2(force_n.clip(0.1) / FORCES_N))).clip(0)


def last_move(states: Sequence[RobotState]) -> int:
    """The index from which the arm and the gripper stay where they end."""
    numbers = np.array([state_numbers(state)[_POSE] for state in states])
    is_elsewhere = ~(np.abs(numbers - numbers[-1]) <= STILL_GRAINS * STATE_GRAIN[_POSE]).all(axis=1)
    return min(len(states) - 1, int(np.flatnonzero(is_elsewhere).max(initial=-1)) + 1)


def without_gaps(observations: Sequence[Observation], roles: Sequence[str]) -> list[Observation]:
    """Those with robot state, and with each of `roles` that any of them has."""
    there = {role for seen in observations for role in seen.images if role in roles}
    return [seen for seen in observations if there and seen.state and there <= seen.images.keys()]


class Footage:
    """A rollout's observations without gaps, which end with the robot's last move."""

    def __init__(self, observations: Sequence[Observation], sizes: Mapping[str, Size]) -> None:
        whole = without_gaps(observations, list(sizes))
        if not whole:
            raise VitacError(f"the judge needs robot state and at least one of {', '.join(sizes)}")
        states = [seen.state for seen in whole if seen.state]
        count = last_move(states) + 1
        self.observations, self._sizes = whole[:count], sizes
        self._states = np.array([state_numbers(state) for state in states[:count]])

    def moment(self, index: int) -> Moment:
        images, so_far = self.observations[index].images, self._states[: index + 1 or None]
        ranged = so_far[:, _RANGED]
        return Moment(
            {r: fit_image(images[r], size) for r, size in self._sizes.items() if r in images},
            np.concatenate(
                [so_far[-1], np.fmin.reduce(ranged), np.fmax.reduce(ranged), _pressed_m(so_far)]
            ),
        )

    def checked(self) -> list[Moment]:
        """The moments that are checked for plausibility. The last is the ending."""
        indices = range(len(self.observations) - 1, -1, -STEPS_BETWEEN_CHECKS)
        return [self.moment(index) for index in reversed(indices)]
