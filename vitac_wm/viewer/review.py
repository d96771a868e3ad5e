"""The Review tab's routes. Whatever reads files does so in a thread, off the server's loop."""

import asyncio
import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal

from aiohttp import web
from pydantic import BaseModel, ValidationError

from vitac_wm.episodes import Outcome
from vitac_wm.errors import VitacError
from vitac_wm.viewer.catalogue import Catalogue
from vitac_wm.viewer.rows import Predictor
from vitac_wm.viewer.screening import Screening

EPISODES_KEPT_OPEN = 4
_EPISODE = "/review/episodes/{key:[0-9a-f]+}"
_NUMBER = "[0-9]{1,9}"


class _Change(BaseModel, extra="forbid"):
    to: Literal[Outcome, "unlabelled", "discarded", "restored"]


def add_review(app: web.Application, place: str | Path, models: Sequence[Predictor] = ()) -> None:
    """`place` is an episode or a folder, which may still be empty or absent."""
    catalogue = Catalogue(Path(place))
    # The list is read while the browser is still being opened.
    threading.Thread(target=catalogue.entries, daemon=True).start()
    review = _Review(catalogue, models)
    app.add_routes(
        [
            web.get("/review/episodes", review.entries),
            web.get(_EPISODE, review.open),
            web.post(_EPISODE, review.change),
            web.get(f"{_EPISODE}/work/{{known:{_NUMBER}}}", review.work),
            web.get(f"{_EPISODE}/rows/{{row:{_NUMBER}}}/{{step:{_NUMBER}}}", review.frame),
        ]
    )


class _Review:
    def __init__(self, catalogue: Catalogue, models: Sequence[Predictor]) -> None:
        self._catalogue, self._lock = catalogue, threading.Lock()
        self._runs: dict[str, tuple[int, tuple[Path, ...]]] = {}
        self._screenings = lru_cache(EPISODES_KEPT_OPEN)(
            lambda path, _inode, runs: Screening(path, runs, models)
        )

    def _screening(self, request: web.Request, afresh: bool = False) -> Screening:
        """Its rows stay as they were when the page opened it."""
        key = request.match_info["key"]
        path = self._catalogue.path(key)
        with self._lock:
            if afresh or key not in self._runs:
                self._runs[key] = path.stat().st_ino, self._catalogue.imagined_from(key)
            return self._screenings(path, *self._runs[key])

    async def entries(self, _: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(self._catalogue.entries))

    async def open(self, request: web.Request) -> web.Response:
        screening = await asyncio.to_thread(self._screening, request, True)
        return web.json_response(await asyncio.to_thread(screening.describe))

    async def work(self, request: web.Request) -> web.Response:
        known = int(request.match_info["known"])
        made = await asyncio.to_thread(lambda: self._screening(request).work(known))
        return web.json_response(made)

    async def frame(self, request: web.Request) -> web.Response:
        row, step = int(request.match_info["row"]), int(request.match_info["step"])
        contact = "contact" in request.query
        frame = await asyncio.to_thread(lambda: self._screening(request).frame(row, step, contact))
        if frame is None:
            return web.Response(status=204)
        headers = {"Missing-Streams": " ".join(frame[1])}
        return web.Response(body=frame[0], content_type="image/jpeg", headers=headers)

    async def change(self, request: web.Request) -> web.Response:
        key, catalogue = request.match_info["key"], self._catalogue
        try:
            to = _Change.model_validate_json(await request.read()).to
        except ValidationError as invalid:
            raise VitacError(f'give {{"to": ...}}: {invalid.errors()[0]["msg"]}') from None
        if to == "discarded":
            entry = await asyncio.to_thread(catalogue.discard, key)
        elif to == "restored":
            entry = await asyncio.to_thread(catalogue.restore, key)
        else:
            outcome = None if to == "unlabelled" else to
            entry = await asyncio.to_thread(catalogue.relabel, key, outcome)
        return web.json_response(entry)
