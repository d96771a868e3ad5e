"""A Panda on its true kinematics and a 2F-85-sized gripper, built from primitives."""

from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from vitac_bringup.twin.options import TactileOptions
from vitac_bringup.twin.shapes import BOX, CAPSULE, CYLINDER, ROBOT, pose_arguments
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics, poses
from vitac_wm.rig import Rig

WHITE, GREY = (0.95, 0.95, 0.95, 1), (0.55, 0.56, 0.58, 1)
BLACK, GEL = (0.13, 0.13, 0.14, 1), (0.36, 0.42, 0.52, 1)
LINK_MASSES_KG = (4.97, 0.65, 3.23, 3.59, 1.23, 1.67, 0.74)
JOINT_STIFFNESS = (600.0, 600.0, 600.0, 600.0, 250.0, 150.0, 50.0)
POSE_STIFFNESS = (1500.0, 1500.0, 1500.0, 60.0, 60.0, 60.0)
# Damping is twice the root of stiffness times these, which are about what each axis moves.
JOINT_INERTIAS = (1.1, 1.1, 1.1, 1.1, 0.4, 0.3, 0.3)
POSE_INERTIAS = (6.0, 6.0, 6.0, 0.15, 0.15, 0.1)
GRIP_FORCE_N = 20.0
FINGER_SPEED_M_S = 0.075
GEL_FRICTION = 0.7
POSE_GROUP, JOINT_GROUP = 1, 2
#: Which way each finger opens, along the tool's y.
FINGERS = {"left": -1, "right": 1}

# For each link: shape, the two ends of its axis, radius, colour.
_SHELLS: list[list[tuple[Any, tuple[float, ...], float, tuple[float, ...]]]] = [
    [(CAPSULE, (0, 0, -0.15, 0, 0, -0.06), 0.056, WHITE),
     (CYLINDER, (0, -0.1, 0, 0, 0, 0), 0.058, WHITE),
     (CYLINDER, (0, -0.104, 0, 0, 0.104, 0), 0.042, GREY)],
    [(CYLINDER, (0, 0, 0, 0, 0, 0.1), 0.058, WHITE),
     (CAPSULE, (0, 0, 0.04, 0, -0.17, 0), 0.054, WHITE)],
    [(CYLINDER, (0, 0, -0.125, 0, 0, -0.115), 0.057, BLACK),
     (CAPSULE, (0, 0, -0.1, 0.0825, 0.04, 0), 0.052, WHITE),
     (CYLINDER, (0.0825, 0, 0, 0.0825, 0.095, 0), 0.052, WHITE),
     (CYLINDER, (0.0825, -0.099, 0, 0.0825, 0.099, 0), 0.038, GREY)],
    [(CYLINDER, (0, 0, 0, 0, 0, 0.095), 0.052, WHITE),
     (CAPSULE, (0, 0, 0.04, -0.0825, 0.1, 0), 0.052, WHITE)],
    [(CYLINDER, (0, 0, -0.265, 0, 0, -0.255), 0.056, BLACK),
     (CAPSULE, (0, 0, -0.26, 0, 0.02, -0.19), 0.05, WHITE),
     (CAPSULE, (0, 0.04, -0.17, 0, 0.075, -0.02), 0.03, WHITE),
     (CYLINDER, (0, 0.035, 0, 0, 0.11, 0), 0.045, WHITE)],
    [(CYLINDER, (0, 0, -0.035, 0, 0, 0.04), 0.046, WHITE),
     (CAPSULE, (0.088, -0.015, 0, 0.088, 0.035, 0), 0.044, WHITE),
     (CAPSULE, (0, 0, 0, 0.088, 0, 0), 0.04, WHITE)],
    [(CYLINDER, (0, 0, 0.045, 0, 0, 0.055), 0.045, BLACK),
     (CYLINDER, (0, 0, 0.055, 0, 0, 0.095), 0.044, WHITE),
     (CYLINDER, (0, 0, 0.095, 0, 0, 0.107), 0.032, GREY)],
]  # fmt: skip
_SEEN = {"group": ROBOT, "contype": 0, "conaffinity": 0}
# The hand collides with the world, but not with itself.
_SOLID = {"group": ROBOT, "contype": 1, "conaffinity": 0}


