"""States, actions and touch as an outside policy takes them, in an export and live alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vitac_wm.errors import VitacError, unknown
from vitac_wm.geometry import kinematics
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.geometry.images import fit_image, size_of
from vitac_wm.rig import Rig

# DROID's joint "velocities" mean: target = measured + this × action.
JOINT_STEP_RAD = 0.2

# Two of the tool's axes give its rotation without a jump. A tool that points down is half a turn
# from the base, just where Euler angles, rotation vectors and quaternions change sign.
_POSE = (*(f"tool_{x}_m" for x in "xyz"), *(f"tool_{a}_axis_{x}" for a in "xy" for x in "xyz"))
_JOINTS = tuple(f"joint{n}_rad" for n in range(1, 8))
_STEPS = tuple(f"joint{n}_step" for n in range(1, 8))
STATE_AND_ACTION_NAMES = {
    "pose": ((*_POSE, "gripper_m"), (*_POSE, "gripper_m")),
    "joints": ((*_JOINTS, "gripper_m"), (*_JOINTS, "gripper_m")),
    "joint-steps": ((*_JOINTS, "gripper_closed"), (*_STEPS, "gripper_closed")),
}


@dataclass(frozen=True)
class ActionSpace:
    """Converts between a rig's states and actions and flat vectors, whose last is the gripper."""

    name: str
    rig: Rig

    def __post_init__(self) -> None:
        if self.name not in STATE_AND_ACTION_NAMES:
            raise unknown("action space", self.name, STATE_AND_ACTION_NAMES)

    @property
    def needs_joints(self) -> bool:
        return self.name != "pose"

    def state_vector(self, state: RobotState | Action) -> np.ndarray:
        if not self.needs_joints:
            arm = state.base_T_tool[:3, [3, 0, 1]].T.ravel()
        elif state.joints is None:
            raise VitacError(f"the action space {self.name!r} needs joint angles; use 'pose'")
        else:
            arm = state.joints
        closed = 1 - state.gripper_m / self.rig.gripper.max_width_m
        return np.append(arm, closed if self.name == "joint-steps" else state.gripper_m)

    def action_vector(self, action: Action, state: RobotState) -> np.ndarray:
        """`state` is the one measured just before the action."""
        vector = self.state_vector(action)
        if self.name == "joint-steps":
            vector[:-1] = (vector[:-1] - self.state_vector(state)[:-1]) / JOINT_STEP_RAD
        return vector

    def state(self, vector: np.ndarray) -> RobotState:
        arm, width_m = np.array(vector[:-1], float), float(vector[-1])
        if self.name == "joint-steps":
            width_m = (1 - width_m) * self.rig.gripper.max_width_m
        if self.needs_joints:
            return RobotState(
                kinematics.forward(arm) @ self.rig.arm.flange_T_tool.matrix, width_m, arm
            )
        x = arm[3:6] / np.linalg.norm(arm[3:6])
        z = np.cross(x, arm[6:9])
        z /= np.linalg.norm(z)
        base_T_tool = np.eye(4)
        base_T_tool[:3] = np.column_stack([x, np.cross(z, x), z, arm[:3]])
        return RobotState(base_T_tool, width_m)

    def action(self, vector: np.ndarray, state: RobotState) -> Action:
        """The inverse of `action_vector`. It is not limited, and may not be finite."""
        absolute = np.array(vector, float)
        if self.name == "joint-steps":
            absolute[:-1] = self.state_vector(state)[:-1] + JOINT_STEP_RAD * absolute[:-1]
        target = self.state(absolute)
        return Action(target.base_T_tool, target.gripper_m, target.joints)


def tile_touch(images: dict[str, np.ndarray], roles: Sequence[str]) -> np.ndarray:
    """The tactile images of `roles` as one, for a policy with a single slot for touch.

    They go in the order of their names, at the first one's size: one above another if they are
    wide, side by side if not, so that padding to a square wastes least.
    """
    ordered = [images[role] for role in sorted(roles)]
    width, height = size_of(ordered[0])
    tiles = [fit_image(image, (width, height)) for image in ordered]
    return np.concatenate(tiles, axis=0 if width > height else 1)
