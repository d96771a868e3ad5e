"""Steers a dream's commands onto the task's landmarks.

A policy's own successes come from the starts that it can manage already, and many only scrape in.
Steered ones come from every start, and have room for the model's errors.
"""

from collections.abc import Sequence

import numpy as np

from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action
from vitac_wm.imagination.noise import moved
from vitac_wm.model import landmarks, motion
from vitac_wm.rig import Rig
from vitac_wm.rollout import Hold

SPEED_M_S, SETTLING_S = 0.16, 0.15
# Along the fingers. A policy that had only seen perfect grasps could not make up for its own.
OFF_CENTRE_M = 0.003
#: Level distances from the touchdown: within the first it steers fully, and beyond the second not.
NEAR_M, FAR_M = 0.015, 0.035
DOWN_WITHIN_M = 0.004


class Steering:
    """Leads the open hand over the thing, and lines that up with where it is first set down.

    The height, the gripper, the timing, the carrying and all that follows stay the policy's.
    """

    def __init__(
        self, layout: np.ndarray, base_T_touchdown: np.ndarray, rig: Rig, rng: np.random.Generator
    ) -> None:
        self._layout, self._touchdown, self._rig = layout.copy(), base_T_touchdown, rig
        off_centre = poses.from_rpy((rng.uniform(-OFF_CENTRE_M, OFF_CENTRE_M), 0, 0))
        self._grasp = layout["base_T_landmarks"][0, 0] @ off_centre
        self._has_closed = self._is_done = False

    def added_to(self, chunk: Sequence[Action]) -> Sequence[Action]:
        # What was corrected stays so for the chunk, which the policy planned without it.
        offset, steered = np.zeros(6), []
        for action in chunk:
            if not isinstance(action, Hold) and action.is_finite():
                holds = bool(landmarks.is_closed(action.gripper_m, self._layout["open_m"][0]))
                self._is_done |= self._has_closed and not holds
                self._has_closed |= holds
                if not self._is_done:
                    offset = self._placing(action, offset) if holds else self._reaching(action)
                action = moved(action, offset, self._rig)
                if not self._has_closed:
                    self._layout["base_T_grasp"] = action.base_T_tool
            steered.append(action)
        return steered

    def _reaching(self, action: Action) -> np.ndarray:
        last, rate_hz = _upright(self._layout["base_T_grasp"][0]), self._rig.rate_hz
        away_m = np.linalg.norm((self._grasp - last)[:2, 3])
        share = 1 - np.exp(-1 / (rate_hz * SETTLING_S))
        share /= max(1, share * away_m * rate_hz / SPEED_M_S)
        tool = action.base_T_tool
        return _level_offset(tool, _upright(tool), poses.interpolate(last, self._grasp, share))

    def _placing(self, action: Action, offset: np.ndarray) -> np.ndarray:
        command = motion.pack([action], motion.COMMAND)[None]
        taken = landmarks.anchors(self._layout, command, command)[0, 0, 2]
        miss = _level_offset(action.base_T_tool, taken, self._touchdown)
        pull = np.interp(np.linalg.norm(miss[:3]), (NEAR_M, FAR_M), (1, 0))
        self._is_done = bool(pull and taken[2, 3] < self._touchdown[2, 3] + DOWN_WITHIN_M)
        return offset + pull * (miss - offset)


def _upright(tool: np.ndarray) -> np.ndarray:
    return poses.from_rpy(tool[:3, 3], (0, 0, float(poses.heading(tool))))


def _level_offset(tool: np.ndarray, own: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The tool's shift and turn that bring `own`, which goes with it, over or under `target`."""
    level = target.copy()
    level[2, 3] = own[2, 3]
    move = level @ poses.invert(own)
    return np.concatenate([(move @ tool - tool)[:3, 3], poses.rotvec(move)])
