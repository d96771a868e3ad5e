"""A toy task for the judge: the tool presses down, and a lamp lights if it worked."""

import numpy as np

from vitac_wm.episodes import Header, Observation, Step, write_episode
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.rig import standard_rig

TASK = "press <it> & 'see'"
SIZES = {"side": (120, 20), "tactile_tip": (64, 16)}
RIG = standard_rig("bench", 15, SIZES, tasks={TASK: {"time_limit_s": 1}})
DEEP_M, SHALLOW_M, MOVING_STEPS = 0.04, 0.01, 8


def pose_at(depth_m):
    return poses.from_rpy((0.5, 0, 0.2 - depth_m))


def press(depth_m, lit=False, idle=0, hand=False, seed=0):
    """After the press come `idle` steps, in which an operator's hand may show."""
    rng, steps = np.random.default_rng(seed), []
    for n in range(MOVING_STEPS + 1 + idle):
        pose = pose_at(depth_m * min(1, n / MOVING_STEPS))
        images = {r: rng.integers(90, 100, (h, w, 3), np.uint8) for r, (w, h) in SIZES.items()}
        if lit and n >= MOVING_STEPS:
            images["side"][6:14, 40:48] = 255
        if hand and n > MOVING_STEPS:
            images["side"][:, 70:] = (230, 170, 140)
        action = Action(pose, 0.04) if n else None
        steps.append(Step(Observation(images, RobotState(pose, 0.04), step=n), action, action))
    return steps


def write_press(folder, steps, outcome, complete=True, **header):
    fields = {"rig": RIG, "task": TASK, "source": "demonstration", **header}
    return write_episode(folder, Header(**fields), steps, outcome, complete=complete)


class Presser:
    def __init__(self, depth_m):
        self.depth_m, self.identity = depth_m, f"presser-{depth_m}"

    def act(self, observation):
        later = range(observation.step + 1, MOVING_STEPS + 1)
        return [Action(pose_at(self.depth_m * n / MOVING_STEPS), 0.04) for n in later]


deep, shallow = Presser(DEEP_M), Presser(SHALLOW_M)
