"""Steers a dream's commands onto the task's landmarks, where the policy has brought the hand near.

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

#: Level distances from a target: within the first it steers fully, and beyond the second not.
NEAR_M, FAR_M = 0.015, 0.035
DOWN_WITHIN_M = 0.004


class Steering:
    """Lines the open hand up with the thing, and then that with where it is first set down.

    The height, the gripper, the timing, the way between and all that follows stay the policy's.
    """

    def __init__(self, layout: np.ndarray, base_T_touchdown: np.ndarray, rig: Rig) -> None:
        self._layout, self._touchdown, self._rig = layout.copy(), base_T_touchdown, rig
        self._is_down = False

    def added_to(self, chunk: Sequence[Action]) -> Sequence[Action]:
        # What was corrected stays so for the chunk, which the policy planned without it.
        offset, steered = np.zeros(6), []
        for action in chunk:
            if not isinstance(action, Hold) and action.is_finite():
                offset = offset if self._is_down else self._corrected(offset, action)
                action = moved(action, offset, self._rig)
                self._layout["base_T_grasp"] = landmarks.grasps(self._layout, _packed(action))[0]
            steered.append(action)
        return steered

    def _corrected(self, offset: np.ndarray, action: Action) -> np.ndarray:
        command, tool = _packed(action), action.base_T_tool
        source, _, taken = landmarks.anchors(self._layout, command, command)[0, 0]
        if holds := landmarks.is_closed(action.gripper_m, self._layout["open_m"][0]):
            own, target = taken, self._touchdown.copy()
        else:
            heading = np.arctan2(tool[1, 0], tool[0, 0])
            own, target = poses.from_rotvec(tool[:3, 3], (0, 0, heading)), source
        above_m, target[2, 3] = own[2, 3] - target[2, 3], own[2, 3]
        move = target @ poses.invert(own)
        miss = np.concatenate([(move @ tool - tool)[:3, 3], poses.rotvec(move)])
        pull = np.interp(np.linalg.norm(miss[:3]), (NEAR_M, FAR_M), (1, 0))
        self._is_down = bool(holds and pull and above_m < DOWN_WITHIN_M)
        return offset + pull * (miss - offset)


def _packed(action: Action) -> np.ndarray:
    return motion.pack([action], motion.COMMAND)[None]
