"""The moves that the scripted experts are written in."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from vitac_bringup.twin.start import DOWN
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action

Sites = Mapping[str, np.ndarray]
Moves = Iterator[Action]
SPEED_M_S, TURN_RAD_S = 0.17, 0.7


def shifted(pose: np.ndarray, by: ArrayLike, turn: ArrayLike = (0, 0, 0)) -> np.ndarray:
    """`pose` moved along, and turned about, its own axes."""
    return pose @ poses.from_rotvec(by, turn)


class Hand:
    """Plans ahead of the arm. Each move reads the objects' true poses as it is first asked for.

    The object to pick up has two sites: `grip`, where it is held, and `tip`, its working end.
    """

    def __init__(
        self, sites: Callable[[], Sites], start: Action, rate_hz: float, rng: np.random.Generator
    ) -> None:
        self.sites, self.rng = sites, rng
        self._rate_hz, self._last = rate_hz, start
        self._open_m = start.gripper_m
        self._pace = rng.uniform(0.85, 1.2)
        self._planned_grasp = np.eye(4)

    def sideways(self, least_m: float, most_m: float) -> np.ndarray:
        """A level offset in a random direction."""
        angle = self.rng.uniform(0, 2 * np.pi)
        return self.rng.uniform(least_m, most_m) * np.array([np.cos(angle), np.sin(angle), 0])

    def either_way(self, least: float, most: float) -> float:
        return self.rng.choice((-1, 1)) * self.rng.uniform(least, most)

    def move(
        self, to: np.ndarray, seconds: float, gripper_m: float | None = None, sway_m: float = 0.0
    ) -> Moves:
        """A smooth move of about that long, or longer if it is far, that bows out by `sway_m`."""
        first = self._last
        step = poses.invert(first.base_T_tool) @ to
        distance, angle = np.linalg.norm(step[:3, 3]), np.linalg.norm(poses.rotvec(step))
        seconds = max(seconds * self._pace, float(distance / SPEED_M_S), float(angle / TURN_RAD_S))
        times = np.linspace(0, 1, int(np.ceil(seconds * self._rate_hz)) + 1)[1:]
        path = poses.interpolate(first.base_T_tool, to, times**2 * (3 - 2 * times))
        bow = self.rng.uniform((-1, -1, 0), 1) * sway_m
        path[:, :3, 3] += np.outer(np.sin(np.pi * times) ** 2, bow)
        closing = 0.0 if gripper_m is None else gripper_m - first.gripper_m
        for pose, time in zip(path, times, strict=True):
            self._last = Action(pose, first.gripper_m + time * closing)
            yield self._last

    def wait(self, seconds: float, gripper_m: float | None = None) -> Moves:
        return self.move(self._last.base_T_tool, seconds, gripper_m)

    def rise(self, height_m: float, seconds: float) -> Moves:
        return self.move(poses.from_rpy((0, 0, height_m)) @ self._last.base_T_tool, seconds)

    def release(self) -> Moves:
        return self.wait(0.3, self._open_m)

    def pick(self, missing: bool) -> Moves:
        """Takes the object a little off centre, as a person would, and lifts it."""
        grip, tip = self.sites()["grip"], self.sites()["tip"]
        offset = self.rng.uniform(-1, 1, 3) * (0.004, 0.001, 0.003)
        if missing:
            beside = self.rng.random() < 0.5
            offset += (self.either_way(0.034, 0.042), 0, 0) if beside else (0, 0, 0.033)
        grasp = shifted(grip, offset, (0, self.rng.uniform(-0.08, 0.08), 0)) @ DOWN
        self._planned_grasp = poses.invert(grasp) @ tip
        yield from self.move(shifted(grasp, (0, 0, -0.035)), 0.6, sway_m=0.012)
        yield from self.move(grasp, 0.5)
        yield from self.wait(0.15)
        yield from self.wait(0.5, gripper_m=0.0)
        yield from self.rise(0.045, 0.45)

    def bring(self, base_T_tip: np.ndarray, seconds: float, sway_m: float = 0.0) -> Moves:
        """Moves the held object's tip to a pose, allowing for how it really sits in the hand."""
        sites = self.sites()
        tool_T_tip = poses.invert(sites["tool"]) @ sites["tip"]
        surprise = poses.invert(self._planned_grasp) @ tool_T_tip
        if np.linalg.norm(surprise[:3, 3]) > 0.006 or np.linalg.norm(poses.rotvec(surprise)) > 0.15:
            tool_T_tip = self._planned_grasp  # not in the hand: go on blindly, as policies do
        return self.move(base_T_tip @ poses.invert(tool_T_tip), seconds, sway_m=sway_m)

    def carry(self, base_T_tip: np.ndarray, dropping: bool) -> Moves:
        """Brings the tip to a pose, slowly enough that the next move knows the true grasp."""
        if dropping:
            halfway = base_T_tip @ poses.invert(self._planned_grasp)
            share = self.rng.uniform(0.3, 0.6)
            yield from self.move(poses.interpolate(self._last.base_T_tool, halfway, share), 0.5)
            yield from self.release()
        yield from self.move(base_T_tip @ poses.invert(self._planned_grasp), 0.8, sway_m=0.01)
