"""A recorded episode's commands as a policy."""

import math
from itertools import dropwhile

import numpy as np

from vitac_wm.episodes import Episode, Observation
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.rig import Rig

REPLAY = "replay"
CHUNK_STEPS = 12
# From further off, the way to the first command is one that nobody has seen the arm take.
START_WITHIN_M, START_WITHIN_RAD = 0.01, 0.05
SAME_TOOL_WITHIN = 1e-3


class ReplayPolicy:
    """On a real arm it starts only from where the episode did, which `start` holds."""

    def __init__(self, episode: Episode, on_real_arm: bool = False) -> None:
        steps = list(episode.steps(roles=()))
        commands = list(dropwhile(lambda action: not action, map(episode.action, steps[1:])))
        self._actions = [action for action in commands if action]
        if not self._actions:
            raise VitacError(f"{episode.path} holds no commands to replay")
        self.episode, self.identity = episode, f"{REPLAY}-{episode.header.id}"
        self.start = next(filter(None, (step.observation.state for step in steps)), None)
        self._on_real_arm = on_real_arm
        if on_real_arm and (reason := self._never_ran(len(commands))):
            raise VitacError(f"{episode.path} cannot be replayed on a real arm: {reason}")

    def _never_ran(self, steps: int) -> str | None:
        """Why these commands, in this order, may never have moved a real arm."""
        if self.episode.header.source in ("imagined", "simulation"):
            return f"its source is {self.episode.header.source}"
        if self.episode.rig.arm.driver == "twin":
            return "it ran on the twin"
        if self.episode.action_source == "measured":
            return "it holds measured motion, and no commands"
        if steps > len(self._actions):
            return "its commands have a gap"
        return None if self.start else "it holds no robot state"

    def check_fits(self, rig: Rig) -> None:
        recorded, path = self.episode.rig, self.episode.path
        if not math.isclose(recorded.rate_hz, rig.rate_hz, rel_tol=0.01):
            raise VitacError(
                f"{path} is at {recorded.rate_hz:g} Hz, but the rig runs at {rig.rate_hz:g} Hz"
            )
        tools = recorded.arm.flange_T_tool.matrix, rig.arm.flange_T_tool.matrix
        if not np.allclose(*tools, atol=SAME_TOOL_WITHIN):
            raise VitacError(f"{path} was recorded with another arm.flange_T_tool than the rig's")
        controllers = recorded.arm.controller, rig.arm.controller
        if self._on_real_arm and all(controllers) and controllers[0] != controllers[1]:
            raise VitacError(f"{path} was recorded with another arm.controller than the rig's")

    def act(self, observation: Observation) -> list[Action]:
        if self._on_real_arm and observation.step == 0:
            self._check_start(observation.state)
        return self._actions[observation.step : observation.step + CHUNK_STEPS]

    def _check_start(self, state: RobotState | None) -> None:
        if not (state and self.start):
            raise VitacError("a replay needs the robot's state, to see that it starts as recorded")
        offset = poses.invert(self.start.base_T_tool) @ state.base_T_tool
        metres, radians = np.linalg.norm(offset[:3, 3]), np.linalg.norm(poses.rotvec(offset))
        if state.joints is not None and self.start.joints is not None:
            radians = max(radians, np.abs(state.joints - self.start.joints).max())
        if metres > START_WITHIN_M or radians > START_WITHIN_RAD:
            raise VitacError(
                f"the arm is {metres * 1000:.0f} mm and {np.degrees(radians):.0f}° from where "
                f"{self.episode.path.name} began; bring it within {START_WITHIN_M * 1000:.0f} mm "
                f"and {np.degrees(START_WITHIN_RAD):.0f}° of that start pose first"
            )

    def homing_to_start(self, rig: Rig, task: str) -> Rig:
        """The rig with the episode's first joint angles as the task's start pose."""
        if not self.start or self.start.joints is None:
            return rig
        start = {"start_joints_rad": tuple(self.start.joints.tolist())}
        tasks = rig.tasks | {task: rig.task(task).model_copy(update=start)}
        return rig.model_copy(update={"tasks": tasks})
