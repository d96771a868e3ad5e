"""The operator's keys for the arm and the gripper. None waits: it acts now, or is refused."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
from rclpy.node import Node
from std_srvs.srv import Trigger

from vitac_bringup.gate import Source
from vitac_bringup.teleop import jog
from vitac_ros import topics
from vitac_ros.gate_link import GateLink, pose_from
from vitac_ros.keys import STOP_ARM
from vitac_ros.node import spin_until
from vitac_wm.geometry.actions import Action
from vitac_wm.progress import say
from vitac_wm.rig import Rig
from vitac_wm.rig.channels import gate_name

# While a key is held, steps add up without waiting for the gate's word on each.
HELD_IN_PERIODS, FURTHEST_AHEAD_M = 4, 0.015
# These start a motion, or may drop a grasp. Pasted text, or keys that a bad link held up, come
# several at once.
ONLY_ALONE = "ehra" + jog.OPEN + jog.CLOSE
LONGEST_STALL_S = 1.0


class ArmKeys:
    """`e` gives the arm to `source`. A rig without drivers has no such keys."""

    def __init__(
        self,
        node: Node,
        rig: Rig,
        source: Source,
        check: Callable[[], None],
        tell: Callable[[str], None] = say,
    ) -> None:
        self._node, self._rig, self._check, self._say = node, rig, check, tell
        services = {}  # by key: the service, and its name in the help
        if rig.arm.driver:
            services = {
                "e": (gate_name(rig, topics.enable(source)), f"enable the {source}"),
                STOP_ARM: (gate_name(rig, topics.STOP), "stop the arm"),
                "h": (gate_name(rig, topics.HOME), "go to the start pose"),
                "r": (gate_name(rig, topics.RECOVER), "recover"),
            }
        if rig.arm.driver == "twin":
            services["r"] = topics.RESET, "new scene"
        elif rig.gripper.driver:
            services["a"] = topics.ACTIVATE, "activate the gripper"
        self.labels = {key: words for key, (_, words) in services.items()}
        self.jogs = bool(services) and source == "keyboard"
        self._clients: dict[str, Any] = {
            key: node.create_client(Trigger, name) for key, (name, _) in services.items()
        }
        self._link = GateLink(node, rig, "keyboard") if rig.arm.driver else None
        self._calls: list[Any] = []
        self.state = self.reason = self._keys = self._grant = ""
        self._sent: Action | None = None
        self._sent_s, self._updated_s = -np.inf, np.inf

    @contextmanager
    def at_hand(self) -> Iterator[None]:
        """Nothing may be enabled before the stop key works."""
        if stop := self._clients.get(STOP_ARM):
            spin_until(self._node, stop.service_is_ready, "the arm", 120, self._check)
        with self._link.beating() if self._link and self.jogs else nullcontext():
            yield

    @property
    def is_enabled(self) -> bool:
        return self.state in ("waiting", "following")

    @property
    def may_move(self) -> bool:
        return self.is_enabled or self.state == "homing"

    @property
    def awaits_reply(self) -> bool:
        return bool(self._calls)

    def stop(self) -> None:
        if STOP_ARM in self._clients:
            self._call(STOP_ARM)

    def update(self, keys: str, is_recording: bool) -> bool:
        """Acts on these presses, and says whether an arm in use has just had a fault."""
        keys = self._meant(keys) if self._link else ""
        for key in keys:
            if key in self._clients and is_recording and key in "hra":
                self._say("end the episode first")
            elif key in self._clients:
                self._call(key)
        for call in [call for call in self._calls if call.done()]:
            self._calls.remove(call)
            if message := call.result().message:
                self._say(message)
        if not self._link:
            return False
        self._jog(self._link, keys)
        was_enabled = self.is_enabled
        if feedback := self._link.feedback:
            self._tell(feedback.state, feedback.reason)
        return was_enabled and self.state == "fault"

    def _meant(self, keys: str) -> str:
        """A stop wins over all else. A stall of the terminal, when no stop works, is one too."""
        before_s, self._updated_s = self._updated_s, time.monotonic()
        has_stalled = self._updated_s - before_s > LONGEST_STALL_S
        if has_stalled and (keys or self.may_move) and self._rig.arm.driver != "twin":
            self._say("the terminal stalled, so the arm is stopped")
            return STOP_ARM
        if STOP_ARM in keys:
            return STOP_ARM
        if len(set(keys)) > 1 and set(keys) & set(ONLY_ALONE):
            self._say("several keys came at once, so the arm ignores them")
            return ""
        return keys

    def _call(self, key: str) -> None:
        if (client := self._clients[key]).service_is_ready():
            self._calls.append(client.call_async(Trigger.Request()))
        else:
            self._say(f"{client.srv_name} does not answer")

    def _tell(self, state: str, reason: str) -> None:
        before, self.state = self.state, state
        if {before, state} == {"waiting", "following"} or (before, self.reason) == (state, reason):
            return
        self.reason = reason
        if state != "fault":  # the arm's own node tells of that
            self._say(
                f"arm {'enabled' if self.is_enabled else state}{f': {reason}' * bool(reason)}"
            )

    def _jog(self, link: GateLink, keys: str) -> None:
        grant, period_s = link.poll(), 1 / self._rig.rate_hz
        if grant != self._grant or not grant:
            self._grant, self._keys, self._sent = grant, "", None
            return
        self._keys += "".join(key for key in keys if key in jog.KEYS)
        since_s = time.monotonic() - self._sent_s
        if not self._keys or since_s < period_s or not link.feedback:
            return
        start = Action(pose_from(link.feedback.applied_pose), 0.0)
        if self._sent and since_s < HELD_IN_PERIODS * period_s:
            ahead_m = np.linalg.norm((self._sent.base_T_tool - start.base_T_tool)[:3, 3])
            start = self._sent if ahead_m < FURTHEST_AHEAD_M else start
        self._sent = jog.jog(start, self._keys, self._rig.gripper.max_width_m)
        link.send(grant, self._sent, grips=jog.OPEN in self._keys or jog.CLOSE in self._keys)
        self._keys, self._sent_s = "", time.monotonic()
