"""Action noise, which makes dreams from one start differ."""

from collections.abc import Sequence

import numpy as np

from vitac_wm.geometry import kinematics, poses
from vitac_wm.geometry.actions import Action
from vitac_wm.rig import Rig
from vitac_wm.rollout import Hold

# Noise that changed every step would only shake the arm, and teach a policy to shake.
MEMORY_S, SMOOTHING_S = 2.0, 0.3
#: Along the base's x, y and z, then about them, for each metre of noise.
SPREAD = np.array([1, 1, 0.5, 2, 2, 6])


class Wander:
    """An offset to the commands that starts at zero and drifts smoothly, by about `size_m`."""

    def __init__(self, size_m: float, rig: Rig, rng: np.random.Generator) -> None:
        self._size_m, self._rig, self._rng = size_m, rig, rng
        self._aim, self._offset = rng.normal(size=6), np.zeros(6)

    def added_to(self, chunk: Sequence[Action]) -> Sequence[Action]:
        return [self._moved(action) for action in chunk] if self._size_m else chunk

    def _moved(self, action: Action) -> Action:
        # A pause holds the applied command, which has its offset already.
        if isinstance(action, Hold) or not action.is_finite():
            return action
        kept, lagging = np.exp(-1 / (self._rig.rate_hz * np.array([MEMORY_S, SMOOTHING_S])))
        self._aim = kept * self._aim + np.sqrt(1 - kept**2) * self._rng.normal(size=6)
        self._offset = lagging * self._offset + (1 - lagging) * self._aim
        return moved(action, self._size_m * SPREAD * self._offset, self._rig)


def moved(action: Action, offset: np.ndarray, rig: Rig) -> Action:
    """Shifted along the base's axes, and turned about them, unless the arm cannot reach that."""
    pose = poses.from_rotvec((0, 0, 0), offset[3:]) @ action.base_T_tool
    pose[:3, 3] = action.base_T_tool[:3, 3] + offset[:3]
    if action.joints is None:
        return Action(pose, action.gripper_m)
    joints = kinematics.inverse(pose @ poses.invert(rig.arm.flange_T_tool.matrix), action.joints)
    return action if joints is None else Action(pose, action.gripper_m, joints)
