"""The tabs' websockets. A tab gets more only once it has drawn what it has, so none can pile up.

To a tab goes one binary message: the length of a JSON header, the header, then one JPEG.
"""

import asyncio
import json
import struct
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import uuid4

from aiohttp import WSMsgType, web
from pydantic import BaseModel, Field, ValidationError

from vitac_ros.console.frames import VIEWS, Frame, Frames
from vitac_ros.tab_keys import Word
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import size_of
from vitac_wm.viewer.pictures import Strip, jpeg

# Two, so that a tunnel's round trip does not set the frame rate.
UNDRAWN_MESSAGES = 2
MOST_TABS, LONGEST_MESSAGE = 32, 1024
ERRORS_KEPT = 300
# A small model's few pixels are shown enlarged, and a codec's errors with them.
QUALITY, QUALITY_ENLARGED, ENLARGED_UP_TO_PX = 85, 97, 128


class FromTab(BaseModel, extra="forbid"):
    view: str  # empty while it is hidden
    ticket: str = Field("", max_length=64)
    key: str = Field("", max_length=1)
    drawn: bool = False
    afresh: bool = False  # it needs every tile again


class _Tab:
    def __init__(self) -> None:
        self.name, self.view, self.ticket = uuid4().hex, "", ""
        self.undrawn, self.errors_sent = 0, 0
        self.sections: dict[str, Any] = {}
        self.tiles: dict[tuple[str, str], Frame | None] = {}
        self.may_have_news = asyncio.Event()


class Tabs:
    """`sections` is what every tab is told, by name; each goes again whenever it changes."""

    def __init__(self, frames: Frames, relay: Callable[[Word], None]) -> None:
        self._frames, self._relay = frames, relay
        self._tabs: set[_Tab] = set()
        self.sections: dict[str, Any] = {}
        self._errors: deque[Any] = deque(maxlen=ERRORS_KEPT)
        self._error_count = 0

    @property
    def views(self) -> set[str]:
        """Those that someone has open."""
        return {tab.view for tab in self._tabs if tab.view}

    @property
    def is_anyone_drawing(self) -> bool:
        return any(tab.view and tab.undrawn < UNDRAWN_MESSAGES for tab in self._tabs)

    def add_errors(self, step: dict[str, Any]) -> None:
        self._errors.append(step)
        self._error_count += 1

    def wake(self) -> None:
        for tab in self._tabs:
            tab.may_have_news.set()

    async def serve(self, request: web.Request) -> web.WebSocketResponse:
        if len(self._tabs) >= MOST_TABS:
            raise VitacError(f"the console has {MOST_TABS} tabs open already; close one")
        socket = web.WebSocketResponse(max_msg_size=LONGEST_MESSAGE, compress=False, heartbeat=30)
        await socket.prepare(request)
        self._tabs.add(tab := _Tab())
        sending = asyncio.create_task(self._send(tab, socket))
        try:
            with suppress(ValidationError):
                async for message in socket:
                    if message.type == WSMsgType.TEXT:
                        self._hear(tab, FromTab.model_validate_json(message.data))
        finally:
            self._tabs.remove(tab)
            self._relay(Word(tab=tab.name, left=True))
            sending.cancel()
        return socket

    def _hear(self, tab: _Tab, said: FromTab) -> None:
        if (view := said.view if said.view in VIEWS else "") != tab.view or said.afresh:
            tab.view, tab.tiles = view, {}
            if not view:
                self._relay(Word(tab=tab.name, left=True))
        if said.key or (view and said.ticket != tab.ticket):
            tab.ticket = said.ticket
            self._relay(Word(tab=tab.name, ticket=said.ticket * bool(view), key=said.key))
        tab.undrawn = max(0, tab.undrawn - said.drawn)
        tab.may_have_news.set()

    async def _send(self, tab: _Tab, socket: web.WebSocketResponse) -> None:
        with suppress(ConnectionError):
            while await tab.may_have_news.wait():
                tab.may_have_news.clear()
                if tab.view and tab.undrawn < UNDRAWN_MESSAGES and (news := self._news(tab)):
                    tab.undrawn += 1
                    await socket.send_bytes(news)

    def _news(self, tab: _Tab) -> bytes:
        told = {"tab": tab.name, **self.sections}
        sections = {name: new for name, new in told.items() if tab.sections.get(name, ...) != new}
        unsent = min(self._error_count - tab.errors_sent, len(self._errors))
        errors = list(self._errors)[-unsent:] if unsent else []
        shown = self._frames.shown(tab.view)
        changed = {key: new for key, new in shown.items() if tab.tiles.get(key, ...) is not new}
        if not (sections or errors or changed):
            return b""
        tab.sections, tab.errors_sent, tab.tiles = told, self._error_count, shown
        tiles, picture = self._drawn(changed, tab.view)
        news = {"view": tab.view, "sections": sections, "errors": errors, "tiles": tiles}
        header = json.dumps(news).encode()
        return struct.pack("<I", len(header)) + header + picture

    def _drawn(
        self, frames: dict[tuple[str, str], Frame | None], view: str
    ) -> tuple[list[dict[str, Any]], bytes]:
        """One picture with a box for each tile, since a browser pays for each that it decodes."""
        tiles: dict[str, dict[str, Any]] = {}
        images = {}
        for (row, role), frame in frames.items():
            tiles[name := f"{row} {role}"] = {"row": row, "role": role}
            if frame and (image := self._frames.picture(frame, view)) is not None:
                tiles[name] |= {"step": frame.step, "sent_ms": frame.message.sent_ns / 1e6}
                images[name] = image
        strip = Strip({name: size_of(image) for name, image in images.items()})
        for name, box in strip.boxes.items():
            tiles[name]["box"] = box
        quality = QUALITY_ENLARGED if strip.size[1] <= ENLARGED_UP_TO_PX else QUALITY
        return list(tiles.values()), jpeg(strip.draw(images, {}), quality) if images else b""
