"""The only place in calibration that commands the arm. The gate limits what it asks for."""

from collections.abc import Callable

import numpy as np

from vitac_calibration.planning import straight_move
from vitac_ros import topics
from vitac_ros.calibration.watching import START_UP_S, Watch
from vitac_ros.gate_link import GateLink
from vitac_ros.triggers import TriggerClient
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import Action
from vitac_wm.rig import Rig
from vitac_wm.rig.channels import gate_name

# Enough for the gate to hear this source, and too short for a fault to outlast the consent.
ENABLING_S = 1.0

#: Shown what the arm is about to do, says whether the operator agrees.
Consent = Callable[[str], bool]


def check_movable(rig: Rig) -> None:
    if not rig.arm.driver:
        raise VitacError(
            "only an arm behind ViTac's gate can be moved (arm.driver);"
            " leave out --move, and guide the arm yourself"
        )


class Mover:
    """When it stops or fails, the gate holds the arm where it is."""

    def __init__(
        self, watch: Watch, what: str, consent: Consent | None, grips: bool = False
    ) -> None:
        self._watch, rig = watch, watch.rig
        check_movable(rig)
        if rig.arm.driver != "twin" and not (consent and consent(f"The arm will {what}.")):
            raise VitacError("the arm was not moved, since the operator did not agree")
        # Even asking for the width that it has would loosen the gripper's hold on a board.
        self._grips, self._link = grips, GateLink(watch.node, rig, "calibration")
        watch.stack.enter_context(self._link.beating())
        enable = TriggerClient(watch.node, gate_name(rig, topics.enable("calibration")))
        watch.wait_for(lambda: self._link.poll() or self._link.feedback, "the gate", START_UP_S)
        enable.call_until_accepted(ENABLING_S)
        watch.wait_for(self._link.poll, "the gate", START_UP_S)
        self._grant = self._link.poll()
        watch.poll()  # the arm may have been guided while the operator read the question
        self.start = watch.state()
        self.sent = self.start.hold()

    def go_to(self, base_T_tool: np.ndarray) -> None:
        self.follow(*straight_move(self._watch.rig, self.sent, base_T_tool, self.start.joints))

    def follow(self, action_at: Callable[[float], Action], seconds: float) -> None:
        """One request a period. A late one is not made up for, so the arm never hurries."""
        watch, period_s = self._watch, 1 / self._watch.rig.rate_hz
        for step in range(1, int(np.ceil(seconds / period_s)) + 1):
            due_s = watch.now_s + period_s
            self._check()
            self.sent = action_at(min(step * period_s, seconds))
            self._link.send(self._grant, self.sent, self._grips)
            while watch.now_s < due_s:
                watch.poll(min(0.02, due_s - watch.now_s))

    def _check(self) -> None:
        watch = self._watch
        if silent := watch.silent():
            raise VitacError(f"stopped the arm, since nothing comes on {', '.join(silent)}")
        self._link.check(self._grant)
