"""Prints the round trip to the world-model node and how far ahead its clock is, in ms, and ends."""

import json
import time
from contextlib import suppress
from typing import Any

from rclpy.node import Node

from vitac_ros import topics
from vitac_ros.node import run
from vitac_ros.triggers import TriggerClient
from vitac_wm.errors import VitacError
from vitac_wm.rig import Rig

SEARCH_S, REPLY_S, EXCHANGES = 5.0, 0.5, 20


def main(node: Node, _rig: Rig, _settings: dict[str, Any]) -> None:
    clock, exchanges = TriggerClient(node, topics.MODEL_CLOCK), []
    clock.wait(SEARCH_S)
    for _ in range(EXCHANGES):
        with suppress(VitacError):  # the first replies may be lost to discovery
            asked_ns = time.time_ns()
            theirs_ns = int(clock.call(REPLY_S))
            trip_ns = time.time_ns() - asked_ns
            exchanges.append((trip_ns / 1e6, (theirs_ns - asked_ns - trip_ns / 2) / 1e6))
    if not exchanges:
        raise VitacError("the world model does not answer")
    # As in NTP: the quickest exchange bounds the offset best, to half its round trip.
    print(json.dumps(min(exchanges)))
    raise SystemExit


if __name__ == "__main__":
    run("clock_offset", main)
