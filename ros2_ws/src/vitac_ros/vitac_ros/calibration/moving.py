"""The only place in calibration that commands the arm. The gate limits what it asks for."""

import time
from collections.abc import Callable

import numpy as np

from vitac_calibration import handeye
from vitac_ros.calibration.watching import START_UP_S, Watch
from vitac_ros.outlet import Outlet
from vitac_wm.episodes import codec
from vitac_wm.episodes.steps import StepCodec
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action
from vitac_wm.rig import Rig, channels

MEAN_SPEEDS = 0.12, 0.6  # m/s and rad/s
FURTHEST_BEHIND_M = 0.1

#: Shown what the arm is about to do, says whether the operator agrees.
Consent = Callable[[str], bool]


def check_movable(rig: Rig) -> None:
    if not (rig.arm.driver and rig.commands.requested.pose):
        raise VitacError(
            "only an arm behind ViTac's gate can be moved (arm.driver and commands.requested.pose);"
            " leave out --move, and guide the arm yourself"
        )


class Mover:
    """When it stops or fails, the arm holds its last target."""

    def __init__(
        self, watch: Watch, what: str, consent: Consent | None, grips: bool = False
    ) -> None:
        self._watch, rig = watch, watch.rig
        check_movable(rig)
        if rig.arm.driver != "twin" and not (consent and consent(f"The arm will {what}.")):
            raise VitacError("the arm was not moved, since the operator did not agree")
        self._codec, self._outlet = StepCodec(rig), Outlet(watch.node)
        # Even asking for the width that it has would loosen the gripper's hold on a board.
        names = ["requested_pose", *["requested_gripper"] * grips]
        requests = [channel for channel in channels(rig) if channel.name in names]
        self._topics = [channel.topic for channel in requests]
        for channel in requests:
            self._outlet.declare(channel.topic, codec.TYPES[channel.kind][0])
        watch.poll()  # the arm may have been guided while the operator read the question
        watch.wait_for(
            lambda: all(map(self._outlet.subscribers, self._topics)), "the gate", START_UP_S
        )
        self.start = watch.state()
        self.sent = self.start.hold()

    def go_to(self, base_T_tool: np.ndarray) -> None:
        start, width_m = self.sent.base_T_tool, self.sent.gripper_m
        way = np.linalg.norm(handeye.difference(base_T_tool, start).reshape(2, 3), axis=1)
        seconds = max(0.3, *way / MEAN_SPEEDS)

        def action(time_s: float) -> Action:
            share = (1 - np.cos(np.pi * time_s / seconds)) / 2
            return Action(poses.interpolate(start, base_T_tool, share), width_m)

        self.follow(action, seconds)

    def follow(self, action_at: Callable[[float], Action], seconds: float) -> None:
        """One request a period. A late one is not made up for, so the arm never hurries."""
        watch, period_s = self._watch, 1 / self._watch.rig.rate_hz
        for step in range(1, int(np.ceil(seconds / period_s)) + 1):
            due_s = watch.now_s + period_s
            self._check()
            self.sent = action_at(min(step * period_s, seconds))
            messages = self._codec.encode_action(self.sent, "requested", time.time_ns())
            self._outlet.publish(m for m in messages if m.topic in self._topics)
            while watch.now_s < due_s:
                watch.poll(min(0.02, due_s - watch.now_s))

    def _check(self) -> None:
        watch = self._watch
        if silent := watch.silent():
            raise VitacError(f"stopped the arm, since nothing comes on {', '.join(silent)}")
        if any(watch.node.count_publishers(topic) > 1 for topic in self._topics):
            raise VitacError("stopped, since something else commands the arm too")
        behind = watch.state().base_T_tool[:3, 3] - self.sent.base_T_tool[:3, 3]
        if np.linalg.norm(behind) > FURTHEST_BEHIND_M:
            raise VitacError("stopped, since the arm does not follow; is something in its way?")
