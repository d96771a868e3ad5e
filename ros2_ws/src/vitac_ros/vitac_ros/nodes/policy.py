"""The policy node: on `policy/run`, one rollout on the rig. Each chunk is a plan first."""

import gc
import json
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from statistics import median_low
from typing import Any

import numpy as np
from pydantic import BaseModel
from rclpy.node import Node

from vitac_ros import topics
from vitac_ros.gate_link import GateLink
from vitac_ros.live import LiveSteps
from vitac_ros.node import run, spin_once
from vitac_ros.outlet import Outlet
from vitac_ros.plans import PLAN, Trial, encode_plan
from vitac_ros.triggers import serve
from vitac_wm.episodes import Observation, Step, codec
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import Action
from vitac_wm.policies import SCRIPTED, load_policy, policy_info
from vitac_wm.policies.pauses import PLAN_TOPIC
from vitac_wm.rig import Rig
from vitac_wm.rollout import Policy, ask, roll_out

LONGEST_GAP_S = 5.0
PAUSES_REMEMBERED = 100
MOST_SKIPPED = 100_000  # should the clock be set years ahead


class Settings(BaseModel, extra="forbid"):
    policy: str
    task: str
    instruction: str
    failures: float
    executed_steps: int | None = None
    #: How many nodes must hear a plan before a rollout may start.
    plan_listeners: int


class RigEnvironment:
    """Issues one action after each step closes."""

    def __init__(
        self,
        rig: Rig,
        live: LiveSteps,
        outlet: Outlet,
        link: GateLink,
        on_pause: Callable[[int], None],
    ) -> None:
        self._rig, self._live, self._outlet, self._link = rig, live, outlet, link
        self._latest_ns, self._grant, self._on_pause = 0, "", on_pause

    def begin(self) -> None:
        """A rollout lasts no longer than the enabling that it began under."""
        self._grant = self._link.poll()
        self._link.check(self._grant)

    def forget(self) -> None:
        """The time between rollouts is no gap."""
        self._latest_ns = 0

    def next_steps(self, whole: bool) -> list[Step]:
        """With `whole`, the arm holds through a gap, since a policy must not act on half a step."""
        gives_up, steps = time.monotonic() + LONGEST_GAP_S, []
        while True:
            steps += self._counted(self._live.wait())
            if not (whole and (missing := self._live.lacks(steps[-1].observation))):
                return steps
            if time.monotonic() > gives_up:
                raise VitacError(
                    f"nothing on time from {', '.join(missing)} for {LONGEST_GAP_S:g} s"
                )

    def _counted(self, closed: list[Step]) -> list[Step]:
        """With a gap for each step that was too old to decode, so that all time is counted."""
        if not closed:
            return []
        first, last = map(
            self._rig.first_step_from, (self._latest_ns, closed[0].observation.time_ns)
        )
        skipped = range(first + 1, last)[-MOST_SKIPPED:] if self._latest_ns else ()
        self._latest_ns = closed[-1].observation.time_ns
        return [Step(Observation({}, None, self._rig.step_time_ns(n))) for n in skipped] + closed

    def waited(self) -> list[Step]:
        """The steps that closed while the policy thought."""
        steps = self._counted(self._live.poll())
        if steps and not steps[-1].observation.state:  # the first action may depend on it
            steps += self.next_steps(whole=True)
        self._on_pause(len(steps))
        return steps

    def execute(self, chunk: Sequence[Action], count: int) -> list[Step]:
        if not all(action.is_finite() for action in chunk):
            raise VitacError("the policy asked for an action that is not a number")
        self._outlet.publish([encode_plan(self._rig, chunk[:count], self._latest_ns)])
        steps: list[Step] = []
        for number, action in enumerate(chunk[:count], 1):
            self._link.check(self._grant)
            self._link.send(self._grant, action)
            steps += (replace(s, requested=action) for s in self.next_steps(whole=number == count))
        return steps


