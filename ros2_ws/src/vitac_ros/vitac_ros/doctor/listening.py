"""Runs the drivers that cannot move anything, and judges all topics as the recorder would."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.node import Node

from vitac_bringup.devices.cameras.feed import STARTING
from vitac_ros import graph
from vitac_ros.diagnostics import DIAGNOSTICS
from vitac_ros.doctor.report import Check
from vitac_ros.intake import Intake
from vitac_ros.launcher import Launcher, Process
from vitac_ros.node import connect, spin_once
from vitac_ros.shared_memory import segment_bytes
from vitac_wm.episodes import codec
from vitac_wm.episodes.align import Aligner
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.health import Monitor
from vitac_wm.errors import VitacError
from vitac_wm.progress import say
from vitac_wm.rig import Channel, Rig, channels

START_UP_S, DISCOVERY_S, SETTLING_S = 60.0, 3.0, 1.0
SMALLEST_SEGMENT_BYTES = 8_000_000
DARK, BRIGHT = 20, 235  # mean grey levels
ARM_KINDS = ("joints", "pose", "wrench")
FIXES = {
    "missing": "start its driver, and check the topic's name",
    "silent": "check its cable and its driver",
    "slow": "give it a USB port of its own, shorten its exposure, or correct `rate_hz`",
    "frozen": "restart its driver",
    "lost": "lighten this computer's load, and give its driver ViTac's transport profile",
    "size": "change the driver's mode, or `size`",
    "unreadable": "correct its `topic` or its `store`",
    "zero clock": "set `clock: receive` and `latency_s`",
    "drifting clock": "synchronise the clocks",
    "backward clock": "look for a second source, or a clock being set",
}


def listen(rig: Rig, seconds: float) -> tuple[list[Check], float]:
    """The checks, and the bytes a second that recording what was heard would write."""
    with ExitStack() as stack:
        listener = _Listener(stack.enter_context(connect(rig, "doctor")), rig)
        listener.start_drivers(stack)
        say(f"listening to the rig for {seconds:g} s")
        listener.wait_for_drivers()
        measured_s = listener.measure(seconds)
        return list(listener.checks()), listener.bytes / measured_s


class _Listener:
    def __init__(self, node: Node, rig: Rig) -> None:
        self._node, self._rig = node, rig
        # The arm's node is never started here, so its topics count only if it runs already.
        has_no_arm = rig.arm.driver in graph.ARMS and not graph.is_running(rig, "arm")
        self._channels = [
            c for c in channels(rig) if not (c.is_command or (has_no_arm and c.kind in ARM_KINDS))
        ]
        self._intake = Intake(node, rig, {channel.topic for channel in self._channels})
        self._monitor, self._aligner = Monitor(rig), Aligner(rig)
        self._node_of = {role: f"{role}_camera" for role in graph.camera_roles(rig)}
        if rig.gripper.driver in graph.GRIPPERS:
            self._node_of["gripper"] = "gripper"
        self._launchers: dict[str, Launcher] = {}
        self._failures: dict[str, str] = {}  # by driver: why it ended, or never began
        self._statuses: dict[str, Any] = {}
        self._times: dict[str, list[tuple[int, int]]] = defaultdict(list)  # received, and stamped
        self._last: dict[str, Message] = {}
        self._findings: dict[str, dict[str, str]] = defaultdict(dict)
        self.bytes = 0
        node.create_subscription(DiagnosticArray, DIAGNOSTICS, self._hear, 100)

    def _hear(self, array: Any) -> None:
        self._statuses |= {status.name: status for status in array.status}

    def _status(self, name: str) -> Any:
        return self._statuses.get(self._rig.resolve(self._node_of.get(name, "")))

    def start_drivers(self, stack: ExitStack) -> None:
        """Each has a launcher of its own, so that one failure hides no other."""
        names = {**self._node_of, **({"twin": "twin"} if self._rig.arm.driver == "twin" else {})}
        for name, node_name in names.items():
            if not graph.is_running(self._rig, node_name):
                try:
                    launcher = Launcher([self._process(name)])
                except VitacError as error:
                    self._failures[name] = str(error)
                    continue
                self._launchers[name] = launcher.__enter__()
                stack.callback(launcher.__exit__, VitacError)  # its failure is in the report

    def _process(self, name: str) -> Process:
        if name == "twin":
            return graph.driver_processes(self._rig)[0]
        if name == "gripper":
            return graph.node_process("gripper", self._rig, {"read_only": True})
        return graph.camera_process(self._rig, name)

    def _poll(self) -> None:
        spin_once(self._node, 0.02)
        for name, launcher in self._launchers.items():
            try:
                launcher.check()
            except VitacError as error:
                self._failures[name] = str(error).removeprefix(f"{name}: ")
        for message in self._intake.drain():
            self._monitor.add(message)
            self.bytes += len(message.data)
            for channel in self._aligner.channels_of(message):
                self._last[channel.name] = message
                times = message.received_ns, codec.stamp_ns(message.data)
                self._times[channel.name].append(times)

    def _is_awaited(self, name: str) -> bool:
        if name in self._last or name in self._failures:
            return False
        if name in self._node_of:
            status = self._status(name)
            return not status or status.level != status.ERROR or status.message == STARTING
        return "twin" in self._launchers and "twin" not in self._failures

    def wait_for_drivers(self) -> None:
        began_s = time.monotonic()
        while (waited_s := time.monotonic() - began_s) < START_UP_S:
            self._poll()
            unheard = [c.name for c in self._channels if c.name not in self._last]
            others = set(unheard) - set(self._node_of)
            if not any(map(self._is_awaited, unheard)) and (waited_s > DISCOVERY_S or not others):
                break
        began_s = time.monotonic()
        while time.monotonic() - began_s < SETTLING_S:
            self._poll()

    def measure(self, seconds: float) -> float:
        self._monitor.forget_events()
        self._times.clear()
        self.bytes, began_s, intake = 0, time.monotonic(), self._intake
        while time.monotonic() - began_s < seconds:
            self._poll()
            for found in self._monitor.findings(
                intake.drained_ns, intake.publishers, intake.faults
            ):
                self._findings[found.name][found.kind] = found.text
        return time.monotonic() - began_s

    def checks(self) -> Iterator[Check]:
        names = [channel.name for channel in self._channels]
        yield from (Check(n, "failure", why) for n, why in self._failures.items() if n not in names)
        for channel in self._channels:
            faults = list(self._faults(channel))
            level: Any = "failure" if channel.required else "warning"
            yield from (Check(channel.name, level, fault) for fault in faults)
            if not faults:
                yield Check(channel.name, "ok", self._timing(channel))
            yield from (Check(channel.name, "warning", text) for text in self._warnings(channel))

    def _faults(self, channel: Channel) -> Iterator[str]:
        name, status = channel.name, self._status(channel.name)
        if name in self._failures:
            yield self._failures[name]
        elif status and status.level == DiagnosticStatus.ERROR:
            yield status.message
        else:
            for kind, text in self._findings[name].items():
                yield f"{text}; {FIXES[kind]}" if kind in FIXES else text
        if channel.kind == "image" and not self._rig.streams[name].driver:
            for publisher in self._node.get_publishers_info_by_topic(channel.topic):
                size = segment_bytes(bytes(publisher.endpoint_gid))
                if size and size < SMALLEST_SEGMENT_BYTES:
                    yield (
                        f"comes from {publisher.node_name}, whose {size / 1e6:.1f} MB of shared "
                        "memory loses frames; start it with the variables in docs/recording.md"
                    )

    def _timing(self, channel: Channel) -> str:
        if len(self._times[channel.name]) < 2:
            return "is heard; give more --seconds to measure its rate"
        received_ns, stamped_ns = np.array(self._times[channel.name]).T
        text = f"{(len(received_ns) - 1) / np.ptp(received_ns) * 1e9:.1f} Hz"
        if self._rig.streams.get(channel.name) and self._rig.streams[channel.name].store.rate_hz:
            text += " as stored"
        if channel.trusts_stamp:
            text += f", {np.median(received_ns - stamped_ns) / 1e6:.0f} ms from stamp to arrival"
        status = self._status(channel.name)
        values = {pair.key: pair.value for pair in status.values} if status else {}
        shown = ("clock", "exposure", "gain", "white_balance")
        return text + "".join(f", {key} {values[key]}" for key in shown if key in values)

    def _warnings(self, channel: Channel) -> Iterator[str]:
        name, status = channel.name, self._status(channel.name)
        if status and status.level == DiagnosticStatus.WARN:
            yield status.message
        is_readable = name in self._last and "unreadable" not in self._findings[name]
        if channel.kind == "image" and is_readable:
            grey = codec.decode_image(self._last[name]).mean()
            if not DARK < grey < BRIGHT:
                fix = "check the lens and the light, or change its `exposure` or `gain`"
                yield f"is nearly {'black' if grey <= DARK else 'white'}; {fix}"
