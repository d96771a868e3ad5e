"""The world-model node: for each plan, it publishes the frames that it expects to follow.

Each is stamped with the time of the real frame that it foretells. It never commands the arm.
"""

import os
from collections import deque
from typing import Any

import torch
from rclpy.node import Node

from vitac_ros import topics
from vitac_ros.live import LiveSteps
from vitac_ros.node import run, spin_once
from vitac_ros.outlet import Outlet
from vitac_ros.plans import PLAN_TOPIC, decode_plan
from vitac_ros.triggers import serve
from vitac_wm.episodes import Step, codec
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.steps import optical_frame
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import Action
from vitac_wm.imagination.environment import Imagination
from vitac_wm.model.checkpoint import load_model
from vitac_wm.rig import Rig

POLL_S = 0.002
STEPS_REMEMBERED = 30


class WorldModelNode:
    def __init__(self, node: Node, rig: Rig, model: str, listeners: int) -> None:
        self._rig, self._model, self._listeners = rig, load_model(model), listeners
        roles = self._model.config.check_fits(rig, list(rig.streams), f"rig {rig.name!r}")
        self._topics = {role: rig.resolve(topics.imagined_topic(role)) for role in roles}
        self._live, self._outlet = LiveSteps(node, rig, [PLAN_TOPIC]), Outlet(node)
        for topic in self._topics.values():
            self._outlet.declare(topic, codec.IMAGE)
        self._steps: deque[Step] = deque(maxlen=STEPS_REMEMBERED)
        self._is_warm = False
        serve(node, topics.MODEL_READY, self._check_ready)

    def _check_ready(self) -> None:
        if not self._is_warm:
            raise VitacError("the world model has not had a whole step from the rig")
        if any(self._outlet.subscribers(t) < self._listeners for t in self._topics.values()):
            raise VitacError("imagined frames do not reach the other nodes")

    def poll(self) -> None:
        self._steps += (s for s in self._live.poll() if not self._live.lacks(s.observation))
        if not self._steps:
            return
        if not self._is_warm and (state := self._steps[-1].observation.state):
            # The first calls are several times slower than the rest.
            self._imagine(self._steps[-1], [state.hold()] * 12)
            self._is_warm = True
        # Only the newest plan is kept, so a model that falls behind skips ahead.
        plan = self._live.latest.get(self._rig.resolve(PLAN_TOPIC))
        if plan and self._steps[-1].observation.time_ns >= (after_ns := codec.stamp_ns(plan.data)):
            del self._live.latest[plan.topic]
            for start in (step for step in self._steps if step.observation.time_ns == after_ns):
                self._publish(self._imagine(start, decode_plan(plan)), after_ns)

    def _imagine(self, start: Step, chunk: list[Action]) -> list[Step]:
        imagination = Imagination(self._model, start.observation, start.applied, self._rig.limits)
        return imagination.execute(chunk, len(chunk))

    def _publish(self, steps: list[Step], after_ns: int) -> None:
        # Frames match by stamp, and the model's rate may be a little off the rig's.
        for number, step in enumerate(steps, self._rig.first_step_from(after_ns) + 1):
            time_ns = self._rig.step_time_ns(number)
            for role, image in step.observation.images.items():
                data = codec.encode_image(image, time_ns, optical_frame(role))
                self._outlet.publish([Message(self._topics[role], codec.IMAGE, data, time_ns)])


def main(node: Node, rig: Rig, settings: dict[str, Any]) -> None:
    # The rig's own processes come first.
    os.nice(5)
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // 2))
    model_node = WorldModelNode(node, rig, settings["model"], settings.get("listeners", 0))
    while True:
        model_node.poll()
        spin_once(node, POLL_S)


if __name__ == "__main__":
    run("world_model", main)
