"""The recorder node: a session, fed by an intake and driven by Trigger services."""

import json
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import rclpy.task
from pydantic import BaseModel
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from std_srvs.srv import Trigger

from vitac_ros.intake import Intake, parse, release_freed_memory
from vitac_ros.keeper import FAULT
from vitac_ros.node import run, spin_once, stop_flag
from vitac_ros.status_board import StatusBoard
from vitac_ros.topics import INITIAL_STATE, POLICY_INFO
from vitac_ros.triggers import serve
from vitac_wm.episodes import codec
from vitac_wm.episodes.header import PolicyInfo, Source
from vitac_wm.episodes.salvage import salvage_folder
from vitac_wm.episodes.session import Session, prepare_folder, recorded_topics
from vitac_wm.errors import VitacError
from vitac_wm.progress import say
from vitac_wm.rig import Rig

# Or Fast DDS keeps the memory of the longest queue that it ever had; see the profiles.
FREEING_QUEUES = {"RMW_FASTRTPS_USE_QOS_FROM_XML": "1"}
TICK_S = 0.02
RELEASE_EVERY_S = 3.0
CUT_SHORT = "a fault ended it"


class Settings(BaseModel, extra="forbid"):
    out: str
    task: str
    instruction: str = ""  # by default the task's own
    source: Source = "demonstration"
    attended: bool = False  # someone reads the warnings between episodes too


class Recorder:
    def __init__(self, node: Node, rig: Rig, settings: Settings) -> None:
        self._node, self._folder = node, settings.out
        self._state_topic = rig.resolve(INITIAL_STATE)
        self._policy_topic = rig.resolve(POLICY_INFO) if settings.source == "rollout" else None
        told = filter(None, (self._state_topic, self._policy_topic))
        self._intake = Intake(node, rig, [*recorded_topics(rig), *told])
        self.session = session = Session(
            rig,
            settings.out,
            self._intake,
            task=settings.task,
            instruction=settings.instruction or rig.task(settings.task).instruction,
            source=settings.source,
        )
        self._board = StatusBoard(node, rig, session, settings.attended)
        self._replies: list[tuple[Future[Path], Any]] = []
        self._released_s = time.monotonic()
        self._serve_when_saved("recorder/stop", session.stop)
        self._serve_when_saved("recorder/abort", lambda: session.stop(fault=CUT_SHORT))
        self._serve_when_saved("recorder/success", lambda: session.label("success"))
        self._serve_when_saved("recorder/failure", lambda: session.label("failure"))
        self._serve_when_saved("recorder/discard", session.discard)
        # Last, since calls that come together are served in this order.
        serve(node, "recorder/start", self._start)

    def _start(self) -> Path:
        return self.session.start(self._initial_state, policy=self._policy())

    def _policy(self) -> PolicyInfo | None:
        told = [m for m in self._intake.latched() if m.topic == self._policy_topic]
        policy = parse(PolicyInfo, told[-1]) if told else None
        if self._policy_topic and not policy:
            raise VitacError(f"cannot start: nothing has come on {self._policy_topic} yet")
        return policy

    def _initial_state(self) -> dict[str, Any] | None:
        states = [m for m in self._intake.latched() if m.topic == self._state_topic]
        if not states:
            if self._intake.publishers[self._state_topic] and self._is_state_on_its_way():
                raise VitacError(f"cannot start: nothing has come on {self._state_topic} yet")
            return None
        try:
            return dict(json.loads(codec.deserialise(states[-1]).data))
        except (AttributeError, KeyError, TypeError, ValueError):
            wanted = "a std_msgs/String that holds a JSON object"
            raise VitacError(f"cannot start: {self._state_topic} must be {wanted}") from None

    def _is_state_on_its_way(self) -> bool:
        return time.monotonic() - self._intake.subscribed_s.get(self._state_topic, 0.0) < 1.0

    def _serve_when_saved(self, name: str, act: Callable[[], "Future[Path]"]) -> None:
        """The reply waits for the disk, but messages and the next `start` do not."""

        async def reply(_: Any, response: Any) -> Any:
            try:
                saving = act()
                saved: Any = rclpy.task.Future(executor=self._node.executor)
                self._replies.append((saving, saved))
                await saved
                response.message, response.success = str(saving.result()), True
            except VitacError as error:
                response.message = str(error)
            except OSError as error:
                response.message = f"cannot write in {self._folder}: {error.strerror}"
            return response

        self._node.create_service(Trigger, name, reply, callback_group=ReentrantCallbackGroup())

    def tick(self) -> None:
        self.session.tick()
        self._board.update()
        while self._replies and self._replies[0][0].done():
            self._replies.pop(0)[1].set_result(None)
        if time.monotonic() - self._released_s > RELEASE_EVERY_S:
            self._released_s = time.monotonic()
            release_freed_memory()
        spin_once(self._node, TICK_S)


def main(node: Node, rig: Rig, fields: dict[str, Any]) -> None:
    settings = Settings(**fields)
    salvage_folder(prepare_folder(settings.out))
    stopping, rig_failed = stop_flag(), threading.Event()
    signal.signal(FAULT, lambda *_: rig_failed.set())
    recorder = Recorder(node, rig, settings)
    try:
        while not (stopping.is_set() or rig_failed.is_set()):
            recorder.tick()
        recorder.session.tick()
        if rig_failed.is_set() and recorder.session.episode:
            recorder.session.stop(fault=CUT_SHORT)
    finally:
        if path := recorder.session.close():
            say(f"saved {path}, unlabelled")
    raise SystemExit


if __name__ == "__main__":
    os.environ.update(FREEING_QUEUES)
    run("recorder", main)
