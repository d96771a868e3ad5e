"""How the recorder says that it is doing, for the other nodes."""

import math
import time
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.node import Node

from vitac_ros.diagnostics import DIAGNOSTICS
from vitac_wm.rig import Rig

LEVELS = {DiagnosticStatus.OK: "ok", DiagnosticStatus.WARN: "warning"}


def recorder_status_name(rig: Rig) -> str:
    return rig.resolve("recorder")


class RecorderStatus:
    """The recorder's latest word on itself and on each stream, for other nodes. Spin the node."""

    def __init__(self, node: Node, rig: Rig) -> None:
        self._name = recorder_status_name(rig)
        #: Its values with `message` and `level`; the recorder's own are under "".
        self.of: dict[str, dict[str, str]] = {}
        self.heard_s = -math.inf
        node.create_subscription(DiagnosticArray, DIAGNOSTICS, self._hear, 10)

    def _hear(self, array: Any) -> None:
        for status in array.status:
            name, _, stream = status.name.partition(": ")
            if name == self._name:
                values = {pair.key: pair.value for pair in status.values}
                level = LEVELS.get(status.level, "error")
                self.of[stream] = {**values, "message": status.message, "level": level}
                self.heard_s = time.monotonic()

    @property
    def own(self) -> dict[str, str]:
        return self.of.get("", {})
