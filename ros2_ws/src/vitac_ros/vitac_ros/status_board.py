"""Tells how a recording session is doing, on the screen and on `/diagnostics`."""

import math
import time
from collections.abc import Iterator

from rclpy.node import Node

from vitac_ros.diagnostics import PUBLISH_EVERY_S, Diagnostics, Status
from vitac_ros.status import recorder_status_name
from vitac_wm.episodes.health import Finding
from vitac_wm.episodes.session import Session
from vitac_wm.progress import say
from vitac_wm.rig import Rig

# Publishers take a moment to be found, and a flickering fault is worth one line.
STARTING_S = 3.0
QUIET_S = 2.0


class StatusBoard:
    def __init__(self, node: Node, rig: Rig, session: Session, attended: bool) -> None:
        self._rig, self._session, self._attended = rig, session, attended
        self._diagnostics = Diagnostics(node, rig.name)
        self._began_s, self._published_s = time.monotonic(), -math.inf
        self._published: object = None
        self._warned: dict[tuple[str, str], float] = {}  # when each was last true
        self._told_room = False

    def update(self) -> None:
        session, now_s = self._session, time.monotonic()
        state = {finding[:2] for finding in session.findings}, session.episode, session.kept
        if state != self._published or now_s - self._published_s >= PUBLISH_EVERY_S:
            self._published, self._published_s = state, now_s
            self._diagnostics.publish(self._statuses())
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

    def _statuses(self) -> Iterator[Status]:
        session, name = self._session, recorder_status_name(self._rig)
        state = "recording" if session.episode else "ready"
        if not session.episode and any(finding.blocks for finding in session.findings):
            state = "waiting"
        yield _status(
            name,
            session.findings,
            state=state,
            episode=session.episode.path if session.episode else "",
            seconds=f"{session.seconds:.1f}",
            started_ns=session.started_ns,
            episodes=session.kept,
            minutes_left=f"{session.minutes_left:.0f}",
        )
        rates_hz = session.monitor.rates_hz(time.time_ns())
        for stream in session.monitor.names:
            own = [finding for finding in session.findings if finding.name == stream]
            values = {"rate_hz": f"{rates_hz[stream]:.1f}"} if stream in rates_hz else {}
            yield _status(f"{name}: {stream}", own, **values)


def _status(name: str, findings: list[Finding], **values: object) -> Status:
    is_error = any(finding.blocks or finding.kind == "frozen" for finding in findings)
    return Status(name, ". ".join(map(str, findings)), is_error, values)
