"""The gripper node: publishes its width, and follows the gate's applied commands and no others."""

import time
from typing import Any

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import JointState

from vitac_bringup.devices.linux import Unavailable
from vitac_bringup.devices.robotiq import Robotiq, Status
from vitac_ros.device_status import DeviceStatus
from vitac_ros.interfaces import qos
from vitac_ros.node import run, spin_once
from vitac_ros.outlet import Outlet
from vitac_ros.topics import ACTIVATE
from vitac_ros.triggers import serve
from vitac_wm.episodes import codec
from vitac_wm.episodes.codec import Message
from vitac_wm.errors import VitacError
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import SECOND_NS

GATE_NODE = "arm"
POLL_S, RETRY_S = 0.02, 0.25
OLDEST_COMMAND_NS = SECOND_NS // 5
SAME_WIDTH_M = 0.005


class GripperNode:
    """A command counts at once or never, so nothing waits for a fault to end.

    The gate repeats its last width, so one that was refused stays refused until another comes.
    """

    def __init__(self, node: Node, rig: Rig, read_only: bool) -> None:
        if not rig.gripper.state:
            raise VitacError("the gripper needs a topic; add `state: gripper/joint_states` to it")
        self._node, self._gripper, self._driver = node, rig.gripper, Robotiq(rig.gripper)
        self._topic, self._outlet = rig.resolve(rig.gripper.state.topic), Outlet(node)
        self._outlet.declare(self._topic, codec.JOINT_STATE)
        self._status = DeviceStatus(node, "gripper", str(self._driver.options.port))
        self._command: bytes | None = None
        self._was_unready, self._unready_ns, self._refused_m = False, 0, np.nan
        self._commands = ""
        if not read_only:
            serve(node, ACTIVATE, self._driver.activate)
            if topic := rig.commands.applied.gripper:
                self._commands = rig.resolve(topic)
                # Volatile, so that a latched message never comes.
                node.create_subscription(JointState, self._commands, self._hear, qos(1), raw=True)

    def _hear(self, data: Any) -> None:
        self._command = data

    def run(self) -> None:
        try:
            while True:
                began_s = time.monotonic()
                try:
                    self._poll()
                    next_s = began_s + POLL_S
                except Unavailable as error:
                    self._was_unready, next_s = True, time.monotonic() + RETRY_S
                    self._status.update(str(error), [], {})
                spin_once(self._node, 0)
                while (spare_s := next_s - time.monotonic()) > 0:
                    spin_once(self._node, spare_s)
        finally:
            self._driver.close()

    def _poll(self) -> None:
        command, self._command = self._command, None
        status = self._driver.read()
        self._publish(status)
        warnings = []
        if strangers := self._strangers():
            warnings = [f"ignores {self._commands} while {strangers} publishes there, not the gate"]
        is_unready = bool(status.problem or strangers)
        if is_unready or self._was_unready:
            self._unready_ns = time.time_ns()
        self._was_unready = is_unready
        if command:
            self._follow(command)
        if not (is_unready or np.isnan(self._refused_m)):
            warnings = ["ignores the width asked for during its fault; ask for another first"]
        values = {"width_m": status.width_m, "holds_object": status.holds_object}
        self._status.update(status.problem, warnings, values)

    def _follow(self, command: bytes) -> None:
        message = Message(self._commands, codec.JOINT_STATE, command, 0)
        travel = codec.decode_joints(message, self._gripper.joint_names).sum()
        width_m = (travel - self._gripper.closed_at) / self._gripper.travel_per_m
        stamp_ns = codec.stamp_ns(command)
        is_fresh = abs(time.time_ns() - stamp_ns) < OLDEST_COMMAND_NS
        if self._was_unready or stamp_ns <= self._unready_ns:
            self._refused_m = width_m
        elif is_fresh and not abs(width_m - self._refused_m) < SAME_WIDTH_M:
            self._refused_m = np.nan
            self._driver.move(width_m)

    def _strangers(self) -> str:
        """A twin or a replay in the same namespace must not move a real gripper."""
        if not self._commands:
            return ""
        gate = self._node.get_namespace(), GATE_NODE
        publishers = self._node.get_publishers_info_by_topic(self._commands)
        names = (p.node_name for p in publishers if (p.node_namespace, p.node_name) != gate)
        return ", ".join(sorted(names))

    def _publish(self, status: Status) -> None:
        """The effort is the motor's current in amperes, which has no sign."""
        if status.width_m is None:
            return
        names = list(self._gripper.joint_names)
        travel = self._gripper.closed_at + status.width_m * self._gripper.travel_per_m
        positions, efforts = (
            np.full(len(names), v / len(names)) for v in (travel, status.current_a)
        )
        header = codec.header(status.time_ns, "")
        data = codec.serialise(codec.JOINT_STATE, header, names, positions, np.empty(0), efforts)
        self._outlet.publish([Message(self._topic, codec.JOINT_STATE, data, status.time_ns)])


def main(node: Node, rig: Rig, settings: dict[str, Any]) -> None:
    GripperNode(node, rig, settings.get("read_only", False)).run()


if __name__ == "__main__":
    run("gripper", main)
