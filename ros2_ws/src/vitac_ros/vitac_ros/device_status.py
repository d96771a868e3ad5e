"""Tells how one device is doing, on `/diagnostics` and on the screen."""

import math
import time
from collections.abc import Mapping, Sequence

from rclpy.node import Node

from vitac_bringup.devices.cameras.feed import STARTING
from vitac_ros.diagnostics import PUBLISH_EVERY_S, Diagnostics, Status
from vitac_wm.progress import say


class DeviceStatus:
    """The status is named as the node is."""

    def __init__(self, node: Node, label: str, hardware_id: str) -> None:
        self._name, self._label = node.get_fully_qualified_name(), label
        self._diagnostics = Diagnostics(node, hardware_id)
        self._message, self._published_s, self._has_complained = "", -math.inf, False

    def update(self, problem: str, warnings: Sequence[str], values: Mapping[str, object]) -> None:
        """A change goes out at once."""
        message = problem or ". ".join(warnings)
        if message != self._message:
            complains = message not in ("", STARTING)
            if complains or self._has_complained:
                say(f"{self._label}: {message or 'OK'}")
            self._has_complained = complains
        elif time.monotonic() - self._published_s < PUBLISH_EVERY_S:
            return
        self._message, self._published_s = message, time.monotonic()
        self._diagnostics.publish([Status(self._name, message, bool(problem), values)])
