"""What the gate needs of an arm, real or simulated."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.rig.schema import Controller


@dataclass(frozen=True, eq=False)
class Reading:
    """`torques` are what the joints exert on the world, in Nm. The state has joints and wrench."""

    state: RobotState
    torques: np.ndarray

    def is_finite(self) -> bool:
        parts = self.state.base_T_tool, self.state.joints, self.state.wrench, self.torques
        return all(part is not None and np.isfinite(part).all() for part in parts)


class Arm(Protocol):
    @property
    def trouble(self) -> str:
        """Why the arm takes no commands now, or nothing."""

    def read(self) -> Reading | None:
        """None if there is nothing new."""

    def command(self, target: Action) -> None:
        """Only the gate's targets may come here."""

    def controller(self, target: Action) -> Controller:
        """The mode and stiffness that track this target."""

    def recover(self) -> None:
        """Clears a fault without moving, or raises a VitacError."""
