"""Finds a world-model node on the network, and measures its clock against this computer's."""

import time
from collections.abc import Iterator

from vitac_ros import topics
from vitac_ros.doctor.report import Check
from vitac_ros.node import connect
from vitac_ros.transport import across_hosts
from vitac_ros.triggers import TriggerClient
from vitac_wm.errors import VitacError
from vitac_wm.rig import Rig

NAME = "world model"
SEARCH_S, EXCHANGES = 5.0, 20


def model_host(rig: Rig) -> Iterator[Check]:
    if rig.discovery == "localhost":
        return
    with connect(across_hosts(rig), "doctor_of_link") as node:
        clock = TriggerClient(node, topics.MODEL_CLOCK)
        try:
            round_trip_ms, offset_ms = min(_exchange(clock) for _ in range(EXCHANGES))
        except VitacError:
            if rig.discovery == "world_model":
                fix = "run `vitac world-model` on its host, with this rig file and ROS_DOMAIN_ID"
                yield Check(NAME, "warning", f"does not answer; {fix}")
            return
    yield judged(offset_ms, round_trip_ms, 1000 / rig.rate_hz)


def _exchange(clock: TriggerClient) -> tuple[float, float]:
    """As in NTP: the quickest exchange bounds the offset best, to half its round trip."""
    asked_ns = time.time_ns()
    theirs_ns = int(clock.call(SEARCH_S))
    answered_ns = time.time_ns()
    return (answered_ns - asked_ns) / 1e6, (theirs_ns - (asked_ns + answered_ns) // 2) / 1e6


def judged(offset_ms: float, round_trip_ms: float, period_ms: float) -> Check:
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
