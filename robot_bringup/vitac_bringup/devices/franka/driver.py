"""Connects to the arm through franky, and moves it with its impedance trackers."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from vitac_bringup.arm import Reading
from vitac_bringup.devices.franka.settings import (
    JOINT_MAX,
    JOINT_MIN,
    JOINT_MODE,
    POSE_MODE,
    USUAL_STIFFNESS,
    FrankaOptions,
    checked_options,
)
from vitac_wm.errors import VitacError, missing_extra
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import Controller

USUAL_JOINT_DAMPING = np.array([50.0, 50, 50, 50, 20, 15, 10])
POSTURE_STIFFNESS = 5.0
WHEELS = "https://timschneider42.github.io/franky/whl/by-robot-server-version"


class Franka:
    """Connecting moves nothing: a tracker starts with the first target.

    A fault stays until `recover`, and no target is passed on meanwhile.
    """

    def __init__(self, rig: Rig) -> None:
        self._rig, self._options, self._franky = rig, checked_options(rig), _sdk()
        self._errors = self._franky.Exception, RuntimeError
        self._flange_T_tool = rig.arm.flange_T_tool.matrix
        self._tracker: Any = None
        self._mode = self._fault = self._obstacle = ""
        self._open()

    def _open(self) -> None:
        options, self._robot, self._clock_s = self._options, _connect(self._options), -1.0
        try:
            self._set_thresholds()
            if load := options.payload:
                inertia = np.diag(load.inertia_kg_m2).ravel().tolist()
                self._robot.set_load(load.mass_kg, load.centre_m, inertia)
        except self._errors as error:
            self._robot = None
            raise VitacError(
                f"the arm refused its settings ({_line(error)}); release the stop button"
            ) from None

    def _set_thresholds(self) -> None:
        options = self._options
        wrench = [options.collision_force_n] * 3 + [options.collision_torque_nm] * 3
        self._robot.set_collision_behavior(list(options.collision_joints_nm), wrench)

    @property
    def trouble(self) -> str:
        return self._fault or self._obstacle

    def read(self) -> Reading | None:
        if self._robot is None:
            return None
        try:
            if self._tracker and not self._robot.is_in_control:
                self._tracker, self._fault = None, "the arm's controller ended"
                self._robot.join_motion()  # raises the cause
            state = self._robot.state
        except self._errors as error:
            self._fail(error)
            return None
        if state.robot_mode.name == "Reflex" and not self._fault:
            self._fault = f"the arm stopped itself: {state.last_motion_errors}"
        self._obstacle = {
            "UserStopped": "the arm's stop button is pressed",
            "Guiding": "the arm is being guided by hand",
            "Other": "the arm is not ready; see Desk",
        }.get(state.robot_mode.name, "")
        # A lost link shows first as a state that stays the same.
        if state.time.to_sec() == self._clock_s:
            return None
        self._clock_s, self._state = state.time.to_sec(), state
        self._effector_T_tool = poses.invert(state.F_T_EE.matrix) @ self._flange_T_tool
        pose, joints = state.O_T_EE.matrix @ self._effector_T_tool, np.array(state.q, float)
        measured = RobotState(pose, 0.0, joints, np.array(state.O_F_ext_hat_K, float))
        return Reading(measured, np.array(state.tau_ext_hat_filtered, float))

    def _fail(self, error: Exception) -> None:
        self._tracker = None
        if not isinstance(error, self._franky.ControlException):
            self._robot, self._fault = None, f"lost the arm ({_line(error)}); check its cable"
            return
        self._fault = f"the arm stopped itself: {_line(error)}"
        if "communication_constraints_violation" in self._fault:
            self._fault += (
                f"; {self._state.control_command_success_rate:.0%} of commands came in time;"
                " use a direct cable, and keep a core free of camera work"
            )

    def controller(self, target: Action) -> Controller:
        mode, own = POSE_MODE if target.joints is None else JOINT_MODE, self._rig.arm.controller
        if own and own.mode == mode and own.stiffness:
            return own
        return Controller(mode=mode, stiffness=USUAL_STIFFNESS[mode])

    def command(self, target: Action) -> None:
        if self.trouble:
            return
        try:
            mode = POSE_MODE if target.joints is None else JOINT_MODE
            if not self._tracker or mode != self._mode:
                self._tracker, self._mode = self._track(self.controller(target)), mode
            if target.joints is None:
                effector = target.base_T_tool @ poses.invert(self._effector_T_tool)
                self._tracker.set_target(self._franky.Affine(effector))
            else:
                self._tracker.set_target(np.array(target.joints, float))
        except self._errors as error:
            self._fail(error)

    def _track(self, controller: Controller) -> Any:
        """A tracker starts at the measured pose, and takes over from the one before."""
        franky, stiffness = self._franky, np.array(controller.stiffness)
        repulsion = {"lower_joint_limits": JOINT_MIN, "upper_joint_limits": JOINT_MAX}
        if controller.mode == JOINT_MODE:
            damping = USUAL_JOINT_DAMPING * np.sqrt(stiffness / USUAL_STIFFNESS[JOINT_MODE])
            return franky.JointImpedanceTracker(
                self._robot, stiffness=stiffness, damping=damping, **repulsion
            )
        return franky.CartesianImpedanceTracker(
            self._robot,
            gains=franky.CartesianImpedanceGains.diagonal(stiffness),
            posture_task=franky.PostureTask(self._state.q, stiffness=POSTURE_STIFFNESS),
            **repulsion,
        )

    def recover(self) -> None:
        if not self._fault:
            raise VitacError(self._obstacle or "the arm has no fault to clear")
        self.close()
        if self._robot is None:
            self._open()
        try:
            if not self._robot.recover_from_errors():
                raise VitacError("the arm did not recover; see Desk")
        except self._errors as error:
            if not isinstance(error, self._franky.CommandException):
                self._fail(error)
            raise VitacError(f"the arm did not recover: {_line(error)}") from None
        self._fault = ""

    def close(self) -> None:
        """Brings the arm to rest, and leaves it to its own controller."""
        tracker, self._tracker = self._tracker, None
        if tracker:
            with suppress(*self._errors):
                tracker.stop()


@dataclass(frozen=True, eq=False)
class FrankaProbe:
    state_hz: float
    mode: str
    errors: str
    flange_T_effector: np.ndarray  # as set in Desk
    effector_kg: float
    load_kg: float
    #: At rest and untouched, anything above a few newtons is an undeclared load.
    external_force_n: float


def probe(rig: Rig, seconds: float = 0.5) -> FrankaProbe:
    """Reads the arm without moving it. An error says what to do, as for a wrong version."""
    robot, stamps = _connect(checked_options(rig)), set[float]()
    began_s = time.monotonic()
    try:
        while not stamps or time.monotonic() - began_s < seconds:
            state = robot.state
            stamps.add(state.time.to_sec())
    except (_sdk().Exception, RuntimeError) as error:
        raise VitacError(f"lost the arm ({_line(error)}); check its cable") from None
    return FrankaProbe(
        len(stamps) / (time.monotonic() - began_s),
        state.robot_mode.name,
        str(state.current_errors).strip("[]"),
        state.F_T_EE.matrix,
        state.m_ee,
        state.m_load,
        float(np.linalg.norm(state.O_F_ext_hat_K[:3])),
    )


def _sdk() -> Any:
    try:
        import franky
    except ModuleNotFoundError as error:
        raise missing_extra(error) from None
    return franky


def _connect(options: FrankaOptions) -> Any:
    franky = _sdk()
    realtime = franky.RealtimeConfig.Enforce if options.realtime else franky.RealtimeConfig.Ignore
    try:
        return franky.Robot(options.address, realtime_config=realtime)
    except franky.IncompatibleVersionException as error:
        version = "".join(re.findall(r"server version: (\d+)", str(error))[:1]) or "VERSION"
        raise VitacError(
            f"this franky does not fit the arm ({_line(error)}); run: pip install --force-reinstall"
            f" --no-deps 'franky-control>=2,<3' --extra-index-url {WHEELS}/{version}/"
        ) from None
    except franky.RealtimeException as error:
        raise VitacError(
            f"{_line(error)}; the arm needs a PREEMPT_RT kernel and an rtprio limit of 99, or"
            " arm.options.realtime: false, with which it may stop under load"
        ) from None
    except (franky.Exception, RuntimeError) as error:
        raise VitacError(
            f"no arm answers at {options.address} ({_line(error)}); check the address and the"
            " cable, unlock the joints and activate FCI in Desk"
        ) from None


def _line(error: Exception) -> str:
    return " ".join(str(error).split()).removeprefix("libfranka: ")
