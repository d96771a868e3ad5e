"""The simulated arm and objects: commands in, measurements out."""

from collections import deque
from functools import cached_property

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from vitac_bringup.twin.robot import FINGERS, JOINT_GROUP, POSE_GROUP
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.rig.schema import Controller

ARM, FINGER_JOINTS = slice(0, 7), slice(7, 9)
POSE_MOTORS, JOINT_MOTORS, FINGER_MOTORS = slice(0, 6), slice(6, 13), slice(13, 15)
# A target is approached in this many moves a step, as a real gate interpolates it.
MOVES_PER_STEP = 5
DEEPEST_VALID_CONTACT_M = 0.002


class Physics:
    def __init__(self, model: mujoco.MjModel, joints: ArrayLike, gripper_m: float) -> None:
        self.model, self.data = model, mujoco.MjData(model)
        self.data.qpos[ARM] = joints
        self.data.qpos[FINGER_JOINTS] = self.data.ctrl[FINGER_MOTORS] = gripper_m / 2
        mujoco.mj_kinematics(model, self.data)
        self._tool, self._hand = model.site("tool").id, model.body("hand").id
        self._gels = [model.geom(f"{side}_gel").id for side in FINGERS]
        self._gel_friction = model.geom_friction[self._gels[0], 0]
        self._target = Action(self.site("tool"), gripper_m)
        self._push_ends_s = 0.0
        self._slip: tuple[np.ndarray, float, float] | None = None
        #: (time, joint positions) of the last second, for cameras that lag.
        self.history: deque[tuple[float, np.ndarray]] = deque(maxlen=int(1 / model.opt.timestep))
        self.fault: str | None = None
        self.advance(self._target, 0.2)

    @cached_property
    def spare_data(self) -> mujoco.MjData:
        return mujoco.MjData(self.model)

    def advance(self, action: Action, seconds: float) -> None:
        """Moves the controller's target to `action` over that time."""
        model, data = self.model, self.data
        shares = np.arange(1, MOVES_PER_STEP + 1) / MOVES_PER_STEP
        model.opt.disableactuator = 1 << (JOINT_GROUP if action.joints is None else POSE_GROUP)
        data.ctrl[FINGER_MOTORS] = action.gripper_m / 2
        path = poses.interpolate(self._target.base_T_tool, action.base_T_tool, shares)
        quaternions = np.roll(poses.quaternion(path), 1, axis=-1)
        first = data.qpos[ARM].copy() if self._target.joints is None else self._target.joints
        ticks = np.diff(np.round(shares * seconds / model.opt.timestep), prepend=0).astype(int)
        loads = np.zeros(model.nsensordata)
        for share, pose, quaternion, count in zip(shares, path, quaternions, ticks, strict=True):
            data.mocap_pos[0], data.mocap_quat[0] = pose[:3, 3], quaternion
            if action.joints is not None:
                data.ctrl[JOINT_MOTORS] = first + share * (action.joints - first)
            self._tick(count)
            self.history.append((data.time, data.qpos.copy()))
            loads -= data.sensordata / MOVES_PER_STEP
        self._target = action
        #: Force and torque on each gel, in its own frame. Like a gel, the mean smooths impacts.
        self.gel_loads = dict(zip(FINGERS, loads.reshape(2, 2, 3), strict=True))
        # A step leaves poses as they were before it; measurements must match the joints.
        mujoco.mj_kinematics(model, data)
        if data.warning.number.any():
            self.fault = "unstable physics"
        elif data.ncon and data.contact.dist.min() < -DEEPEST_VALID_CONTACT_M:
            self.fault = self.fault or "invalid contact"

    def controller(self, action: Action) -> Controller:
        springs = self.model.actuator_gainprm[:, 0]
        if action.joints is None:
            return Controller(mode="cartesian_impedance", stiffness=tuple(springs[POSE_MOTORS]))
        return Controller(mode="joint_impedance", stiffness=tuple(springs[JOINT_MOTORS]))

    def _tick(self, count: int) -> None:
        if self.data.time >= self._push_ends_s:
            self.data.xfrc_applied[self._hand] = 0
        while self._slip and count:
            mujoco.mj_step(self.model, self.data)
            count -= 1
            began, distance_m, ends_s = self._slip
            if np.linalg.norm(self._in_hand() - began) >= distance_m or self.data.time > ends_s:
                self.model.geom_friction[self._gels, 0], self._slip = self._gel_friction, None
        if count:
            mujoco.mj_step(self.model, self.data, count)

    def bump(self, force_n: ArrayLike, seconds: float) -> None:
        """Pushes the hand, with a force in the base frame."""
        self.data.xfrc_applied[self._hand, :3] = force_n
        self._push_ends_s = self.data.time + seconds

    def slip(self, distance_m: float) -> None:
        """Takes the gels' friction away until the held object has slid that far."""
        self.model.geom_friction[self._gels, 0] = 1e-4
        self._slip = self._in_hand(), distance_m, self.data.time + 0.5

    def _in_hand(self) -> np.ndarray:
        return (poses.invert(self.site("tool")) @ self.site("grip"))[:3, 3]

    def site(self, name: str | int, data: mujoco.MjData | None = None) -> np.ndarray:
        """base_T_site."""
        site, pose = (data or self.data).site(name), np.eye(4)
        pose[:3, :3], pose[:3, 3] = site.xmat.reshape(3, 3), site.xpos
        return pose

    def sites(self) -> dict[str, np.ndarray]:
        return {self.model.site(index).name: self.site(index) for index in range(self.model.nsite)}

    def contact_force(self, geom: str, body: str) -> np.ndarray:
        """The force of a body on a geom, in the base frame."""
        contacts, force, local = self.data.contact, np.zeros(3), np.zeros(6)
        for index, side in zip(*np.nonzero(contacts.geom == self.model.geom(geom).id), strict=True):
            if self.model.geom_bodyid[contacts.geom[index, 1 - side]] == self.model.body(body).id:
                mujoco.mj_contactForce(self.model, self.data, index, local)
                force += local[:3] @ contacts.frame[index].reshape(3, 3) * (1 if side else -1)
        return force

    def external_torques(self) -> np.ndarray:
        """What the world exerts on the seven joints, in Nm."""
        torques, push = self.data.qfrc_constraint.copy(), self.data.xfrc_applied[self._hand]
        at = self.data.xipos[self._hand]
        mujoco.mj_applyFT(self.model, self.data, push[:3], push[3:], at, self._hand, torques)
        return torques[ARM]

    def state(self) -> RobotState:
        jacobian = np.zeros((6, self.model.nv))
        mujoco.mj_jacSite(self.model, self.data, jacobian[:3], jacobian[3:], self._tool)
        wrench = np.linalg.lstsq(jacobian[:, ARM].T, -self.external_torques(), rcond=1e-3)[0]
        width_m = max(0.0, float(self.data.qpos[FINGER_JOINTS].sum()))
        return RobotState(self.site(self._tool), width_m, self.data.qpos[ARM].copy(), wrench)
