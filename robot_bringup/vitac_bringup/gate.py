"""The gate: every command passes it, inside the process that owns the arm.

Whatever reaches the arm is either its measured pose, or `limit` of a wish from the target before.
"""

from dataclasses import dataclass, replace
from typing import Literal
from uuid import uuid4

import numpy as np

from vitac_bringup.arm import Reading
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.geometry.limits import Limits, limit

Source = Literal["leader", "keyboard", "policy", "calibration"]
State = Literal["disabled", "waiting", "following", "homing", "fault"]

# With a tick or two on top, the arm holds within 100 ms.
PATIENCE_S = 0.08
RAMP_S = 0.5
HOMING_SPEED = 0.4  # of the speed limits
# Far beyond the lag of free motion, and beyond what the force limit lets a contact cause.
MOST_BEHIND_M, MOST_BEHIND_RAD = 0.1, 0.5
JOINT_SLACK_RAD = 0.01


@dataclass(frozen=True, eq=False)
class Request:
    """Without an action it only says that its sender lives."""

    source: Source
    sender: str
    grant: str = ""  # from the enabling that this answers
    action: Action | None = None
    grips: bool = True  # whether the action's gripper width is meant
    trouble: str = ""  # why the sender cannot command now


class Gate:
    """A simulation calls `admit` alone. A live arm's loop calls `see`, `hear` and `advance`.

    Each enabling makes a new grant, and only requests that quote it move the arm. So nothing that
    was sent before it, recorded, or meant for another arm can count.
    """

    holder: Request | None
    _home: Action | None  # where homing ends
    _wish: Action | None  # heard, and not yet acted on
    _start: Action  # of the present command's way
    _goal: Action

    def __init__(
        self,
        limits: Limits,
        measured: RobotState,
        period_s: float = 1 / 15,
        patience_s: float = PATIENCE_S,
        ramp_s: float = RAMP_S,
    ) -> None:
        self.limits, self._period_s = limits, period_s
        self.patience_s, self._ramp_s = patience_s, ramp_s
        self._heard: dict[str, tuple[Request, float]] = {}  # by sender, with the time
        self._seen_s, self._trouble = -np.inf, "the arm has not been heard yet"
        self.restart(measured)

    def restart(self, measured: RobotState) -> None:
        """For an arm that has been put somewhere else."""
        self.measured = measured
        #: What the arm tracks now, and where the present command ends. Episodes keep the latter.
        self.target = self.applied = measured.hold()
        #: Until the first command, and after a fault, the arm's own controller has it.
        self.drives = False
        self.stop("not enabled yet")

    def admit(self, requested: Action, measured: RobotState) -> Action:
        """Call it once a step: the limits bound each step's motion."""
        self.measured = measured
        self.target = self.applied = self._limited(requested, 1.0)
        return self.applied

    @property
    def state(self) -> State:
        if self._trouble:
            return "fault"
        if self._home:
            return "homing"
        if not self.holder:
            return "disabled"
        return "following" if self._idle_s < 1.5 * self._period_s else "waiting"

    @property
    def reason(self) -> str:
        return self._trouble or self._reason

    def enable(self, source: Source) -> None:
        """Gives the gate to that source now, or refuses. A refusal leaves nothing pending."""
        self._check_free()
        if self.holder:
            raise VitacError(f"the {self.holder.source} has the arm; stop it first")
        offers = [request for request, _ in self._heard.values() if request.source == source]
        if len(offers) != 1:
            raise VitacError(f"one {source} must be running, but {len(offers)} are heard")
        if offers[0].trouble:
            raise VitacError(offers[0].trouble)
        self.stop("")
        self.holder, self.grant = offers[0], uuid4().hex

    def go_home(self, joints: np.ndarray) -> None:
        """The holder keeps the gate, and gets a new grant on arrival."""
        self._check_free()
        if not np.array_equal(joints, joints.clip(*self._joint_range)):
            raise VitacError("the task's start pose is outside the joint limits")
        holder = self.holder
        self.stop("")
        self.holder, self._home = holder, replace(self.target, joints=joints)

    def stop(self, reason: str) -> None:
        """Holds the arm where it is measured, and keeps the grasp."""
        self.holder = self._home = self._wish = None
        self.grant, self._reason = "", reason
        #: Whether the holder has asked anything of the gripper.
        self.grips = False
        self._moving_s, self._idle_s = 0.0, np.inf
        self._overreach_rad = self._joint_overreach()
        self._hold(by_joints=self.target.joints is not None)

    def see(self, reading: Reading | None, trouble: str, now_s: float) -> None:
        """`trouble` is the arm's own. With it, the arm has dropped its target."""
        if reading and reading.is_finite():
            self.measured, self._seen_s = reading.state, now_s
        if trouble:
            self.drives = False
        elif now_s - self._seen_s > self.patience_s:
            trouble = "the arm's state is stale"
        if trouble and trouble != self._trouble:
            self.stop(trouble)
        self._trouble = trouble

    def hear(self, request: Request, now_s: float) -> bool:
        """Whether its action is taken."""
        self._heard[request.sender] = request, now_s
        if not self.holder or request.sender != self.holder.sender:
            return False
        if request.trouble:
            self.stop(request.trouble)
        if not (request.action and self.grant and request.grant == self.grant):
            return False
        if not request.action.is_finite():
            self.stop(f"the {request.source} sent what is not a number")
            return False
        kept_m = (self._wish or self.applied).gripper_m
        self._wish = request.action if request.grips else replace(request.action, gripper_m=kept_m)
        self.grips |= request.grips
        return True

    def advance(self, now_s: float, seconds: float) -> Action:
        """The target for the next `seconds`."""
        oldest_s = now_s - self.patience_s
        self._heard = {name: heard for name, heard in self._heard.items() if heard[1] >= oldest_s}
        if (self.holder or self._home) and (alarm := self._alarm()):
            self.stop(alarm)
        if not self.drives:
            self._hold(by_joints=False)
            self.drives = bool(self._wish or self._home)
        if self._home or self._wish or self._idle_s < np.inf:
            self._moving_s += seconds
            pace = min(1.0, self._moving_s / self._ramp_s) if self._ramp_s else 1.0
            if self._home:
                self._step_home(self._home, HOMING_SPEED * pace * seconds / self._period_s)
            else:
                self._follow(pace, seconds)
        return self.target

    def _follow(self, pace: float, seconds: float) -> None:
        """A command takes the arm one step or so, however long its source is silent after."""
        streams = self.holder and self.holder.source == "leader"
        if self._wish:
            self._goal = self._wish if streams else self._limited(self._wish, pace)
            self._start, self._wish, self._idle_s = self.target, None, 0.0
        elif streams and self._idle_s >= self._period_s:
            self._goal = self.target
        self._idle_s += seconds
        share = 1.0 if streams else self._idle_s / self._period_s
        waypoint = self._goal if share >= 1 else _between(self._start, self._goal, share)
        self.target = self._limited(waypoint, pace * seconds / self._period_s)
        self.applied = self.target if share >= 1 else self._goal

    def _step_home(self, home: Action, steps: float) -> None:
        before = self.target.joints
        self.target = self.applied = self._limited(home, steps)
        if np.array_equal(np.asarray(self.target.joints), np.asarray(home.joints)):
            self._home, self._moving_s = None, 0.0
            self.grant, self._reason = uuid4().hex if self.holder else "", "at the start pose"
        elif steps and self.target.joints is before:
            self.stop("the workspace or the force limit bars the way to the start pose")

    def _limited(self, wish: Action, steps: float) -> Action:
        # A pose target says nothing of the joints, so joint control starts from the measured ones.
        if wish.joints is not None and self.target.joints is None:
            self._hold(by_joints=True)
        return limit(wish, self.measured.sent_to(self.target), self.limits, steps)

    def _hold(self, by_joints: bool) -> None:
        joints = self.measured.joints if by_joints else None
        self.target = self.applied = Action(
            self.measured.base_T_tool, self.applied.gripper_m, joints
        )

    def _alarm(self) -> str:
        if self.holder and self.holder.sender not in self._heard:
            return f"the {self.holder.source} fell silent"
        behind = poses.invert(self.measured.base_T_tool) @ self.target.base_T_tool
        turned = np.trace(behind[:3, :3]) < 1 + 2 * np.cos(MOST_BEHIND_RAD)
        if self.drives and (turned or np.linalg.norm(behind[:3, 3]) > MOST_BEHIND_M):
            return "the arm does not follow; is something in its way?"
        # Under pose targets the controller chooses the joints, so they can only be watched.
        further_rad = (self._joint_overreach() - self._overreach_rad).max()
        if self.target.joints is None and further_rad > JOINT_SLACK_RAD:
            return "a joint has reached its limit"
        return ""

    @property
    def _joint_range(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        return self.limits.joint_min_rad, self.limits.joint_max_rad

    def _joint_overreach(self) -> np.ndarray:
        joints = self.measured.joints
        return np.zeros(7) if joints is None else np.abs(joints - joints.clip(*self._joint_range))

    def _check_free(self) -> None:
        if self._trouble or self._home:
            raise VitacError(self._trouble or "the arm is on its way to the start pose")


def _between(start: Action, end: Action, share: float) -> Action:
    if start.joints is not None and end.joints is not None:
        return replace(end, joints=start.joints + share * (end.joints - start.joints))
    return replace(end, base_T_tool=poses.interpolate(start.base_T_tool, end.base_T_tool, share))
