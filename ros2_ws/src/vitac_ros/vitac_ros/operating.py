"""What the operator's keys do to episodes, the arm and a policy's trials, wherever pressed."""

import math
import time
from collections import deque
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from rclpy.node import Node

from vitac_bringup.gate import Source
from vitac_bringup.teleop import jog
from vitac_ros import topics
from vitac_ros.arm_keys import ArmKeys
from vitac_ros.intake import Intake, parse
from vitac_ros.keys import STOP_ARM
from vitac_ros.launcher import Launcher
from vitac_ros.outlet import Outlet
from vitac_ros.status import RecorderStatus
from vitac_ros.tab_keys import TabKeys, Word
from vitac_ros.triggers import TriggerClient
from vitac_wm.episodes import codec
from vitac_wm.progress import say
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
# What the operator's process presses itself, when a trial ends by no one's choice.
ABORT = "abort"
CALLS = KEYS | {ABORT: ("abort", "cut short")}
QUIT = "q\x04"
REPEATING = jog.MOVES + STOP_ARM
# An episode that was slower to open may find someone in the arm's way by then.
LATEST_START_S = 1.0
REPORT_EVERY_S, NOTES_SHOWN = 0.1, 4
# The twin runs on busy computers, and hurts nobody.
LEEWAY_WITHOUT_AN_ARM = 4.0


class OperatorStatus(BaseModel):
    ticket: str
    arm: str  # the gate's state; empty where the rig has no gate
    reason: str
    arm_keys: dict[str, str]
    jog_keys: str
    jog_help: str
    repeating: str
    in_charge: str  # a tab
    notes: list[str]


class Operator:
    """With `trials`, each episode runs the policy, and it is done once that many are labelled."""

    def __init__(self, node: Node, rig: Rig, launcher: Launcher, trials: int = 0) -> None:
        self._clients = {
            key: TriggerClient(node, f"recorder/{service}", launcher.check)
            for key, (service, _) in CALLS.items()
        }
        source: Source = "policy" if trials else "leader" if rig.leader else "keyboard"
        self.arm = ArmKeys(node, rig, source, launcher.check, self._tell)
        self.recorder = RecorderStatus(node, rig)
        self._trials, self._policy = trials, TriggerClient(node, topics.POLICY_RUN)
        self._rollout: Any = None
        self._labelled: set[str] = set()
        self._is_recording = self._has_quit = self._was_stopped = False
        self._started_s = self._reported_s = self._heard_s = -math.inf
        self._calls: deque[tuple[str, Any]] = deque()
        self._presses: deque[str] = deque()
        self._notes: deque[str] = deque(maxlen=NOTES_SHOWN)
        moving = "".join(self.arm.labels) + jog.KEYS * self.arm.jogs + START * bool(trials)
        self.has_real_arm = rig.arm.driver not in ("twin", None)
        leeway = 1.0 if self.has_real_arm else LEEWAY_WITHOUT_AN_ARM
        self._tabs = TabKeys("".join(KEYS), moving, REPEATING, self._tell, leeway)
        self._intake, self._outlet = Intake(node, rig, [topics.CONSOLE_KEYS]), Outlet(node)
        self._status_topic = rig.resolve(topics.OPERATOR_STATUS)
        self._outlet.declare(self._status_topic, codec.TEXT)

    def wait_for_nodes(self) -> None:
        for client in self._clients.values():
            client.wait(math.inf)  # salvaging a long episode comes first
        if self._trials:
            self._policy.wait()

    @property
    def is_done(self) -> bool:
        return self._has_quit or 0 < self._trials <= len(self._labelled)

    def update(self, typed: str) -> None:
        """Acts on the terminal's keys and the console's. Spin the node between calls."""
        if self._heard_s != self.recorder.heard_s:
            self._heard_s = self.recorder.heard_s
            self._is_recording = self.recorder.own["state"] == "recording"
        if STOP_ARM in typed:
            self._tabs.stopped(time.monotonic())
        words = list(filter(None, (parse(Word, message) for message in self._intake.drain())))
        self._was_stopped |= STOP_ARM in (*typed, *(word.key for word in words))
        may_move = self.arm.may_move or self.arm.awaits_reply
        self._take(typed + self._tabs.pressed(words, may_move, time.monotonic()))
        self._hear_replies()
        if self._presses and self._may_send(self._presses[0]):
            if (key := self._presses.popleft()) in QUIT:
                self._has_quit = True
            else:
                self._calls.append((key, self._clients[key].send()))
        if self.is_done:  # the rig may wait a while for a verdict, with no stop key
            self._end_motion()
        if time.monotonic() - self._reported_s >= REPORT_EVERY_S:
            self._report()

    def _tell(self, text: str) -> None:
        say(text)
        self._notes.append(text)

    def _take(self, keys: str) -> None:
        """The arm's keys act at once. The recorder's wait their turn."""
        has_failed = self.arm.update(keys, self._is_recording)
        for key in keys:
            if key in QUIT or (self._rollout and key in KEYS and key != START):
                self._end_motion()
            if key == START and self._trials and not self.arm.is_enabled:
                self._tell("press e first, to give the policy the arm")
            elif key == START and self._trials and set(keys) != {START}:
                self._tell("several keys came at once, so the policy is not started")
            elif key in KEYS or key in QUIT:
                self._presses.append(key)
                self._started_s = time.monotonic() if key == START else self._started_s
        if self._rollout and self._rollout.done():
            reply = self._rollout.result()
            self._tell(f"{reply.message or 'the policy is done'}; label it with s or f")
            self._end_motion()
            # Stopping a policy that is going wrong is a result, which must count.
            self._presses.append(STOP if reply.success or self._was_stopped else ABORT)
        elif has_failed and self._is_recording and not self._rollout:
            self._presses.append(STOP)

    def _end_motion(self) -> None:
        self.arm.stop()
        self._tabs.stopped(time.monotonic())
        self._rollout = None

    def _may_send(self, key: str) -> bool:
        """Keys act in the order pressed, but a start need not wait until an episode is saved."""
        return not self._calls or (key == START and self._calls[-1][0] != START)

    def _hear_replies(self) -> None:
        while self._calls and self._calls[0][1].done():
            key, call = self._calls.popleft()
            reply = call.result()
            if not reply.success:
                self._tell(reply.message)
                continue
            name = Path(reply.message).name
            say(f"{CALLS[key][1]}: {reply.message}")
            self._notes.append(f"{CALLS[key][1]}: {name}")
            self._is_recording = key == START
            if key in LABELS:
                self._labelled.add(name)
            elif key == DISCARD:
                self._labelled.discard(name)
            if key == START and self._trials and not (self._calls or self._presses):
                self._start_policy()

    def _start_policy(self) -> None:
        if time.monotonic() - self._started_s < LATEST_START_S:
            self._rollout, self._was_stopped = self._policy.send(), False
        else:
            self._tell("the episode opened late, so the policy was not started; discard it with d")

    def _report(self) -> None:
        self._reported_s = time.monotonic()
        status = OperatorStatus(
            ticket=self._tabs.ticket(self._reported_s),
            arm=self.arm.state,
            reason=self.arm.reason,
            arm_keys=self.arm.labels,
            jog_keys=jog.KEYS * self.arm.jogs,
            jog_help=jog.HELP * self.arm.jogs,
            repeating=REPEATING,
            in_charge=self._tabs.in_charge,
            notes=list(self._notes),
        )
        self._outlet.publish_text(self._status_topic, status.model_dump_json())
