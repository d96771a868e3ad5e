"""Earlier episodes' first frames, to lay over the live ones."""

import asyncio
from contextlib import suppress
from itertools import islice
from pathlib import Path

from aiohttp import web

from vitac_ros.compare import IMAGINED_FOLDER
from vitac_ros.console.frames import shrunk
from vitac_wm.episodes import Episode
from vitac_wm.episodes.dataset import episode_paths
from vitac_wm.errors import VitacError
from vitac_wm.viewer.pictures import jpeg


def real_episodes(folder: Path) -> dict[str, Path]:
    """By their names within the folder, oldest first. None is opened."""
    found = []
    for path in episode_paths(folder) if folder.is_dir() else ():
        with suppress(OSError):  # discarded just now
            if path.parent == folder or path.parent.name != IMAGINED_FOLDER:
                found.append((path.stat().st_mtime_ns, path))
    return {str(path.relative_to(folder)): path for _, path in sorted(found)}


def add_starts(app: web.Application, folder: Path) -> None:
    def first_picture(name: str, role: str) -> bytes:
        # A name is looked up, and never made into a path.
        if not (path := real_episodes(folder).get(name)):
            raise VitacError(f"{folder} holds no episode {name!r}")
        episode = Episode(path)
        for step in islice(episode.steps([role]), round(episode.rig.rate_hz)):
            if role in step.observation.images:
                return jpeg(shrunk(step.observation.images[role]))
        raise VitacError(f"{name} has no frame of {role} in its first second")

    async def names(_: web.Request) -> web.Response:
        return web.json_response(list(await asyncio.to_thread(real_episodes, folder)))

    async def picture(request: web.Request) -> web.Response:
        asked = (request.query.get(part, "") for part in ("episode", "role"))
        body = await asyncio.to_thread(first_picture, *asked)
        return web.Response(body=body, content_type="image/jpeg")

    app.add_routes([web.get("/starts", names), web.get("/starts/picture", picture)])
