"""Refuses a rig under which a bag's numbers decode, but cannot mean what the rig says."""

import numpy as np

from vitac_wm.episodes.align import Selection
from vitac_wm.episodes.formats.conventions import outside_travel
from vitac_wm.episodes.steps import StepCodec
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.rig import Rig

EVERY_NTH_STEP = 5
# Beyond a soft controller's usual lag, and within a Franka Hand's 103 mm and 45° from its flange.
MAX_LEAD_M, MAX_LEAD_RAD = 0.08, 0.6
GLITCH_SHARE = 0.05


class Units:
    """Give it an episode's steps, and then `check`."""

    def __init__(self, rig: Rig) -> None:
        self._rig, self._codec, self._count = rig, StepCodec(rig), 0
        self._widths_m: dict[str, list[float]] = {"measured": [], "commanded": []}
        self._tool_T_targets: list[np.ndarray] = []

    def add(self, selection: Selection) -> None:
        self._count += 1
        if self._count % EVERY_NTH_STEP:
            return
        numbers = {n: s for n, s in selection.samples.items() if n not in self._rig.streams}
        step = self._codec.decode(selection._replace(samples=numbers))
        if state := step.observation.state:
            self._widths_m["measured"].append(state.gripper_m)
            if action := step.applied or step.requested:
                self._widths_m["commanded"].append(action.gripper_m)
                self._tool_T_targets.append(poses.invert(state.base_T_tool) @ action.base_T_tool)

    def check(self) -> None:
        gripper = self._rig.gripper
        for kind, widths_m in self._widths_m.items():
            if outside_travel(widths_m, gripper).sum() > GLITCH_SHARE * len(widths_m):
                values = gripper.closed_at + np.multiply(widths_m, gripper.travel_per_m)
                raise VitacError(
                    f"the gripper's {kind} values go from {values.min():.3g} to "
                    f"{values.max():.3g}, outside its travel; in the rig, set gripper.closed_at "
                    "and gripper.open_at to the values when it is shut and open"
                )
        if not self._tool_T_targets:
            return
        leads = np.array(self._tool_T_targets)
        lead_m = np.median(np.linalg.norm(leads[:, :3, 3], axis=1))
        lead_rad = np.median(np.linalg.norm(poses.rotvec(leads), axis=1))
        if lead_m > MAX_LEAD_M or lead_rad > MAX_LEAD_RAD:
            raise VitacError(
                f"the commands stay {lead_m * 1000:.0f} mm and {np.degrees(lead_rad):.0f}° from "
                "the measured tool; in the rig, set arm.flange_T_tool to the point that the bag's "
                "poses refer to, or leave out commands that are no absolute targets in the base"
            )
