"""The FACTR leader arm, and how a follower comes to follow it."""

import numpy as np

from vitac_bringup.teleop.config import Factr
from vitac_bringup.teleop.law import ControlLaw
from vitac_bringup.teleop.servos import Servos

CLOSE_RAD = 0.6
BLEND_S = 2.0
PICK_UP_SHARE = 0.05


class Leader:
    """The first `open` calibrates: each joint must be within 45 degrees of FACTR's pose."""

    def __init__(self, factr: Factr) -> None:
        self._factr, self._law = factr, ControlLaw(factr)
        self._signs = np.array(factr.dynamixel.joint_signs, float)
        self._offsets: np.ndarray | None = None
        self.servos: Servos | None = None

    def open(self) -> None:
        self.servos, arm = Servos(self._factr), self._factr.arm_teleop
        self.servos.power()
        counted = self.servos.motion()[0]
        if self._offsets is None:
            # Horns are mounted at quarter turns. The trigger is zeroed where it rests.
            off = counted[:7] - self._signs[:7] * arm.initialization.calibration_joint_pos
            self._offsets = np.append(_nearest(off, np.pi / 2), counted[7])
        else:
            # A servo that lost power has forgotten its whole turns.
            middle = np.append(np.add(arm.arm_joint_limits_min, arm.arm_joint_limits_max) / 2, 0)
            self._offsets += _nearest(counted - self._offsets - self._signs * middle, 2 * np.pi)

    def read(self) -> tuple[np.ndarray, float]:
        """The seven joints, and how far the trigger says that the gripper is open, 0 to 1."""
        assert self.servos and self._offsets is not None
        counted, speeds = self.servos.motion()
        self._angles, self._speeds = self._signs * (counted - self._offsets), self._signs * speeds
        moved = min(1.0, max(0.0, self._angles[7] / self._factr.gripper_teleop.actuation_range))
        return self._angles[:7], 1 - moved if self._factr.rests_open else moved

    def push(self, external: np.ndarray | None, grip: float) -> None:
        """Applies the control law at the last reading."""
        assert self.servos
        torques = self._law.torques(self._angles, self._speeds, external, grip)
        self.servos.exert(self._signs * torques)

    def close(self) -> None:
        servos, self.servos = self.servos, None
        if servos:
            servos.close()


def _nearest(values: np.ndarray, multiple: float) -> np.ndarray:
    return np.round(values / multiple) * multiple


def too_far(leader: np.ndarray, follower: np.ndarray) -> str:
    """Why the follower may not engage, or nothing."""
    gap = follower - leader
    if np.linalg.norm(gap) < CLOSE_RAD:
        return ""
    worst = int(np.abs(gap).argmax())
    return (
        f"bring the leader to the arm's pose: joint {worst + 1} by {np.degrees(gap[worst]):+.0f}°"
    )


class Engagement:
    """One spell of following. It starts at the follower's joints, and closes the gap smoothly."""

    def __init__(self, leader: np.ndarray, follower: np.ndarray, now_s: float) -> None:
        self._gap, self._began_s = follower - leader, now_s
        self._side = 0.0
        self.grips = False

    def joints(self, leader: np.ndarray, now_s: float) -> np.ndarray:
        share = min(1.0, (now_s - self._began_s) / BLEND_S)
        return leader + self._gap * (1 + np.cos(np.pi * share)) / 2

    def watch_trigger(self, asked_open: float, measured_open: float) -> None:
        """The trigger takes the gripper once it reaches the gripper's width, so no grasp drops.

        Near counts only from the closed side: a little wider would let go.
        """
        side = asked_open - min(1.0, max(0.0, measured_open))
        self.grips |= -PICK_UP_SHARE < side <= 0 or side * self._side < 0
        self._side = side
