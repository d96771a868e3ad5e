"""The operator's terminal: keys for episodes, for the arm and for a policy's trials."""

import math
import time
from collections import deque
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from rich.live import Live
from rich.text import Text

from vitac_bringup.gate import Source
from vitac_bringup.teleop import jog
from vitac_ros import topics
from vitac_ros.arm_keys import ArmKeys
from vitac_ros.keys import keyboard
from vitac_ros.launcher import Launcher
from vitac_ros.node import spin_once
from vitac_ros.status import DIAGNOSTICS, recorder_status_name
from vitac_ros.triggers import TriggerClient
from vitac_wm.progress import console, say
from vitac_wm.rig import Rig

START, STOP, LABELS, DISCARD = " ", "\n", "sf", "d"
# Key: the service that it calls, and what to say of the episode.
KEYS = {
    START: ("start", "recording"),
    STOP: ("stop", "unlabelled"),
    "s": ("success", "success"),
    "f": ("failure", "failure"),
    DISCARD: ("discard", "discarded"),
}
QUIT = "q\x04"
HELP = "space: start   s: success   f: failure   enter: stop unlabelled   d: discard   q: quit"
# An episode that was slower to open may find someone in the arm's way by then.
LATEST_START_S = 1.0


class Terminal:
    """With `trials`, each episode runs the policy, and it ends once that many are labelled."""

    def __init__(self, node: Node, rig: Rig, launcher: Launcher, trials: int = 0) -> None:
        self._node, self._launcher, self._name = node, launcher, recorder_status_name(rig)
        self._clients = {
            key: TriggerClient(node, f"recorder/{service}", launcher.check)
            for key, (service, _) in KEYS.items()
        }
        source: Source = "policy" if trials else "leader" if rig.leader else "keyboard"
        self._arm = ArmKeys(node, rig, source, launcher.check)
        self._trials, self._policy = trials, TriggerClient(node, topics.POLICY_RUN)
        self._rollout: Any = None
        self._labelled: set[str] = set()
        self._is_recording, self._started_s = False, 0.0
        self._calls: deque[tuple[str, Any]] = deque()
        self._presses: deque[str] = deque()
        self._line = Live(console=console, auto_refresh=False, transient=True)
        node.create_subscription(DiagnosticArray, DIAGNOSTICS, self._show, 10)

    def run(self) -> None:
        for client in self._clients.values():
            client.wait(math.inf)  # salvaging a long episode comes first
        with self._arm.at_hand(), keyboard(jog.MOVES + ArmKeys.STOP) as keys, self._line:
            say(HELP)
            while not self._trials or len(self._labelled) < self._trials:
                self._take(keys.pressed())
                self._report()
                if self._presses and self._may_send(self._presses[0]):
                    if (key := self._presses.popleft()) in QUIT:
                        return
                    self._calls.append((key, self._clients[key].send()))
                self._launcher.check()
                spin_once(self._node, 0.02)

    def _take(self, keys: str) -> None:
        """The arm's keys act at once. The recorder's wait their turn."""
        has_failed = self._arm.update(keys, self._is_recording)
        for key in keys:
            if key in QUIT or (self._rollout and key in KEYS and key != START):
                self._arm.stop()
                self._rollout = None
            if key == START and self._trials and not self._arm.is_enabled:
                say("press e first, to give the policy the arm")
            elif key in KEYS or key in QUIT:
                self._presses.append(key)
                self._started_s = time.monotonic() if key == START else self._started_s
        if self._rollout and self._rollout.done():
            say(f"{self._rollout.result().message or 'the policy is done'}; label it with s or f")
            self._arm.stop()
            self._rollout = None
            self._presses.append(STOP)
        elif has_failed and self._is_recording and not self._rollout:
            self._presses.append(STOP)

    def _may_send(self, key: str) -> bool:
        """Keys act in the order pressed, but a start need not wait until an episode is saved."""
        return not self._calls or (key == START and self._calls[-1][0] != START)

    def _report(self) -> None:
        while self._calls and self._calls[0][1].done():
            key, call = self._calls.popleft()
            reply = call.result()
            say(f"{KEYS[key][1]}: {reply.message}" if reply.success else reply.message)
            if not reply.success:
                continue
            self._is_recording = key == START
            if key in LABELS:
                self._labelled.add(Path(reply.message).name)
            elif key == DISCARD:
                self._labelled.discard(Path(reply.message).name)
            if key == START and self._trials and not (self._calls or self._presses):
                self._start_policy()

    def _start_policy(self) -> None:
        if time.monotonic() - self._started_s < LATEST_START_S:
            self._rollout = self._policy.send()
        else:
            say("the episode opened late, so the policy was not started; discard it with d")

    def _show(self, array: Any) -> None:
        for status in array.status:
            if status.name == self._name:
                values = {pair.key: pair.value for pair in status.values}
                self._is_recording = values["state"] == "recording"
                if console.is_terminal:
                    self._line.update(self._summary(values, status.message), refresh=True)

    def _summary(self, values: dict[str, str], message: str) -> Text:
        state = values["state"]
        if state == "recording":
            state = f"● recording {float(values['seconds']):.0f} s"
        line = Text(f"{state} | {values['episodes']} kept", no_wrap=True)
        if self._arm.state:
            line.append(f" | arm {self._arm.state}")
        if values["minutes_left"] != "inf":
            line.append(f" | room for {values['minutes_left']} min")
        if message != "OK":
            line.append(f" | {message}", style="bold red")
        return line