class PolicyNode:
    _trial: Trial

    def __init__(self, node: Node, rig: Rig, settings: Settings, link: GateLink) -> None:
        self._rig, self._settings, self._outlet = rig, settings, Outlet(node)
        self._link, self._spent_grant = link, ""
        self._policy = None if settings.policy == SCRIPTED else load_policy(settings.policy, rig)
        if not self._policy:
            import_module("vitac_bringup.twin.expert")  # too slow to do in the first trial
        self._info = policy_info(settings.policy, rig, settings.executed_steps, policy=self._policy)
        self._pauses: deque[int] = deque(maxlen=PAUSES_REMEMBERED)
        self._is_warm = not hasattr(self._policy, "act_together")
        # Only the scripted expert may hear the twin's true state.
        self.live = LiveSteps(node, rig, [] if self._policy else [topics.TRUTH])
        self._environment = RigEnvironment(rig, self.live, self._outlet, link, self._note_pause)
        self._outlet.declare(rig.resolve(PLAN_TOPIC), PLAN)
        for topic in (topics.POLICY_INFO, topics.TRIAL):
            self._outlet.declare(rig.resolve(topic), codec.TEXT, latched=True)
        self._outlet.publish_text(rig.resolve(topics.POLICY_INFO), self._info.model_dump_json())
        serve(node, topics.POLICY_READY, self._check_ready)
        serve(node, topics.POLICY_RUN, self._run)

    def _check_ready(self) -> None:
        if self._outlet.subscribers(self._rig.resolve(PLAN_TOPIC)) < self._settings.plan_listeners:
            raise VitacError(f"{PLAN_TOPIC} does not reach the other nodes")
        if not self._link.feedback:
            raise VitacError("the policy does not hear the gate")
        if not (self._policy or self.live.latest):
            raise VitacError("the twin does not publish its true state")

    def warm_up(self, steps: list[Step]) -> None:
        """A first call is slow. Only a policy that keeps no state can be asked for nothing."""
        if not self._is_warm and steps and not self.live.lacks(seen := steps[-1].observation):
            assert self._policy
            ask(self._policy, [replace(seen, instruction=self._settings.instruction)])
            self._is_warm = True

    def _tell(self, **news: Any) -> None:
        self._trial = self._trial.model_copy(update=news)
        self._outlet.publish_text(self._rig.resolve(topics.TRIAL), self._trial.model_dump_json())

    def _note_pause(self, steps: int) -> None:
        self._pauses.append(steps)
        if self._trial.pause_steps is None:
            self._tell(pause_steps=median_low(self._pauses))

    def _truth(self) -> dict[str, Any]:
        return json.loads(codec.deserialise(self.live.latest[self._rig.resolve(topics.TRUTH)]).data)

    def _sites(self) -> dict[str, np.ndarray]:
        return {name: np.array(pose) for name, pose in self._truth()["sites"].items()}

    def _expert(self) -> Policy:
        from vitac_bringup.twin.expert import ScriptedPolicy  # no other policy needs MuJoCo

        task, failures = self._settings.task, self._settings.failures
        return ScriptedPolicy(task, self._truth()["seed"], failures, self._rig.rate_hz, self._sites)

    def _run(self) -> None:
        """On a real arm, a call that has had to wait must not start under a later enabling."""
        if self._rig.arm.driver == "twin":
            first = self._first_observation()  # by then the twin has told of the enabling
            self._environment.begin()
            return self._roll_out(first)
        if self._spent_grant and self._link.poll() == self._spent_grant:
            raise VitacError("the policy was still busy with the trial before; enable it again")
        try:
            self._environment.begin()
            return self._roll_out(self._first_observation())
        finally:
            self._spent_grant = self._link.poll()

    def _first_observation(self) -> Observation:
        """A step from before the call may still show the scene before its reset."""
        asked_ns = time.time_ns()
        self._environment.forget()
        while True:
            first = self._environment.next_steps(whole=True)[-1].observation
            if first.time_ns >= asked_ns:
                return first

    def _roll_out(self, first: Observation) -> None:
        settings, policy = self._settings, self._policy or self._expert()
        first = replace(first, instruction=settings.instruction)
        max_steps = self._rig.max_steps(settings.task)
        self._trial = Trial(
            first_ns=first.time_ns, max_steps=max_steps, instruction=settings.instruction
        )
        self._tell()
        try:
            executed_steps = self._info.executed_steps
            deque(roll_out(self._environment, policy, first, max_steps, executed_steps), maxlen=0)
        finally:
            self._tell(running=False)


def main(node: Node, rig: Rig, settings: dict[str, Any]) -> None:
    link = GateLink(node, rig, "policy")
    policy_node = PolicyNode(node, rig, Settings(**settings), link)
    gc.freeze()  # a full collection takes long enough to look like silence
    with link.beating():
        while True:
            policy_node.warm_up(policy_node.live.poll())
            link.poll()
            spin_once(node)


if __name__ == "__main__":
    run("policy", main)
