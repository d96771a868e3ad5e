"""What a rig may ask of a Franka, checked without meeting the arm."""

from typing import Annotated

import numpy as np
from pydantic import Field

from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics
from vitac_wm.geometry.kinematics import JOINT_TORQUES_NM
from vitac_wm.geometry.limits import Limits, Vector7
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import Section
from vitac_wm.rig.yaml_file import parse_options

# What both a Panda and an FR3 can do. franky's own tables are swapped, and bind no tracker.
JOINT_MIN = np.maximum(
    kinematics.PANDA_JOINT_MIN, (-2.7437, -1.7837, -2.9007, -3.0421, -2.8065, 0.5445, -3.0159)
)
JOINT_MAX = np.minimum(
    kinematics.PANDA_JOINT_MAX, (2.7437, 1.7837, 2.9007, -0.1518, 2.8065, 4.5169, 3.0159)
)
JOINT_MARGIN_RAD = 0.05
FASTEST = {"step_m": 1.7, "step_rad": 2.5, "joint_step_rad": 2.175}  # a second

POSE_MODE, JOINT_MODE = "cartesian_impedance", "joint_impedance"
USUAL_STIFFNESS = {
    POSE_MODE: (1000, 1000, 1000, 50, 50, 50),
    JOINT_MODE: (600, 600, 600, 600, 250, 150, 50),
}
MOST_TIMES_USUAL = 3
# Lengths beyond these were typed in another unit. A far tool point or load would fling the arm.
FURTHEST_FROM_FLANGE_M, FURTHEST_FROM_BASE_M = 0.5, 2.0
Offset = Annotated[float, Field(ge=-FURTHEST_FROM_FLANGE_M, le=FURTHEST_FROM_FLANGE_M)]
Inertia = Annotated[float, Field(gt=0, le=0.5)]


class Payload(Section):
    """What hangs on the flange beyond the end effector that Desk knows, in the flange's frame."""

    mass_kg: float = Field(ge=0, le=3)
    centre_m: tuple[Offset, Offset, Offset]
    inertia_kg_m2: tuple[Inertia, Inertia, Inertia] = (1e-3, 1e-3, 1e-3)


class FrankaOptions(Section):
    address: str = Field(min_length=1)
    realtime: bool = True
    payload: Payload | None = None
    collision_force_n: float = Field(40.0, gt=0, le=100)
    collision_torque_nm: float = Field(15.0, gt=0, le=100)
    collision_joints_nm: Vector7 = (35.0, 35.0, 35.0, 35.0, 11.0, 11.0, 11.0)


def checked_options(rig: Rig) -> FrankaOptions:
    options = parse_options(FrankaOptions, rig.arm.options, "arm")
    if rig.limits.force_n >= options.collision_force_n:
        raise VitacError(
            f"limits.force_n ({rig.limits.force_n:g}) must be below "
            f"arm.options.collision_force_n ({options.collision_force_n:g})"
        )
    joints_nm = np.array(options.collision_joints_nm)
    if (joints_nm <= 0).any() or (joints_nm > JOINT_TORQUES_NM).any():
        raise VitacError(
            f"arm.options.collision_joints_nm must be above 0, and up to {list(JOINT_TORQUES_NM)}"
        )
    for key, lengths, most in (
        ("arm.flange_T_tool", rig.arm.flange_T_tool.translation, FURTHEST_FROM_FLANGE_M),
        ("limits.workspace_min_m", rig.limits.workspace_min_m, FURTHEST_FROM_BASE_M),
        ("limits.workspace_max_m", rig.limits.workspace_max_m, FURTHEST_FROM_BASE_M),
    ):
        if np.abs(lengths).max() > most:
            raise VitacError(f"{key} is in metres, and a Franka takes up to {most:g} on each axis")
    for key, fastest in FASTEST.items():
        if getattr(rig.limits, key) > (most := fastest / rig.rate_hz):
            raise VitacError(f"at {rig.rate_hz:g} Hz a Franka takes limits.{key} up to {most:.3g}")
    if controller := rig.arm.controller:
        if controller.mode not in USUAL_STIFFNESS:
            raise VitacError(f"arm.controller.mode must be {POSE_MODE} or {JOINT_MODE}")
        stiffest = MOST_TIMES_USUAL * np.array(USUAL_STIFFNESS[controller.mode])
        if (given := controller.stiffness) and (
            len(given) != len(stiffest) or np.any(given > stiffest)
        ):
            raise VitacError(
                f"arm.controller.stiffness needs {len(stiffest)} values up to {stiffest.tolist()}"
            )
    return options


def safe_limits(limits: Limits) -> Limits:
    """The rig's limits, with its joint ranges cut to the arm's."""
    low = np.maximum(limits.joint_min_rad, JOINT_MIN + JOINT_MARGIN_RAD)
    high = np.minimum(limits.joint_max_rad, JOINT_MAX - JOINT_MARGIN_RAD)
    if (low >= high).any():
        raise VitacError("limits.joint_min_rad and joint_max_rad lie outside a Franka's range")
    return limits.model_copy(update={"joint_min_rad": tuple(low), "joint_max_rad": tuple(high)})
