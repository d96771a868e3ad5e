"""Small made-up episodes that tests share."""

import numpy as np

from vitac_wm.episodes import Header, Observation, Step, write_episode
from vitac_wm.geometry import kinematics
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.rig import standard_rig
from vitac_wm.rig.schema import Intrinsics, Transform

SIZES = {"main": (32, 16), "tactile_left": (16, 16)}


def random_steps(count, sizes=SIZES, seed=0):
    rng = np.random.default_rng(seed)
    steps = []
    for index, joints in enumerate(kinematics.HOME + rng.normal(0, 0.01, (count, 7)).cumsum(0)):
        images = {r: rng.integers(0, 256, (h, w, 3), np.uint8) for r, (w, h) in sizes.items()}
        width_m = rng.uniform(0, 0.085)
        state = RobotState(kinematics.forward(joints), width_m, joints, rng.normal(size=6))
        action = Action(kinematics.forward(joints + 0.01), rng.uniform(0, 0.085)) if index else None
        steps.append(Step(Observation(images, state), action, action))
    return steps


def write_sample(folder, steps=None, outcome="success", rig=None, **header):
    rig = rig or standard_rig("sample", 15, SIZES)
    fields = {"task": "sample", "source": "demonstration", **header}
    return write_episode(folder, Header(rig=rig, **fields), steps or random_steps(20), outcome)


def calibrated_rig():
    """`main` is on the hand, 0.4 m behind the tool."""
    rig, lens = standard_rig("sample", 15, SIZES), Intrinsics(fx=100, fy=100, cx=15.5, cy=7.5)
    known = {
        "intrinsics": lens,
        "parent": "tool",
        "parent_T_camera": Transform(translation=(0, 0, -0.4)),
    }
    streams = rig.streams | {"main": rig.streams["main"].model_copy(update=known)}
    return rig.model_copy(update={"streams": streams})
