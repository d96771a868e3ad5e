"""Publishes statuses on `/diagnostics`."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

DIAGNOSTICS = "/diagnostics"
PUBLISH_EVERY_S = 1.0


class Status(NamedTuple):
    name: str
    message: str  # empty if all is well
    is_error: bool
    values: Mapping[str, object]


class Diagnostics:
    def __init__(self, node: Node, hardware_id: str) -> None:
        self._node, self._hardware_id = node, hardware_id
        self._publisher = node.create_publisher(DiagnosticArray, DIAGNOSTICS, 10)

    def publish(self, statuses: Iterable[Status]) -> None:
        array = DiagnosticArray(status=list(map(self._encoded, statuses)))
        array.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(array)

    def _encoded(self, status: Status) -> Any:
        level = DiagnosticStatus.WARN if status.message else DiagnosticStatus.OK
        return DiagnosticStatus(
            level=DiagnosticStatus.ERROR if status.is_error else level,
            name=status.name,
            message=status.message or "OK",
            hardware_id=self._hardware_id,
            values=[KeyValue(key=key, value=str(value)) for key, value in status.values.items()],
        )
