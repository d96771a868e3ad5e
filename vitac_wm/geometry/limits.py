"""The one rule that turns a requested action into an applied one."""

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveFloat, model_validator

from vitac_wm.geometry import kinematics, poses
from vitac_wm.geometry.actions import Action, RobotState

Vector3 = tuple[float, float, float]
Vector7 = tuple[float, float, float, float, float, float, float]


class Limits(BaseModel):
    """Bounds on the tool's target. A step is one period of the rig."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    workspace_min_m: Vector3 = (0.25, -0.4, 0.0)
    workspace_max_m: Vector3 = (0.75, 0.4, 0.6)
    joint_min_rad: Vector7 = kinematics.PANDA_JOINT_MIN
    joint_max_rad: Vector7 = kinematics.PANDA_JOINT_MAX
    step_m: PositiveFloat = 0.02
    step_rad: PositiveFloat = 0.1
    joint_step_rad: PositiveFloat = 0.1
    force_n: PositiveFloat = 25.0
    gripper_max_m: PositiveFloat = 0.085

    @model_validator(mode="after")
    def _ordered(self) -> "Limits":
        lows = self.workspace_min_m + self.joint_min_rad
        if not np.less(lows, self.workspace_max_m + self.joint_max_rad).all():
            raise ValueError("each minimum must be below its maximum")
        return self


def limit(action: Action, state: RobotState, limits: Limits, steps: float = 1.0) -> Action:
    """The part of `action` that may be applied. One within the limits passes unchanged.

    `state` holds the pose and joints that the arm was last *sent* to, and the measured wrench.
    Steps counted from the measured pose would copy a jam into the commands, and the world model
    would then read the outcome from its input. `steps` is the time that the move may take.
    """
    if not action.is_finite():
        return state.hold()
    gripper_m = float(np.clip(action.gripper_m, 0.0, limits.gripper_max_m))
    if action.joints is None:
        return Action(_limit_pose(action.base_T_tool, state, limits, steps), gripper_m)
    if state.joints is None:
        return Action(state.base_T_tool, gripper_m)
    flange_T_tool = poses.invert(kinematics.forward(state.joints)) @ state.base_T_tool
    joints = np.clip(action.joints, limits.joint_min_rad, limits.joint_max_rad)
    share = _share(np.abs(joints - state.joints).max(), steps * limits.joint_step_rad)
    # The tool moves on a curve, so shorten the joint step until the pose rule accepts it.
    for _ in range(8):
        target = joints if share == 1.0 else state.joints + share * (joints - state.joints)
        pose = kinematics.forward(target) @ flange_T_tool
        if _limit_pose(pose, state, limits, steps) is pose:
            return Action(pose, gripper_m, target)
        share /= 2
    return Action(state.base_T_tool, gripper_m, state.joints)


def _limit_pose(target: np.ndarray, state: RobotState, limits: Limits, steps: float) -> np.ndarray:
    start = state.base_T_tool[:3, 3]
    # An arm outside the box may stay or come back, but the box never pulls it.
    low = np.minimum(limits.workspace_min_m, start)
    high = np.maximum(limits.workspace_max_m, start)
    position = np.clip(target[:3, 3], low, high)
    if state.wrench is not None and (force := np.linalg.norm(state.wrench[:3])) > limits.force_n:
        pushing = state.wrench[:3] / force
        position = position - max(0.0, (position - start) @ pushing) * pushing
        if (position < low).any() or (position > high).any():
            position = start
    turn = poses.rotvec(poses.invert(state.base_T_tool) @ target)
    move_share = _share(float(np.linalg.norm(position - start)), steps * limits.step_m)
    turn_share = _share(float(np.linalg.norm(turn)), steps * limits.step_rad)
    if move_share == turn_share == 1.0 and np.array_equal(position, target[:3, 3]):
        return target
    limited = state.base_T_tool @ poses.from_rotvec((0, 0, 0), turn_share * turn)
    limited[:3, 3] = start + move_share * (position - start)
    return limited


def _share(size: float, bound: float) -> float:
    return 1.0 if size <= bound else bound / size
