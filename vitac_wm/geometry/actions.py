"""What the robot is told, what it measures, and the method's relative actions."""

from dataclasses import dataclass

import numpy as np

from vitac_wm.geometry import poses


@dataclass(frozen=True, eq=False)
class Action:
    """An absolute target. `joints` is set when the source commanded joint angles."""

    base_T_tool: np.ndarray
    gripper_m: float
    joints: np.ndarray | None = None

    def is_finite(self) -> bool:
        parts = self.base_T_tool, self.gripper_m, 0.0 if self.joints is None else self.joints
        return all(np.isfinite(part).all() for part in parts)


@dataclass(frozen=True, eq=False)
class RobotState:
    """`wrench` is the force (N) and torque (Nm) that the tool exerts, in the base frame."""

    base_T_tool: np.ndarray
    gripper_m: float
    joints: np.ndarray | None = None
    wrench: np.ndarray | None = None

    def hold(self) -> Action:
        """The action that keeps the arm where it is."""
        return Action(self.base_T_tool, self.gripper_m)

    def sent_to(self, applied: Action) -> "RobotState":
        """This state with the last applied targets in place of the measured ones."""
        joints = self.joints if applied.joints is None else applied.joints
        return RobotState(applied.base_T_tool, applied.gripper_m, joints, self.wrench)


def relative_actions(base_T_tool: np.ndarray, gripper: np.ndarray) -> np.ndarray:
    """(..., T, 4, 4) poses and (..., T) gripper values to (..., T - 1, 7) actions.

    Row k is pose k + 1 in the frame of pose k, as a translation and roll, pitch and yaw,
    then the absolute gripper value at k + 1.
    """
    steps = poses.invert(base_T_tool[..., :-1, :, :]) @ base_T_tool[..., 1:, :, :]
    return np.concatenate([steps[..., :3, 3], poses.rpy(steps), gripper[..., 1:, None]], axis=-1)
