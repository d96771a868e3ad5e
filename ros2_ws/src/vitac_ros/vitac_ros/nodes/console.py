"""The console node: the rig's topics to the browser's tabs, and their keys to the operator."""

import asyncio
import json
import math
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import cv2
from aiohttp import web
from pydantic import BaseModel
from rclpy.node import Node

from vitac_ros import topics
from vitac_ros.console.frames import Frames, as_shown
from vitac_ros.console.starts import add_starts, real_episodes
from vitac_ros.console.tabs import Tabs
from vitac_ros.intake import Intake
from vitac_ros.node import run, spin_once, stop_flag
from vitac_ros.outlet import Outlet
from vitac_ros.status import RecorderStatus
from vitac_wm.episodes import codec
from vitac_wm.episodes.codec import Message
from vitac_wm.errors import VitacError
from vitac_wm.progress import say
from vitac_wm.rig import Rig, channels
from vitac_wm.viewer.review import add_review
from vitac_wm.viewer.server import make_app, serving

WATCHED_POLL_S, UNWATCHED_POLL_S = 0.01, 0.06
# After this long without a tab that draws, the cameras have one subscriber less.
STALLED_S = 2.0
SILENT_S, COUNT_EVERY_S = 3.0, 1.0
NEWEST_KEPT = 3
SECTIONS = {
    topics.OPERATOR_STATUS: "operator",
    topics.COMPARE_STATUS: "compare",
    topics.COMPARE_TABLE: "table",
}


class Settings(BaseModel, extra="forbid"):
    out: Path
    starts: Path
    task: str
    instruction: str
    tabs: list[str]
    port: int | None


class ConsoleNode:
    """All of it runs in the server's event loop."""

    def __init__(self, node: Node, rig: Rig, settings: Settings) -> None:
        self._node, self._rig, self._out = node, as_shown(rig), settings.out
        self._frames, self._recorder = Frames(rig), RecorderStatus(node, rig)
        self._own_topics = {channel.topic for channel in channels(rig)}
        self._sections = {rig.resolve(topic): name for topic, name in SECTIONS.items()}
        self._told = Intake(node, rig, [*SECTIONS, topics.ERRORS])
        self._intakes: dict[str, Intake] = {}
        outlet, keys = Outlet(node), rig.resolve(topics.CONSOLE_KEYS)
        outlet.declare(keys, codec.TEXT)
        self.tabs = Tabs(
            self._frames, lambda word: outlet.publish_text(keys, word.model_dump_json())
        )
        self._drawn_s = self._operator_s = -math.inf
        self.tabs.sections["rig"] = {
            "run": uuid4().hex,
            "task": settings.task,
            "instruction": settings.instruction,
            "rate_hz": rig.rate_hz,
            "max_steps": rig.max_steps(settings.task),
            "sizes": {role: stream.stored_size or (4, 3) for role, stream in rig.streams.items()},
            "cameras": [role for role, stream in rig.streams.items() if stream.kind == "camera"],
        }

    async def follow_topics(self) -> None:
        while True:
            now_s, sections = time.monotonic(), self.tabs.sections
            self._drawn_s = now_s if self.tabs.is_anyone_drawing else self._drawn_s
            is_watched = now_s - self._drawn_s < STALLED_S
            self._subscribe(self._frames.topics_for(self.tabs.views if is_watched else set()))
            for intake in self._intakes.values():
                for message in intake.drain():
                    self._frames.add(message)
            for message in self._told.drain():
                with suppress(VitacError, AttributeError, LookupError, TypeError, ValueError):
                    self._hear(message)
            spin_once(self._node, 0)
            is_heard = now_s - self._recorder.heard_s < SILENT_S
            sections["recorder"] = dict(self._recorder.of) if is_heard else None
            if now_s - self._operator_s > SILENT_S:
                sections["operator"] = None
            sections["comparing"] = bool(self._told.publishers[self._rig.resolve(topics.ERRORS)])
            sections["second"] = int(now_s)  # so that a tab can tell quiet from a dead link
            self.tabs.wake()
            await asyncio.sleep(WATCHED_POLL_S if self.tabs.views else UNWATCHED_POLL_S)

    def _subscribe(self, wanted: set[str]) -> None:
        for topic in self._intakes.keys() - wanted:
            self._intakes.pop(topic).close()
        for topic in wanted - self._intakes.keys():
            depth = NEWEST_KEPT if topic in self._own_topics else None
            self._intakes[topic] = Intake(self._node, self._rig, [topic], depth)

    def _hear(self, message: Message) -> None:
        told = dict(json.loads(codec.deserialise(message).data))
        if not (name := self._sections.get(message.topic)):
            self.tabs.add_errors(told)
            return
        self.tabs.sections[name] = told
        if name == "operator":
            self._operator_s = time.monotonic()
        elif name == "compare" and told["model"]:
            self._frames.sizes = {
                role: tuple(size) for role, size in told["model"]["sizes"].items()
            }

    async def follow_folder(self) -> None:
        def measure() -> dict[str, int]:
            free_gb = shutil.disk_usage(self._out).free // 10**9
            return {"episodes": len(real_episodes(self._out)), "free_gb": free_gb}

        while True:
            began_s = time.monotonic()
            if self.tabs.is_anyone_drawing:
                with suppress(OSError):
                    self.tabs.sections["folder"] = await asyncio.to_thread(measure)
            # However large the folder, listing it takes a hundredth of the time.
            await asyncio.sleep(max(COUNT_EVERY_S, min(30.0, 100 * (time.monotonic() - began_s))))


def main(node: Node, rig: Rig, fields: dict[str, Any]) -> None:
    cv2.setNumThreads(1)
    settings, stopping = Settings(**fields), stop_flag()
    console = ConsoleNode(node, rig, settings)

    async def following(_: web.Application) -> AsyncIterator[None]:
        work = asyncio.gather(console.follow_topics(), console.follow_folder())
        work.add_done_callback(lambda _: stopping.set())
        yield
        work.cancel()
        with suppress(asyncio.CancelledError):
            await work

    app = make_app([*settings.tabs, "review"], f"{rig.name} · {settings.out}")
    app.router.add_get("/live", console.tabs.serve)
    app.cleanup_ctx.append(following)
    add_starts(app, settings.starts)
    add_review(app, settings.out)
    with serving(app, settings.port) as address:
        say(f"console: {address}")
        stopping.wait()
    raise SystemExit


if __name__ == "__main__":
    run("console", main)
