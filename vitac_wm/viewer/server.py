"""The page's server. It answers only its own page, and only on this computer."""

import asyncio
import errno
import re
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from vitac_wm.errors import VitacError

STATIC = Path(__file__).with_name("static")
LOOPBACK = "127.0.0.1"
USUAL_PORT = 8470
MAX_REQUEST_BYTES = 1 << 16

# Any port, since a tunnel may end on another. No name that DNS could point here is among these.
_OWN_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
# Trusted types make the browser refuse to parse a string as HTML, so text can only stay text.
TEXT_STAYS_TEXT = (
    "default-src 'none'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": f"{TEXT_STAYS_TEXT}; frame-ancestors 'none'; script-src 'self'; "
    "style-src 'self'; connect-src 'self'; img-src 'self' blob:",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cache-Control": "no-store",
}


def make_app(tabs: Sequence[str], subtitle: str = "") -> web.Application:
    """The guarded app, to add routes to. The tab `record` is the module `static/record.js`.

    A handler's `VitacError` or `OSError` reaches the page as a line of text, with status 400.
    """

    async def page(_: web.Request) -> web.FileResponse:
        return web.FileResponse(STATIC / "index.html")

    async def shell(_: web.Request) -> web.Response:
        return web.json_response({"tabs": list(tabs), "subtitle": subtitle})

    app = web.Application(middlewares=[_guard, _explain], client_max_size=MAX_REQUEST_BYTES)
    app.on_response_prepare.append(_add_headers)
    app.add_routes([web.get("/", page), web.get("/shell", shell), web.static("/static", STATIC)])
    return app


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    host = request.headers.get("Host", "")
    if not _OWN_HOST.fullmatch(host):
        raise web.HTTPForbidden(text="ViTac answers only as localhost; use an SSH tunnel.")
    # Browsers set both, and no page can. Even a link is refused: a page that could open this one
    # could have it catch keys that were meant for something else.
    origin = request.headers.get("Origin", f"http://{host}")
    site = request.headers.get("Sec-Fetch-Site", "none")
    if origin != f"http://{host}" or site not in ("same-origin", "none"):
        raise web.HTTPForbidden(text="ViTac answers no other page; paste its address in a new tab.")
    return await handler(request)


@web.middleware
async def _explain(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (VitacError, OSError) as error:
        return web.json_response({"error": str(error)}, status=400)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def listen(port: int | None = None) -> socket.socket:
    """On loopback. Without a port it takes the usual one, or else any; 0 is any."""
    if port is not None and not 0 <= port < 1 << 16:
        raise VitacError(f"a port is a number from 0 to 65535, not {port}")
    try:
        return socket.create_server((LOOPBACK, USUAL_PORT if port is None else port))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        if port is None:
            return listen(0)
        raise VitacError(f"port {port} is in use; give another, or 0 for any free one") from None


@contextmanager
def serving(app: web.Application, port: int | None = None) -> Iterator[str]:
    """Serves from a thread of its own, and yields the page's address."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="viewer", daemon=True)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)

    async def start(listener: socket.socket) -> None:
        await runner.setup()
        await web.SockSite(runner, listener).start()

    with closing(loop), listen(port) as listener:
        thread.start()
        try:
            asyncio.run_coroutine_threadsafe(start(listener), loop).result()
            yield f"http://{LOOPBACK}:{listener.getsockname()[1]}/"
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
