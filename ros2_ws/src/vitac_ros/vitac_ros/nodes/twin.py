"""The twin as a node, in real time: at each step it applies the latest request and publishes."""

import json
import time
from dataclasses import replace
from itertools import count
from typing import Any

from rclpy.node import Node

from vitac_bringup.twin.twin import Twin
from vitac_ros import topics
from vitac_ros.intake import Intake
from vitac_ros.live import sleep_until
from vitac_ros.node import run, spin_once
from vitac_ros.outlet import Outlet
from vitac_ros.triggers import serve
from vitac_wm.episodes import codec
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.steps import StepCodec, optical_frame
from vitac_wm.geometry.actions import Action
from vitac_wm.rig import Rig, channels
from vitac_wm.rig.schema import SECOND_NS

# Further behind than this, it gives up the steps that it missed.
MOST_LAG_NS = SECOND_NS // 2
SPIN_MARGIN_S = 0.002


class TwinNode:
    def __init__(self, node: Node, rig: Rig, task: str, seed: int) -> None:
        self._node, self._rig, self._codec = node, rig, StepCodec(rig)
        self._twin, self._seeds = Twin(rig, task), count(seed)
        self._requests = {c.topic: c for c in channels(rig) if c.name.startswith("requested_")}
        self._intake, self._outlet = Intake(node, rig, self._requests), Outlet(node)
        self._outlet.declare(rig.resolve(topics.INITIAL_STATE), codec.TEXT, latched=True)
        self._start(seed)
        serve(node, topics.RESET, lambda: self._start(next(self._seeds)))
        serve(node, topics.OUTCOME, self._twin.outcome)

    def _start(self, seed: int) -> None:
        self._twin.reset(seed)
        self._intake.drain()  # requests from before the reset must not move the new scene
        self._requested = self._twin.gate.applied
        start = self._twin.start.model_dump_json()
        self._outlet.publish_text(self._rig.resolve(topics.INITIAL_STATE), start)

    def run(self) -> None:
        step = 0
        while True:
            now_ns = time.time_ns()
            if abs(now_ns - self._rig.step_time_ns(step)) > MOST_LAG_NS + self._rig.step_time_ns(1):
                step = self._rig.first_step_from(now_ns)
            time_ns = self._rig.step_time_ns(step)
            spin_once(self._node, 0)
            while (spare_s := (time_ns - time.time_ns()) / SECOND_NS - SPIN_MARGIN_S) > 0:
                spin_once(self._node, spare_s)
            sleep_until(time_ns)
            self._step(time_ns)
            step += 1

    def _step(self, time_ns: int) -> None:
        """Simulates the period that ends at `time_ns`."""
        for message in self._intake.drain():
            self._requested = self._updated(self._requested, message)
        step = self._twin.execute([self._requested], 1)[0]
        assert step.applied
        sites = {name: pose.tolist() for name, pose in self._twin.sites().items()}
        truth = json.dumps({"seed": self._twin.start.seed, "sites": sites})
        self._outlet.publish_text(self._rig.resolve(topics.TRUTH), truth)
        self._outlet.publish(self._codec.encode_action(step.applied, "applied", time_ns))
        self._outlet.publish(self._codec.encode_observation(step.observation, time_ns))
        self._outlet.publish(self._camera_info(role, time_ns) for role in self._twin.cameras)

    def _updated(self, action: Action, message: Message) -> Action:
        channel = self._requests[message.topic]
        value = self._codec.decode_value(channel, message)
        if channel.kind == "gripper":
            return replace(action, gripper_m=value)
        if channel.kind == "joints":
            self._joints_stamp_ns = codec.stamp_ns(message.data)
            return replace(action, joints=value)
        # A joint command comes with the pose that it leads to, under the same stamp.
        together = (
            action.joints is not None and codec.stamp_ns(message.data) == self._joints_stamp_ns
        )
        return replace(action, base_T_tool=value, joints=action.joints if together else None)

    def _camera_info(self, role: str, time_ns: int) -> Message:
        stream = self._rig.streams[role]
        assert stream.intrinsics and stream.size
        topic = f"{self._rig.resolve(stream.topic).rpartition('/')[0]}/camera_info"
        data = codec.encode_camera_info(
            stream.intrinsics, stream.size, time_ns, optical_frame(role)
        )
        return Message(topic, codec.CAMERA_INFO, data, time_ns)


def main(node: Node, rig: Rig, settings: dict[str, Any]) -> None:
    TwinNode(node, rig, settings["task"], settings.get("seed", 0)).run()


if __name__ == "__main__":
    run("twin", main)
