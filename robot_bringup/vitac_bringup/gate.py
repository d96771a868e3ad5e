"""The gate: every command passes it, inside the process that owns the arm."""

from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.geometry.limits import Limits, limit


class Gate:
    """Turns requested actions into applied ones, starting from a hold at the measured pose."""

    def __init__(self, limits: Limits, measured: RobotState) -> None:
        self.limits = limits
        self.applied = measured.hold()

    def admit(self, requested: Action, measured: RobotState) -> Action:
        """Call it once a step: the limits bound each step's motion."""
        self.applied = limit(requested, measured.sent_to(self.applied), self.limits)
        return self.applied
