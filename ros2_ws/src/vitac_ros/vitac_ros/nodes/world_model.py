"""The world-model node. It hears only packets from the rig's `compare` node, and commands nothing.

Shadow comes first: a free trial gives way to it between model calls.
"""

import os
import socket
import time
from collections import deque
from dataclasses import replace
from typing import Any

import torch
from pydantic import BaseModel
from rclpy.node import Node

from vitac_ros import topics
from vitac_ros.compare.link import LinkToRig
from vitac_ros.compare.packets import ModelStatus, Packet, StepErrors, rig_digest
from vitac_ros.node import repeating, run, spin_once
from vitac_ros.outlet import Outlet
from vitac_ros.triggers import serve
from vitac_wm.episodes import Step, codec
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import Action
from vitac_wm.imagination.environment import Imagination, Past
from vitac_wm.imagination.judge import load_judge, model_label
from vitac_wm.imagination.rollouts import Start, imagine_trial, seed_for
from vitac_wm.imagination.surprise import SurpriseWatch, read_thresholds
from vitac_wm.model.checkpoint import load_model
from vitac_wm.model.config import HORIZON
from vitac_wm.policies import SCRIPTED, load_policy, policy_info
from vitac_wm.rig import Rig
from vitac_wm.rollout import Policy

POLL_S, STATUS_EVERY_S = 0.004, 0.25
STEPS_REMEMBERED = 60


class Settings(BaseModel, extra="forbid"):
    model: str
    policy: str | None = None  # for free rollouts
    no_policy: str = "the world-model node was given no policy"


class _Superseded(Exception):
    """Another trial has begun."""


