"""The policy node: on `policy/run`, one rollout on the rig. Each chunk is a plan first."""

import gc
import json
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import BaseModel
from rclpy.node import Node

from vitac_bringup.twin.expert import ScriptedPolicy
from vitac_ros import topics
from vitac_ros.gate_link import GateLink
from vitac_ros.live import LiveSteps
from vitac_ros.node import run, spin_once
from vitac_ros.outlet import Outlet
from vitac_ros.plans import PLAN, PLAN_TOPIC, encode_plan
from vitac_ros.triggers import serve
from vitac_wm.episodes import Observation, Step, codec
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import Action
from vitac_wm.policies import SCRIPTED, load_policy
from vitac_wm.rig import Rig
from vitac_wm.rollout import roll_out

LONGEST_GAP_S = 5.0


class Settings(BaseModel, extra="forbid"):
    policy: str
    task: str
    instruction: str
    failures: float
    #: How many nodes must hear a plan before a rollout may start.
    plan_listeners: int


class RigEnvironment:
    """Issues one action after each step closes."""

    def __init__(self, rig: Rig, live: LiveSteps, outlet: Outlet, link: GateLink) -> None:
        self._rig, self._live, self._outlet, self._link = rig, live, outlet, link
        self._latest_ns, self._grant = 0, ""

    def begin(self) -> None:
        """A rollout lasts no longer than the enabling that it began under."""
        self._grant = self._link.poll()
        self._link.check(self._grant)

    def next_step(self, whole: bool) -> Step:
        """With `whole`, the arm holds through a gap, since a policy must not act on half a step."""
        gives_up = time.monotonic() + LONGEST_GAP_S
        while True:
            step = self._live.wait()[-1]
            self._latest_ns = step.observation.time_ns
            if not (whole and (missing := self._live.lacks(step.observation))):
                return step
            if time.monotonic() > gives_up:
                raise VitacError(
                    f"nothing on time from {', '.join(missing)} for {LONGEST_GAP_S:g} s"
                )

    def execute(self, chunk: Sequence[Action], count: int) -> list[Step]:
        for passed in self._live.poll():  # while the policy thought
            self._latest_ns = passed.observation.time_ns
        if not all(action.is_finite() for action in chunk):
            raise VitacError("the policy asked for an action that is not a number")
        self._outlet.publish([encode_plan(self._rig, chunk[:count], self._latest_ns)])
        steps = []
        for number, action in enumerate(chunk[:count], 1):
            self._link.check(self._grant)
            self._link.send(self._grant, action)
            steps.append(replace(self.next_step(whole=number == count), requested=action))
        return steps


class PolicyNode:
    def __init__(self, node: Node, rig: Rig, settings: Settings, link: GateLink) -> None:
        self._rig, self._settings, self._outlet = rig, settings, Outlet(node)
        self._link, self._spent_grant = link, ""
        self._policy = None if settings.policy == SCRIPTED else load_policy(settings.policy)
        # Only the scripted expert may hear the twin's true state.
        self.live = LiveSteps(node, rig, [] if self._policy else [topics.TRUTH])
        self._environment = RigEnvironment(rig, self.live, self._outlet, link)
        self._outlet.declare(rig.resolve(PLAN_TOPIC), PLAN)
        serve(node, topics.POLICY_READY, self._check_ready)
        serve(node, topics.POLICY_RUN, self._run)

    def _check_ready(self) -> None:
        if self._outlet.subscribers(self._rig.resolve(PLAN_TOPIC)) < self._settings.plan_listeners:
            raise VitacError(f"{PLAN_TOPIC} does not reach the other nodes")
        if not self._link.feedback:
            raise VitacError("the policy does not hear the gate")
        if not (self._policy or self.live.latest):
            raise VitacError("the twin does not publish its true state")

    def _truth(self) -> dict[str, Any]:
        return json.loads(codec.deserialise(self.live.latest[self._rig.resolve(topics.TRUTH)]).data)

    def _sites(self) -> dict[str, np.ndarray]:
        return {name: np.array(pose) for name, pose in self._truth()["sites"].items()}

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
        while (first := self._environment.next_step(whole=True).observation).time_ns < asked_ns:
            pass
        return first

    def _roll_out(self, first: Observation) -> None:
        settings = self._settings
        policy = self._policy or ScriptedPolicy(
            settings.task, self._truth()["seed"], settings.failures, self._rig.rate_hz, self._sites
        )
        first = replace(first, instruction=settings.instruction)
        max_steps = self._rig.max_steps(settings.task)
        deque(roll_out(self._environment, policy, first, max_steps), maxlen=0)


def main(node: Node, rig: Rig, settings: dict[str, Any]) -> None:
    link = GateLink(node, rig, "policy")
    policy_node = PolicyNode(node, rig, Settings(**settings), link)
    gc.freeze()  # a full collection takes long enough to look like silence
    with link.beating():
        while True:
            policy_node.live.poll()
            link.poll()
            spin_once(node)


if __name__ == "__main__":
    run("policy", main)
