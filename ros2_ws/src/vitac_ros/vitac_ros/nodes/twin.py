"""The twin as a node, in real time: at each step it applies the latest request and publishes."""

import json
import time
from itertools import count
from typing import Any

import numpy as np
from rclpy.node import Node

from vitac_bringup.arm import Reading
from vitac_bringup.gate import Gate
from vitac_bringup.twin.twin import Twin
from vitac_ros import topics
from vitac_ros.gated_arm import GatedArm
from vitac_ros.live import sleep_until
from vitac_ros.node import run, spin_once
from vitac_ros.triggers import serve
from vitac_wm.episodes import codec
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.steps import StepCodec, optical_frame
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import Action
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import SECOND_NS, Controller

# Further behind than this, it gives up the steps that it missed.
MOST_LAG_NS = SECOND_NS // 2
SPIN_MARGIN_S, LISTEN_EVERY_S = 0.002, 0.01
# Trials run unattended on busy computers, and a command moves the twin one step at most.
PATIENCE_S = 2.0


class TwinArm:
    """A command only sets the target; the node's loop lets the time pass."""

    trouble = ""

    def __init__(self, twin: Twin) -> None:
        self._twin = twin

    def read(self) -> Reading:
        return Reading(self._twin.physics.state(), -self._twin.physics.external_torques())

    def command(self, target: Action) -> None:
        self._twin.target = target

    def controller(self, target: Action) -> Controller:
        return self._twin.physics.controller(target)

    def recover(self) -> None:
        raise VitacError("the twin has no fault to clear")


class TwinNode:
    def __init__(self, node: Node, rig: Rig, task: str, seed: int) -> None:
        self._node, self._rig, self._codec = node, rig, StepCodec(rig)
        # A stream without a driver is someone else's topic.
        own = {role: stream for role, stream in rig.streams.items() if stream.driver}
        self._twin, self._seeds = Twin(rig.model_copy(update={"streams": own}), task), count(seed)
        self._twin.reset(seed)
        # No ramp, so that a live trial is step for step what `Twin.execute` makes of it.
        gate = Gate(rig.limits, self._twin.physics.state(), 1 / rig.rate_hz, PATIENCE_S, ramp_s=0)
        start = rig.task(task).start_joints_rad
        self._arm = GatedArm(
            node, rig, TwinArm(self._twin), gate, lambda: np.array(start or self._twin.start.joints)
        )
        self._outlet = self._arm.outlet
        self._outlet.declare(rig.resolve(topics.INITIAL_STATE), codec.TEXT, latched=True)
        self._begin()
        serve(node, topics.RESET, self._reset)
        serve(node, topics.OUTCOME, self._twin.outcome)

    def _reset(self) -> None:
        self._twin.reset(next(self._seeds))
        self._begin()

    def _begin(self) -> None:
        self._arm.gate.restart(self._twin.physics.state())
        self._arm.sense()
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
                self._arm.listen()
                spin_once(self._node, min(spare_s, LISTEN_EVERY_S))
            sleep_until(time_ns)
            self._step(time_ns)
            step += 1

    def _step(self, time_ns: int) -> None:
        """Simulates the period that ends at `time_ns`."""
        self._arm.listen()
        self._arm.act(1 / self._rig.rate_hz)
        self._twin.advance()
        self._arm.sense()
        observation = self._twin.observe()
        sites = {name: pose.tolist() for name, pose in self._twin.sites().items()}
        truth = json.dumps({"seed": self._twin.start.seed, "sites": sites})
        self._outlet.publish_text(self._rig.resolve(topics.TRUTH), truth)
        self._arm.record(self._twin.target, "applied", True, time_ns)
        self._arm.report(time_ns)
        self._outlet.publish(self._codec.encode_observation(observation, time_ns))
        self._outlet.publish(self._camera_info(role, time_ns) for role in self._twin.cameras)

    def _camera_info(self, role: str, time_ns: int) -> Message:
        stream = self._rig.streams[role]
        assert stream.intrinsics and stream.size
        data = codec.encode_camera_info(
            stream.intrinsics, stream.size, time_ns, optical_frame(role)
        )
        return Message(topics.camera_topics(self._rig, role)[0], codec.CAMERA_INFO, data, time_ns)


def main(node: Node, rig: Rig, settings: dict[str, Any]) -> None:
    TwinNode(node, rig, settings["task"], settings.get("seed", 0)).run()


if __name__ == "__main__":
    run("twin", main)