class WorldModelNode:
    def __init__(self, node: Node, rig: Rig, settings: Settings) -> None:
        self._rig, self._model = rig, load_model(settings.model)
        config = self._model.config
        roles = config.check_fits(rig, list(rig.streams), f"rig {rig.name!r}")
        self._watch = SurpriseWatch(self._model, read_thresholds(settings.model))
        self._status = ModelStatus(
            name=model_label(settings.model),
            host=socket.gethostname(),
            rig=rig_digest(rig),
            sizes={role: config.streams[role].size for role in roles},
            policy=None,
            flags_surprise=self._watch.thresholds is not None,
        )
        self._policy = self._free_policy(settings)
        self._link, self._outlet = LinkToRig(node, rig), Outlet(node)
        self._status_topic = rig.resolve(topics.MODEL_STATUS)
        self._outlet.declare(self._status_topic, codec.TEXT)
        self._real: deque[Step] = deque(maxlen=STEPS_REMEMBERED)
        self._past: Past | None = None  # of the present trial
        self._plan: tuple[int, list[Action]] | None = None
        self._order: tuple[Packet, Step] | None = None  # a trial to run freely
        self._expected_from = self._expected_to = self._checked = self._ordered_ns = 0
        self._is_warm = False
        serve(node, topics.MODEL_CLOCK, time.time_ns)

    def _free_policy(self, settings: Settings) -> Policy | None:
        try:
            if settings.policy == SCRIPTED:
                raise VitacError(f"{SCRIPTED!r} reads the twin's true state, which no model has")
            if not settings.policy:
                raise VitacError(settings.no_policy)
            self._judge = load_judge(settings.model)
        except VitacError as error:
            self._status.not_free = str(error)
            return None
        policy = load_policy(settings.policy, self._rig, self._model.config)
        self._status.policy = policy_info(settings.policy, self._rig, policy=policy)
        return policy

    def announce(self) -> None:
        self._status.is_ready = self._is_warm and self._link.is_heard
        self._outlet.publish_text(self._status_topic, self._status.model_dump_json())

    def poll(self) -> None:
        self._follow_rig()
        if order := self._order:
            self._order = None
            try:
                self._run_free(*order)
            except _Superseded:
                pass
            except VitacError as error:
                self._link.send(
                    Packet(kind="verdicts", after_ns=order[0].after_ns, trouble=str(error))
                )

    def _follow_rig(self) -> None:
        for packet, steps, _ in self._link.packets(self._status.sizes):
            self._hear(packet, steps)
        if self._real and not self._is_warm and (state := self._real[-1].observation.state):
            # The first calls are several times slower than the rest.
            self._imagine(self._real[-1], [state.hold()] * HORIZON)
            self._is_warm = True
        self._check_real()
        if self._plan and self._real and self._real[-1].observation.time_ns >= self._plan[0]:
            (after_ns, chunk), self._plan = self._plan, None
            self._shadow(after_ns, chunk)
            self._check_real()

    def _hear(self, packet: Packet, steps: list[Step]) -> None:
        """Only the newest plan and trial are kept, so a model that falls behind skips ahead."""
        if packet.kind == "real":
            self._real += steps
        elif packet.kind == "plan":
            self._plan = packet.after_ns, [step.requested for step in steps if step.requested]
            if packet.trial and self._past and self._past.first.time_ns < packet.trial.first_ns:
                self._past = None  # this trial's first step was lost, or is yet to come
        elif packet.kind == "trial" and packet.trial:
            self._past = Past(steps[0].observation)
            is_paced = packet.trial.pause_steps is not None
            if self._policy and is_paced and packet.after_ns != self._ordered_ns:
                self._order, self._ordered_ns = (packet, steps[0]), packet.after_ns

    def _number(self, step: Step) -> int:
        return self._rig.first_step_from(step.observation.time_ns)

    def _imagine(self, start: Step, chunk: list[Action]) -> list[Step]:
        rig, seen = self._rig, start.observation
        past = self._past if self._past and self._past.first.time_ns < seen.time_ns else None
        if past:
            so_far = range(past.first.time_ns, seen.time_ns + 1)
            past.add(step.applied for step in self._real if step.observation.time_ns in so_far)
        world = Imagination(self._model, seen, start.applied, rig.limits, rig=rig, past=past)
        return world.execute(chunk, len(chunk))

    def _shadow(self, after_ns: int, chunk: list[Action]) -> None:
        after = self._rig.first_step_from(after_ns)
        start = next((step for step in self._real if self._number(step) == after), None)
        if not start or self._number(self._real[-1]) > after + len(chunk):
            return
        steps = self._imagine(start, chunk)
        for ahead, step in enumerate(steps, 1):
            self._link.send(Packet(kind="shadow", after_ns=after_ns, ahead=ahead), [step])
        self._watch.expect(start.observation, [step.observation for step in steps])
        self._expected_from, self._checked, self._expected_to = after, after, after + len(steps)

    def _check_real(self) -> None:
        for step in self._real:
            if self._checked < (number := self._number(step)) <= self._expected_to:
                self._checked, seen = number, step.observation
                found = self._watch.check(number - self._expected_from, seen)
                errors = StepErrors(time_ns=seen.time_ns, **vars(found))
                self._link.send(Packet(kind="errors", errors=errors))

    def _run_free(self, order: Packet, first: Step) -> None:
        assert order.trial and self._policy
        about = Packet(kind="free", after_ns=order.after_ns)

        def on_step(rollout: int, step: Step) -> None:
            ahead = step.observation.step
            self._link.send(about.model_copy(update={"rollout": rollout, "ahead": ahead}), [step])
            self._follow_rig()
            if self._order:
                raise _Superseded

        seen = replace(first.observation, instruction=order.trial.instruction)
        pace = order.executed_steps, order.trial.pause_steps or 0
        start = Start(seen, self._rig, order.task, first.applied, *pace)
        given = self._model, self._judge, self._policy, start, len(topics.FREE)
        rollouts = imagine_trial(*given, seed=seed_for(order.after_ns), on_step=on_step)
        ends = {
            "verdicts": [r.verdict for r in rollouts],
            "steps": [len(r.steps) for r in rollouts],
        }
        self._link.send(about.model_copy(update={"kind": "verdicts", **ends}))


def main(node: Node, rig: Rig, fields: dict[str, Any]) -> None:
    # The rig's own processes come first.
    os.nice(5)
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // 2))
    model_node = WorldModelNode(node, rig, Settings(**fields))
    # From a thread, so that a slow model is not taken for a dead one.
    with repeating(model_node.announce, STATUS_EVERY_S):
        while True:
            model_node.poll()
            spin_once(node, POLL_S)


if __name__ == "__main__":
    run("world_model", main)
