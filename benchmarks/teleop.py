"""How long a leader's reading takes to reach the follower, and a FACTR cycle to compute.

    scripts/isolated.sh .venv/bin/python benchmarks/teleop.py [--seconds S] [--config FACTR_YAML]

The follower is franky-sim and the leader a responder on a pty; both take CPU that real devices
would not. A delay runs from before the servos are asked until franky has the target.
"""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from arm_stand_ins import SIM_START, Hand, franka_rig, franky_sim, leader_device
from stand_in_rig import StandInRig
from vitac_bringup.teleop.config import read_factr
from vitac_bringup.teleop.law import ControlLaw
from vitac_ros import topics
from vitac_ros.gate_link import FEEDBACK, Feedback
from vitac_ros.graph import processes
from vitac_ros.intake import Intake, parse
from vitac_ros.triggers import TriggerClient
from vitac_wm.rig import Rig
from vitac_wm.rig.channels import gate_name

CAMERA = {"size": (640, 480), "rate_hz": 30}


def measure(title: str, lab: StandInRig, rig: Rig, seconds: float) -> None:
    law, rng = ControlLaw(read_factr(rig)), np.random.default_rng(0)
    intake = Intake(lab.node, rig, [gate_name(rig, FEEDBACK)])
    enable = TriggerClient(lab.node, gate_name(rig, topics.enable("leader")), lab.check)
    delays_ms, cycles_ms, enablings = [], [], 0
    ends_s = time.monotonic() + seconds
    while time.monotonic() < ends_s:
        time.sleep(0.02)
        heard = [parse(Feedback, message) for message in intake.drain()]
        delays_ms += [delay for feedback in heard for delay in feedback.delays_ms]
        if heard and not heard[-1].holder:
            enable.call_until_accepted()
            enablings += 1
            time.sleep(0.05)
        inputs = rng.normal(size=8), rng.normal(size=8), rng.normal(size=7), 0.1
        began_s = time.perf_counter()
        law.torques(*inputs)
        cycles_ms.append(1e3 * (time.perf_counter() - began_s))
    TriggerClient(lab.node, gate_name(rig, topics.STOP)).call()
    print(f"{title}: {len(delays_ms) / seconds:.0f} commands a second, {enablings - 1} dropouts")
    for name, values, target in (
        ("reading to command", delays_ms, "p99 under 5"),
        ("FACTR computation", cycles_ms, "under 0.3"),
    ):
        median, p99 = np.percentile(values, [50, 99])
        print(f"  {name}: median {median:.2f} ms, p99 {p99:.2f} ms (target: {target})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of each of the two phases")
    parser.add_argument("--config", help="FACTR's YAML file; by default a made-up leader")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        options = {"config": arguments.config} if arguments.config else {}
        streams = {role: {"topic": f"{role}/image_raw", **CAMERA} for role in ("main", "wrist")}
        rig = franka_rig(leader=leader_device(folder, **options), streams=streams)
        franky_sim(stack)
        hand = Hand(stack, folder)
        lab = StandInRig(stack, folder, Rig(streams=streams))
        lab.launch(processes(rig, {"recorder": {"out": lab.out, "task": "teleop"}}))
        lab.until(lambda: all(hand.feels("torque")) and lab.node.count_publishers("tool_pose"))
        hand.move(SIM_START, sway=0.1)
        measure("alone", lab, rig, arguments.seconds)
        lab.drivers()
        lab.start()
        measure("while recording two 640x480 cameras", lab, rig, arguments.seconds)
        lab.call("stop")


if __name__ == "__main__":
    main()
