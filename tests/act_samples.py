"""Demonstrations simple enough for a policy to learn in seconds."""

import numpy as np

from samples import SIZES, write_sample
from vitac_wm.episodes import Observation, Step
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import RobotState
from vitac_wm.rig import standard_rig

MOVING_STEPS, RESTING_STEPS, STEP_M, FORCE_N = 16, 6, 0.003, 4.0
CONTROLLER = {"mode": "cartesian_impedance", "stiffness": [1000] * 3 + [50] * 3}


def lab_rig(sizes=SIZES, rate_hz=15, **arm):
    arm = {"pose": "tool_pose", "wrench": "wrench", "controller": CONTROLLER, **arm}
    return standard_rig("lab", rate_hz, sizes, arm=arm)


def observation(step, instruction="go left", sizes=SIZES, force_n=FORCE_N):
    """The tool goes down, and sideways as it is told."""
    travel_m = STEP_M * min(step, MOVING_STEPS)
    sideways_m = -travel_m if "right" in instruction else travel_m
    pose = poses.from_rpy((0.5, sideways_m, 0.2 - travel_m), (np.pi, 0, 0))
    state = RobotState(pose, 0.04, wrench=np.array([0, 0, force_n, 0, 0, 0]))
    images = {role: np.full((h, w, 3), 120, np.uint8) for role, (w, h) in sizes.items()}
    return Observation(images, state, step=step, instruction=instruction)


def write_demonstration(folder, instruction="go left", sizes=SIZES, force_n=FORCE_N, **header):
    seen = [
        observation(n, instruction, sizes, force_n) for n in range(MOVING_STEPS + RESTING_STEPS)
    ]
    steps = [Step(seen[0]), *(Step(o, o.state.hold(), o.state.hold()) for o in seen[1:])]
    header = {"rig": lab_rig(sizes), "task": instruction[3:] or "reach", **header}
    return write_sample(folder, steps, instruction=instruction, **header)
