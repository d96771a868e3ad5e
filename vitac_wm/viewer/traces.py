"""What is plotted under the pictures: a step's pose, gripper and force, by plot and by line."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action, RobotState

Point = dict[str, dict[str, float]]  # by plot, then by line
Lines = dict[str, list[float | None]]  # None is a gap

POSITION, TURN = "Position (mm)", "Turn since the start (°)"
GRIPPER, FORCE = "Gripper (mm)", "Force (N)"


class Tracer:
    """Turns are about the base's axes from the first pose: a tool that points down has a roll
    of ±180°, which would leap from end to end of a plot."""

    def __init__(self) -> None:
        self._first: np.ndarray | None = None

    def point(self, state: RobotState | None, command: Action | None = None) -> Point:
        if state is None:
            return {}
        pose, turn = state.base_T_tool, np.eye(4)
        self._first = pose if self._first is None else self._first
        turn[:3, :3] = pose[:3, :3] @ self._first[:3, :3].T
        commanded = {"commanded": 1000 * command.gripper_m} if command else {}
        point = {
            POSITION: _xyz(1000 * pose[:3, 3]),
            TURN: _xyz(np.degrees(poses.rpy(turn))),
            GRIPPER: {"width": 1000 * state.gripper_m, **commanded},
        }
        return point if state.wrench is None else point | {FORCE: _xyz(state.wrench[:3])}


def _xyz(values: np.ndarray) -> dict[str, float]:
    return dict(zip("xyz", values.tolist(), strict=True))


def plots_of(points: Iterable[Mapping[str, Mapping[str, float]]]) -> dict[str, Lines]:
    """One point for each step, to lines that are all equally long and fit for JSON."""
    points = list(points)
    plots: dict[str, Lines] = {}
    for step, point in enumerate(points):
        for title, values in point.items():
            lines = plots.setdefault(title, {})
            for name, value in values.items():
                if name not in lines:
                    lines[name] = [None] * len(points)
                lines[name][step] = round(float(value), 3) if math.isfinite(value) else None
    return plots
