"""The real arm's node. A command goes on to the arm as soon as it comes."""

import gc
import time
from contextlib import closing
from typing import Any

import numpy as np
from rclpy.node import Node

from vitac_bringup.devices.franka import Franka, safe_limits
from vitac_bringup.gate import Gate
from vitac_ros.gated_arm import GatedArm
from vitac_ros.node import run, spin_once, stop_flag
from vitac_wm.episodes import Observation
from vitac_wm.episodes.steps import StepCodec
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import Gripper

POLL_S, TICK_S, REPORT_S = 0.0005, 0.005, 0.01
# Time lost beyond this is not made up for, so the target never jumps.
LONGEST_TICK_S = 0.02


def main(node: Node, rig: Rig, settings: dict[str, Any]) -> None:
    limits, start = safe_limits(rig.limits), rig.task(settings.get("task", "")).start_joints_rad
    home = kinematics.HOME if start is None else np.array(start)
    stopping = stop_flag()
    with closing(Franka(rig)) as franka:
        if not (first := franka.read()) or not first.is_finite():
            raise VitacError(franka.trouble or "the arm sends no valid state")
        gate = Gate(limits, first.state, 1 / rig.rate_hz)
        arm = GatedArm(node, rig, franka, gate, lambda: home)
        # The gripper's own node publishes its state.
        codec = StepCodec(rig.model_copy(update={"gripper": Gripper()}))
        gc.freeze()  # a full collection takes long enough to look like silence
        ticked_s = due_s = time.monotonic()
        while not stopping.is_set():
            has_command, now_s = arm.listen(), time.monotonic()
            if not has_command and now_s - ticked_s < TICK_S:
                time.sleep(POLL_S)
                continue
            arm.sense()
            time_ns = time.time_ns()
            arm.act(min(now_s - ticked_s, LONGEST_TICK_S))
            ticked_s = now_s
            if now_s >= due_s:
                due_s = max(due_s + REPORT_S, now_s)
                if arm.reading:
                    observation = Observation({}, arm.reading.state)
                    arm.outlet.publish(codec.encode_observation(observation, time_ns))
                if gate.drives:
                    arm.record(gate.applied, "applied", gate.grips, time_ns)
                arm.report(time_ns)
                spin_once(node, 0)
    raise SystemExit


if __name__ == "__main__":
    run("arm", main)
