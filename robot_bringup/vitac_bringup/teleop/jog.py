"""Keyboard jogging: each press, or repeat of a held key, is one small step of the tool."""

from dataclasses import replace

import numpy as np

from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action

STEP = np.repeat([0.004, 0.03], 3)  # m and rad
# Along and about the base's x, y and z: the key for more, and the key for less.
AXES = ("ik", "jl", "un", "12", "34", "56")
OPEN, CLOSE = "o", "c"
MOVES = "".join(AXES)
KEYS = MOVES + OPEN + CLOSE
HELP = "i k: x   j l: y   u n: z   1 2, 3 4, 5 6: turn about x, y, z   o c: open, close"


def jog(start: Action, keys: str, open_m: float) -> Action:
    """A key counts once however often it is in `keys`, so that presses never pile up."""
    move = STEP * [(more in keys) - (less in keys) for more, less in map(tuple, AXES)]
    pose = poses.from_rotvec((0, 0, 0), move[3:]) @ start.base_T_tool
    pose[:3, 3] = start.base_T_tool[:3, 3] + move[:3]
    action = Action(pose, start.gripper_m)
    if OPEN in keys or CLOSE in keys:
        return replace(action, gripper_m=0.0 if CLOSE in keys else open_m)
    return action
