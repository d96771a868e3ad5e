"""The tabs' websockets. A tab gets more only once it has drawn what it has, so none can pile up.

To a tab goes one binary message: the length of a JSON header, the header, then the pictures.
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

# Two, so that a tunnel's round trip does not set the frame rate.
UNDRAWN_MESSAGES = 2
MOST_TABS, LONGEST_MESSAGE = 32, 1024
ERRORS_KEPT = 300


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
        tiles, pictures = [], []
        for (row, role), frame in shown.items():
            if tab.tiles.get((row, role), ...) is not frame:
                pictures.append(self._frames.picture(frame, tab.view) if frame else b"")
                about = frame and {"step": frame.step, "sent_ms": frame.message.sent_ns / 1e6}
                tiles.append(
                    {"row": row, "role": role, "bytes": len(pictures[-1]), **(about or {})}
                )
        if not (sections or errors or tiles):
            return b""
        tab.sections, tab.errors_sent, tab.tiles = told, self._error_count, shown
        news = {"view": tab.view, "sections": sections, "errors": errors, "tiles": tiles}
        header = json.dumps(news).encode()
        return b"".join([struct.pack("<I", len(header)), header, *pictures])
