"""Tells how a recording session is doing, on the screen and on `/diagnostics`."""

import math
import time
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from vitac_wm.episodes.health import Finding
from vitac_wm.episodes.session import Session
from vitac_wm.progress import say
from vitac_wm.rig import Rig

DIAGNOSTICS = "/diagnostics"
PUBLISH_EVERY_S = 1.0
# Publishers take a moment to be found, and a flickering fault is worth one line.
STARTING_S = 3.0
QUIET_S = 2.0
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


class StatusBoard:
    def __init__(self, node: Node, rig: Rig, session: Session, attended: bool) -> None:
        self._node, self._rig, self._session, self._attended = node, rig, session, attended
        self._publisher = node.create_publisher(DiagnosticArray, DIAGNOSTICS, 10)
        self._began_s, self._published_s = time.monotonic(), -math.inf
        self._published: object = None
        self._warned: dict[tuple[str, str], float] = {}  # when each was last true
        self._told_room = False

    def update(self) -> None:
        session, now_s = self._session, time.monotonic()
        state = {finding[:2] for finding in session.findings}, session.episode, session.kept
        if state != self._published or now_s - self._published_s >= PUBLISH_EVERY_S:
            self._published, self._published_s = state, now_s
            self._publisher.publish(self._diagnostics())
        if session.episode or (self._attended and now_s - self._began_s > STARTING_S):
            self._speak(now_s)

    def _speak(self, now_s: float) -> None:
        session = self._session
        for finding in session.findings:
            if finding[:2] not in self._warned:
                say(f"warning: {finding}")
            self._warned[finding[:2]] = now_s
        for (name, kind), true_s in list(self._warned.items()):
            if now_s - true_s > QUIET_S:
                del self._warned[name, kind]
                if self._attended and all(name != other for other, _ in self._warned):
                    say(f"{name} is fine now")
        if session.bytes_per_s and not self._told_room:
            self._told_room = True
            rate = f"{session.bytes_per_s / 1e6:.1f} MB/s"
            say(f"at {rate}, the disk has room for {session.minutes_left:,.0f} minutes")

    def _diagnostics(self) -> Any:
        session, name = self._session, recorder_status_name(self._rig)
        state = "recording" if session.episode else "ready"
        if not session.episode and any(finding.blocks for finding in session.findings):
            state = "waiting"
        overall = self._status(
            name,
            session.findings,
            state=state,
            episode=session.episode.path if session.episode else "",
            seconds=f"{session.seconds:.1f}",
            started_ns=session.started_ns,
            episodes=session.kept,
            minutes_left=f"{session.minutes_left:.0f}",
        )
        array = DiagnosticArray(status=[overall])
        array.header.stamp = self._node.get_clock().now().to_msg()
        rates_hz = session.monitor.rates_hz(time.time_ns())
        for stream in session.monitor.names:
            own = [finding for finding in session.findings if finding.name == stream]
            values = {"rate_hz": f"{rates_hz[stream]:.1f}"} if stream in rates_hz else {}
            array.status.append(self._status(f"{name}: {stream}", own, **values))
        return array

    def _status(self, name: str, findings: list[Finding], **values: object) -> Any:
        level = DiagnosticStatus.WARN if findings else DiagnosticStatus.OK
        if any(finding.blocks or finding.kind == "frozen" for finding in findings):
            level = DiagnosticStatus.ERROR
        return DiagnosticStatus(
            level=level,
            name=name,
            message=". ".join(map(str, findings)) or "OK",
            hardware_id=self._rig.name,
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
