"""A twin episode's initial state. Episodes store it, so a change here is a format change."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from pydantic import BaseModel

from vitac_wm.geometry import poses

Placement = tuple[float, float, float]  # x, y and yaw on the table
# Their order seeds the streams.
Purpose = Literal["start", "scene", "noise", "script", "nudge"]

#: A tool that points down, in a frame whose z is up.
DOWN = poses.from_rpy((0, 0, 0), (np.pi, 0, 0))


def random_for(purpose: Purpose, task: str, seed: int) -> np.random.Generator:
    """A stream of its own for each use, so that one more draw in one changes no other."""
    return np.random.default_rng([seed, get_args(Purpose).index(purpose), *task.encode()])


@dataclass(frozen=True)
class Region:
    centre: Placement
    spread: Placement = (0.02, 0.015, 0.25)

    def draw(self, rng: np.random.Generator) -> Placement:
        x, y, yaw = self.centre + rng.uniform(-1, 1, 3) * self.spread
        return float(x), float(y), float(yaw)


class Start(BaseModel, frozen=True):
    version: Literal[1] = 1
    task: str
    seed: int  # of the sensors' noise and the scene's randomisation
    joints: tuple[float, ...]
    placements: dict[str, Placement]
    redraw: int = 0  # each other value gives the same first observation, but not what it hides

    def redrawn(self, purpose: Purpose) -> np.random.Generator:
        return random_for(purpose, f"{self.task}/{self.redraw}", self.seed)

    def nudged(self) -> "Start":
        """The same start with each object a few millimetres away, for a counterfactual replay."""
        rng = random_for("nudge", self.task, self.seed)
        # From so little that the outcome often stands, to so much that it seldom does.
        reach_m = rng.uniform(0.0008, 0.005)
        spread = (reach_m, reach_m, 6 * reach_m)
        moved = {name: Region(at, spread).draw(rng) for name, at in self.placements.items()}
        return self.model_copy(update={"placements": moved})
