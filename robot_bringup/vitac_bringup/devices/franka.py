"""A Franka Panda or FR3, through franky's impedance trackers."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from vitac_bringup.arm import Reading
from vitac_wm.errors import VitacError, install_hint
from vitac_wm.geometry import kinematics, poses
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.geometry.limits import Limits, Vector7
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import Controller, Section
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
USUAL_JOINT_DAMPING = np.array([50.0, 50, 50, 50, 20, 15, 10])
MOST_TIMES_USUAL = 3
POSTURE_STIFFNESS = 5.0
JOINT_TORQUES_NM = (87, 87, 87, 87, 12, 12, 12)
# Lengths beyond these were typed in another unit. A far tool point or load would fling the arm.
FURTHEST_FROM_FLANGE_M, FURTHEST_FROM_BASE_M = 0.5, 2.0
Offset = Annotated[float, Field(ge=-FURTHEST_FROM_FLANGE_M, le=FURTHEST_FROM_FLANGE_M)]
Inertia = Annotated[float, Field(gt=0, le=0.5)]
WHEELS = "https://timschneider42.github.io/franky/whl/by-robot-server-version"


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
    """Everything about the arm that can be refused without meeting it."""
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
    except ImportError:
        raise VitacError(f"the Franka needs franky; {install_hint('franka')}") from None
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
