"""Poses to calibrate from, near the one in which the operator left the arm."""

from collections.abc import Callable

import numpy as np

from vitac_bringup.devices.franka import safe_limits
from vitac_calibration import handeye, views
from vitac_calibration.board import Board, Corners
from vitac_calibration.samples import Mount
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics, poses
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.geometry.images import Size
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import Intrinsics

# From the start: sideways either way, and upwards. It never goes lower than it began.
REACH_M, RISE_M, TURN_RAD = 0.2, 0.3, np.radians(45)
FIRST_TURN_RAD, FIRST_RISE_M = 0.15, 0.03
STEEPEST_VIEW = np.cos(np.radians(55))
JOINT_MARGIN_RAD = 0.15
CANDIDATES = 4000
MEAN_SPEEDS = 0.12, 0.6, 0.6  # the tool in m/s and rad/s, and any joint
EXTENT = (
    f"up to {REACH_M * 100:.0f} cm to any side and {RISE_M * 100:.0f} cm upwards, "
    f"turning by up to {np.degrees(TURN_RAD):.0f}°"
)


def joints_at(rig: Rig, base_T_tool: np.ndarray, near: np.ndarray) -> np.ndarray | None:
    return kinematics.inverse(base_T_tool @ poses.invert(rig.arm.flange_T_tool.matrix), near)


def straight_move(
    rig: Rig, origin: Action, goal: np.ndarray, posture: np.ndarray | None
) -> tuple[Callable[[float], Action], float]:
    """The action at each time, and the seconds that the move takes.

    It commands joints near `posture`, since under pose targets the elbow wanders to a limit.
    """
    first = posture if origin.joints is None else origin.joints
    last = None if posture is None else joints_at(rig, goal, posture)
    way = np.linalg.norm(handeye.difference(goal, origin.base_T_tool).reshape(2, 3), axis=1)
    turn = 0.0 if first is None or last is None else np.abs(last - first).max()
    seconds = max(0.3, *np.divide((*way, turn), MEAN_SPEEDS))

    def action(time_s: float) -> Action:
        share = (1 - np.cos(np.pi * time_s / seconds)) / 2
        pose = poses.interpolate(origin.base_T_tool, goal, share)
        if first is None or last is None:
            return Action(pose, origin.gripper_m)
        if (joints := joints_at(rig, pose, first + share * (last - first))) is None:
            raise VitacError("stopped, since the way ahead is out of the arm's reach")
        return Action(pose, origin.gripper_m, joints)

    return action, seconds


class Planner:
    """With a board, small turns first show where it is; later poses keep it in view."""

    def __init__(
        self, rig: Rig, start: RobotState, mount: Mount, board: Board | None, seed: int = 0
    ) -> None:
        self._rig, self._start, self._mount, self._board = rig, start, mount, board
        # The gate would cut a joint target short, and the tool would end up somewhere unplanned.
        self._limits = safe_limits(rig.limits) if rig.arm.driver == "franka" else rig.limits
        self._rng = np.random.default_rng(seed)
        self._visited = [start.base_T_tool]
        self._sightings: list[tuple[np.ndarray, np.ndarray]] = []

    def saw(self, tool: np.ndarray, corners: Corners, lens: Intrinsics | None, size: Size) -> None:
        width, height = self._size = size
        self._lens = lens or Intrinsics(fx=0.7 * width, fy=0.7 * width, cx=width / 2, cy=height / 2)
        self._sightings.append((tool, views.locate(corners, self._lens)[0]))

    def next_pose(self) -> np.ndarray:
        """Of the poses that will do, the one least like those before."""
        exploring = self._board and len(self._sightings) < 5
        turns = self._rng.normal(size=(CANDIDATES, 3))
        turns /= np.linalg.norm(turns, axis=1, keepdims=True)
        shifts = self._rng.uniform((-REACH_M, -REACH_M, 0), (REACH_M, REACH_M, RISE_M), turns.shape)
        if exploring:
            shifts, turns = 0 * shifts + (0, 0, FIRST_RISE_M), turns * FIRST_TURN_RAD
        else:
            turns *= TURN_RAD * self._rng.uniform(0.3, 1, (CANDIDATES, 1))
            # Room for what is on the tool to swing down.
            shifts[:, 2] = np.maximum(shifts[:, 2], handeye.LEVER_M * np.linalg.norm(turns, axis=1))
        tools = poses.from_rotvec(0 * shifts, turns) @ self._start.base_T_tool
        tools[:, :3, 3] = places = self._start.base_T_tool[:3, 3] + shifts
        limits = self._limits
        tools = tools[
            ((places > limits.workspace_min_m) & (places < limits.workspace_max_m)).all(1)
        ]
        if self._board and not exploring:
            tools = tools[self._shows_board(tools, self._board)]
        places, visited = (
            (m[:, :3] * (1, 1, 1, 1 / handeye.LEVER_M)).reshape(-1, 12)
            for m in (tools, np.array(self._visited))
        )
        novelty = np.linalg.norm(places[:, None] - visited, axis=2).min(1)
        for tool in tools[np.argsort(-novelty)[:100]]:
            if self._can_reach(tool):
                self._visited.append(tool)
                return tool
        raise VitacError(
            "no pose near here is within the limits and in view; start nearer the middle of both"
        )

    def _shows_board(self, tools: np.ndarray, board: Board) -> np.ndarray:
        arm, seen = map(np.array, zip(*self._sightings, strict=True))
        if self._mount == "fixed":
            arm, tools = poses.invert(arm), poses.invert(tools)
        x, y, _ = handeye.start(arm, seen)
        expected = poses.invert(tools @ x) @ y
        points = board.points @ expected[:, :3, :3].transpose(0, 2, 1) + expected[:, None, :3, 3]
        pixels = points @ self._lens.matrix[:2].T / np.maximum(points[..., 2:], 1e-3)
        shown = (np.abs(pixels / self._size - 0.5) < 0.46).all(2).mean(1)
        rays = points.mean(1) / np.linalg.norm(points.mean(1), axis=1, keepdims=True)
        return (shown > 0.9) & (np.einsum("ni,ni->n", rays, expected[:, :3, 2]) > STEEPEST_VIEW)

    def _can_reach(self, tool: np.ndarray) -> bool:
        guess = kinematics.HOME if self._start.joints is None else self._start.joints
        if (joints := joints_at(self._rig, tool, guess)) is None:
            return False
        limits = self._limits
        room = np.minimum(joints - limits.joint_min_rad, limits.joint_max_rad - joints)
        return bool(room.min() > JOINT_MARGIN_RAD)
