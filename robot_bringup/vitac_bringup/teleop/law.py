"""FACTR's control law: the torques on the leader's seven joints and its trigger."""

import numpy as np

from vitac_bringup.teleop.config import Factr
from vitac_wm.errors import VitacError, missing_extra

# FACTR's trigger gain is for another gripper. A wrong one must not hurt a finger.
MOST_TRIGGER_FEEDBACK_NM = 0.1


class ControlLaw:
    def __init__(self, factr: Factr) -> None:
        try:
            import pinocchio
        except ModuleNotFoundError as error:
            raise missing_extra(error) from None
        self._pin, self._gains, arm = pinocchio, factr.controller, factr.arm_teleop
        try:
            self._model = pinocchio.buildModelFromUrdf(str(factr.urdf))
        except ValueError:
            raise VitacError(f"{factr.urdf} is no valid URDF") from None
        if self._model.nq != 7:
            raise VitacError(f"{factr.urdf} must have seven revolute joints")
        self._data = self._model.createData()
        margin, travel = arm.arm_joint_limits_safety_margin, factr.gripper_teleop.actuation_range
        self._low = np.append(np.add(arm.arm_joint_limits_min, margin), 0.0)
        self._high = np.append(np.subtract(arm.arm_joint_limits_max, margin), travel)
        self._rest = np.array(self._gains.null_space_regulation.null_space_joint_target[:7])
        self._opens = -1.0 if factr.rests_open else 1.0
        self._dither, self._grip = 1.0, 0.0

    def torques(
        self, angles: np.ndarray, speeds: np.ndarray, external: np.ndarray | None, grip: float
    ) -> np.ndarray:
        """Nm, for eight angles (rad) and speeds (rad/s).

        `external` is what the follower's joints exert on the world, or None when that is not
        known, and `grip` is its gripper's effort.
        """
        gains, q, dq = self._gains, angles[:7], speeds[:7]
        barrier, beyond = gains.joint_limit_barrier, angles - angles.clip(self._low, self._high)
        total = -barrier.kp * beyond - barrier.kd * speeds * (beyond != 0)
        total[:7] += self._null_space(q, dq)
        if gains.gravity_comp.enable:
            rnea = self._pin.rnea(self._model, self._data, q, dq, np.zeros(7))
            gravity, friction = gains.gravity_comp.gain * rnea, gains.static_friction_comp
            self._dither = -self._dither
            sticks = np.abs(dq) < friction.enable_speed
            total[:7] += gravity + self._dither * friction.gain * np.abs(gravity) * sticks
        if (feedback := gains.torque_feedback).enable and external is not None:
            total[:7] -= feedback.gain / feedback.motor_scalar * external + feedback.damping * dq
        if (trigger := gains.gripper_feedback).enable:
            self._grip = trigger.ema_beta * self._grip + (1 - trigger.ema_beta) * abs(grip)
            total[7] += self._opens * min(self._grip / trigger.gain, MOST_TRIGGER_FEEDBACK_NM)
        return total

    def _null_space(self, q: np.ndarray, dq: np.ndarray) -> np.ndarray:
        spring = self._gains.null_space_regulation
        jacobian = self._pin.computeJointJacobian(self._model, self._data, q, 7)
        pull = -spring.kp * (q - self._rest) - spring.kd * dq
        return pull - np.linalg.lstsq(jacobian, jacobian @ pull, rcond=None)[0]