def add_robot(
    spec: mujoco.MjSpec, rig: Rig, gels: Mapping[str, TactileOptions], friction: float
) -> None:
    link = spec.worldbody
    link.add_geom(type=BOX, pos=(-0.04, 0, 0.03), size=(0.11, 0.09, 0.03), rgba=WHITE, **_SEEN)
    link.add_geom(type=CYLINDER, pos=(0, 0, 0.07), size=(0.068, 0.07, 0), rgba=WHITE, **_SEEN)
    link.add_geom(type=CYLINDER, pos=(0, 0, 0.14), size=(0.06, 0.005, 0), rgba=BLACK, **_SEEN)
    for index, shells in enumerate(_SHELLS):
        link = _add_mass(link, LINK_MASSES_KG[index], 0.06, kinematics.PARENT_T_LINK[index])
        link.add_joint(
            name=f"joint{index}",
            range=(kinematics.PANDA_JOINT_MIN[index], kinematics.PANDA_JOINT_MAX[index]),
            actfrcrange=(-kinematics.JOINT_TORQUES_NM[index], kinematics.JOINT_TORQUES_NM[index]),
            armature=0.1,
            damping=0.5,
        )
        for shape, ends, radius, colour in shells:
            link.add_geom(type=shape, fromto=ends, size=(radius, 0, 0), rgba=colour, **_SEEN)
    flange_T_tool = rig.arm.flange_T_tool.matrix
    hand = _add_mass(link, 0.9, 0.04, kinematics.LINK7_T_FLANGE @ flange_T_tool, "hand")
    hand.ipos = (0, 0, -0.1)
    hand.add_site(name="tool")
    reach = max(0.1, float(flange_T_tool[2, 3]))
    coupling = (0, 0, -reach, 0, 0, -0.095)
    hand.add_geom(type=CYLINDER, fromto=coupling, size=(0.036, 0, 0), rgba=BLACK, **_SEEN)
    hand.add_geom(type=BOX, pos=(0, 0, -0.085), size=(0.02, 0.055, 0.014), rgba=BLACK, **_SOLID)
    _add_controllers(spec, rig)
    for side, sign in FINGERS.items():
        gel = gels.get(side, TactileOptions())
        _add_finger(hand, side, sign, gel, rig.gripper.max_width_m / 2, friction)
        for sensor in (mujoco.mjtSensor.mjSENS_FORCE, mujoco.mjtSensor.mjSENS_TORQUE):
            spec.add_sensor(type=sensor, objtype=mujoco.mjtObj.mjOBJ_SITE, objname=f"{side}_gel")
        motor = spec.add_actuator(trntype=mujoco.mjtTrn.mjTRN_JOINT, target=f"{side}_finger")
        motor.set_to_position(kp=6000)
        motor.forcerange = (-GRIP_FORCE_N, GRIP_FORCE_N)
    # One motor drives both fingers of a 2F-85.
    names = {"name1": "left_finger", "name2": "right_finger", "objtype": mujoco.mjtObj.mjOBJ_JOINT}
    spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, solref=(0.008, 1), **names).data[:2] = (0, 1)


def _add_mass(parent: Any, mass: float, radius: float, pose: np.ndarray, name: str = "") -> Any:
    return parent.add_body(
        name=name,
        mass=mass,
        ipos=(0, 0, 0),
        inertia=[mass * radius**2] * 3,
        explicitinertial=True,
        gravcomp=1,
        **pose_arguments(pose),
    )


def _add_finger(
    hand: Any, side: str, sign: int, gel: TactileOptions, travel_m: float, friction: float
) -> None:
    finger = _add_mass(hand, 0.08, 0.02, np.eye(4), f"{side}_finger")
    finger.add_joint(
        name=f"{side}_finger",
        type=mujoco.mjtJoint.mjJNT_SLIDE,
        axis=(0, sign, 0),
        range=(0, travel_m),
        armature=2.0,
        damping=GRIP_FORCE_N / FINGER_SPEED_M_S,
        solref_limit=(0.008, 1),
        solimp_limit=(0.99, 0.999, 0.001, 0.5, 2),
    )
    across, along, z = gel.gel_m[0] / 2, gel.gel_m[1] / 2, gel.offset_m
    pad = _add_mass(finger, 0.002, 0.01, np.eye(4))
    pad.add_geom(
        name=f"{side}_gel",
        type=BOX,
        pos=(0, sign * 0.002, z),
        size=(across, 0.002, along),
        rgba=GEL,
        friction=(GEL_FRICTION * friction, 0.002, 0),
        solimp=(0.93, 0.95, 0.001, 0.5, 2),  # soft, so that the contact is steady and whole
        priority=1,
        **_SOLID,
    )
    case = (across + 0.001, 0.006, along + 0.003)
    finger.add_geom(type=BOX, pos=(0, sign * 0.01, z - 0.003), size=case, rgba=GREY, **_SOLID)
    stem = (0, sign * 0.012, z - along, 0, sign * 0.008, -0.08)
    finger.add_geom(type=BOX, fromto=stem, size=(0.009, 0.004, 0), rgba=BLACK, **_SEEN)
    # An optical frame on the gel's face: it looks at the other finger, fingertip downwards.
    eye = poses.look_at((0, 0, z), (0, -sign, z), up=(0, 0, -1))
    pad.add_site(name=f"{side}_gel", **pose_arguments(eye))


def _add_controllers(spec: mujoco.MjSpec, rig: Rig) -> None:
    """Springs to a target pose, or to target joints. One of the two groups is on at a time."""
    spec.worldbody.add_body(name="target", mocap=True).add_site(name="target")
    stiffness = _stiffness(rig, "cartesian_impedance", POSE_STIFFNESS)
    for gear, spring, inertia in zip(np.eye(6), stiffness, POSE_INERTIAS, strict=True):
        spec.add_actuator(
            trntype=mujoco.mjtTrn.mjTRN_SITE,
            target="tool",
            refsite="target",
            gear=gear,
            group=POSE_GROUP,
        ).set_to_position(kp=spring, kv=2 * np.sqrt(spring * inertia))
    stiffness = _stiffness(rig, "joint_impedance", JOINT_STIFFNESS)
    for index, (spring, inertia) in enumerate(zip(stiffness, JOINT_INERTIAS, strict=True)):
        spec.add_actuator(
            trntype=mujoco.mjtTrn.mjTRN_JOINT, target=f"joint{index}", group=JOINT_GROUP
        ).set_to_position(kp=spring, kv=2 * np.sqrt(spring * inertia))


def _stiffness(rig: Rig, mode: str, usual: Sequence[float]) -> Sequence[float]:
    controller = rig.arm.controller
    if not controller or controller.mode != mode or not controller.stiffness:
        return usual
    if len(controller.stiffness) != len(usual):
        raise VitacError(f"arm.controller.stiffness needs {len(usual)} values for {mode}")
    return controller.stiffness
