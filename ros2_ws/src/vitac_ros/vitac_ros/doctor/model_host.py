"""Finds a world-model node on the network, and measures its clock against this computer's."""

import json
import os
import subprocess
from collections.abc import Iterator

from vitac_ros.doctor.report import Check
from vitac_ros.graph import node_process
from vitac_ros.transport import across_hosts
from vitac_wm.rig import Rig

NAME = "world model"


def model_host(rig: Rig) -> Iterator[Check]:
    if rig.discovery == "localhost":
        return
    # Fast DDS reads its profile once in a process, and this one's keeps to this computer.
    asker = node_process("clock_offset", across_hosts(rig), {})
    asked = subprocess.run(asker.argv, env={**os.environ, **asker.env}, capture_output=True)
    if not asked.returncode:
        round_trip_ms, offset_ms = json.loads(asked.stdout.splitlines()[-1])
        yield _judged(round_trip_ms, offset_ms, 1000 / rig.rate_hz)
    elif rig.discovery == "world_model":
        fix = "run `vitac world-model` on its host, with this rig file and ROS_DOMAIN_ID"
        yield Check(NAME, "warning", f"does not answer; {fix}")


def _judged(round_trip_ms: float, offset_ms: float, period_ms: float) -> Check:
    """Steps are matched on the rig's clock alone, so an offset spoils no comparison."""
    order = "ahead" if offset_ms >= 0 else "behind"
    text = f"its clock is {abs(offset_ms):.1f} ± {round_trip_ms / 2:.1f} ms {order}"
    if round_trip_ms > period_ms:
        fix = "use a cable, or imagined frames will come late"
        return Check(
            NAME, "warning", f"{text}, and a round trip takes {round_trip_ms:.0f} ms; {fix}"
        )
    if abs(offset_ms) > period_ms:
        fix = "synchronise both with chrony, or their logs and other nodes' stamps will disagree"
        return Check(NAME, "warning", f"{text}; {fix}")
    return Check(NAME, "ok", text)
