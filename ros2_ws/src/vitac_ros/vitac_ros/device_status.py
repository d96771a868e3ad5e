"""Tells how one device is doing, on `/diagnostics` and on the screen."""

import math
import time
from collections.abc import Mapping, Sequence

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from vitac_bringup.devices.cameras.feed import STARTING
from vitac_ros.status import DIAGNOSTICS, PUBLISH_EVERY_S
from vitac_wm.progress import say


class DeviceStatus:
    """The status is named as the node is."""

    def __init__(self, node: Node, label: str, hardware_id: str) -> None:
        self._node, self._label, self._hardware_id = node, label, hardware_id
        self._publisher = node.create_publisher(DiagnosticArray, DIAGNOSTICS, 10)
        self._message, self._published_s, self._has_complained = "", -math.inf, False

    def update(self, problem: str, warnings: Sequence[str], values: Mapping[str, object]) -> None:
        """A change goes out at once."""
        message = problem or ". ".join(warnings) or "OK"
        if message != self._message:
            complains = message not in ("OK", STARTING)
            if complains or self._has_complained:
                say(f"{self._label}: {message}")
            self._has_complained = complains
        elif time.monotonic() - self._published_s < PUBLISH_EVERY_S:
            return
        self._message, self._published_s = message, time.monotonic()
        level = DiagnosticStatus.WARN if warnings else DiagnosticStatus.OK
        status = DiagnosticStatus(
            level=DiagnosticStatus.ERROR if problem else level,
            name=self._node.get_fully_qualified_name(),
            message=message,
            hardware_id=self._hardware_id,
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        array = DiagnosticArray(status=[status])
        array.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(array)
