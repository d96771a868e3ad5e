"""Every other site here is a server of the test's own, on loopback."""

import http.client
import json
import socket
import socketserver
import threading
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest
from aiohttp import web
from playwright.sync_api import expect

from samples import write_sample
from vitac_wm.episodes import Episode
from vitac_wm.errors import VitacError
from vitac_wm.viewer import server
from vitac_wm.viewer.review import add_review
from vitac_wm.viewer.server import listen, make_app, serving


def ask(port, path, body=None, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read()


@pytest.fixture
def console(tmp_path):
    """With a route and a websocket that note who got through to them."""
    reached = []

    async def button(request):
        reached.append(request.method)
        return web.Response(text="secret")

    async def live(request):
        reached.append("websocket")
        connection = web.WebSocketResponse()
        await connection.prepare(request)
        await connection.send_str("secret")
        return connection

    episode = write_sample(tmp_path / "data")
    app = make_app(["review"])
    add_review(app, tmp_path / "data")
    app.add_routes([web.route("*", "/button", button), web.get("/live", live)])
    with serving(app, 0) as address:
        port = urlsplit(address).port
        key = json.loads(ask(port, "/review/episodes")[1])[0]["key"]
        yield SimpleNamespace(address=address, port=port, reached=reached, episode=episode, key=key)


@pytest.fixture
def other_port():
    async def blank(_):
        return web.Response(text="<body>", content_type="text/html")

    app = web.Application()
    app.router.add_get("/", blank)
    with serving(app, 0) as address:
        yield urlsplit(address).port


@contextmanager
def tunnel(port):
    """Passes bytes on from another local port, as `ssh -L` does."""

    def pass_on(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as far:
                threading.Thread(target=pass_on, args=(self.request, far), daemon=True).start()
                pass_on(far, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward) as near:
        near.daemon_threads = True
        threading.Thread(target=near.serve_forever, args=(0.01,), daemon=True).start()
        yield near.server_address[1]
        near.shutdown()


WEBSOCKET = """(host) => new Promise((resolve) => {
  const socket = new WebSocket(`ws://${host}/live`);
  socket.onmessage = (event) => resolve(event.data);
  socket.onerror = () => resolve("refused");
})"""


def test_it_listens_on_loopback_alone(console):
    listening = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
    assert [address.ip for address in listening if address.port == console.port] == ["127.0.0.1"]


def test_it_works_through_a_tunnel_on_another_port(console, page):
    with tunnel(console.port) as port:
        page.goto(f"http://localhost:{port}/")
        expect(page.locator(".player")).to_have_attribute("data-step", "0")
        page.keyboard.press("f")
        expect(page.locator(".line .badge")).to_have_text("failure")
        assert page.evaluate(WEBSOCKET, f"localhost:{port}") == "secret"
    assert Episode(console.episode).outcome == "failure"


@pytest.mark.parametrize("host", ["other.test", "127.0.0.1"])
def test_another_page_reaches_nothing(console, other_port, page, host):
    page.goto(f"http://{host}:{other_port}/")
    answers = []
    page.context.on("response", lambda response: answers.append(response.status))
    page.evaluate(
        """async ([address, key]) => {
          const body = JSON.stringify({to: "discarded"}), url = `${address}button`;
          const embed = (tag, src) => new Promise((done) => document.body.append(
            Object.assign(document.createElement(tag), {src, onload: done, onerror: done})));
          await Promise.allSettled([
            fetch(url), fetch(url, {mode: "no-cors", referrerPolicy: "no-referrer"}),
            fetch(`${address}review/episodes/${key}`, {method: "POST", mode: "no-cors", body}),
            embed("img", url), embed("script", url), embed("iframe", url), embed("iframe", address),
          ]);
        }""",
        [console.address, console.key],
    )
    assert page.evaluate(WEBSOCKET, f"127.0.0.1:{console.port}") == "refused"
    assert not any(frame.url.startswith(console.address) for frame in page.frames)
    with page.expect_navigation() as submitted:
        page.evaluate(
            """(action) => document.body.appendChild(
                 Object.assign(document.createElement("form"), {action, method: "POST"})
               ).submit()""",
            f"{console.address}button",
        )
    assert submitted.value.status == 403
    assert set(answers) == {403}
    assert not console.reached
    assert console.episode.exists()


def test_a_name_that_was_pointed_here_reaches_nothing(console, page):
    """After DNS rebinding, the browser takes this server for the other site's own."""
    assert page.goto(f"http://rebound.test:{console.port}/button").status == 403
    for host in ("localhost.test", "127.0.0.1.test", "localhost:1@other.test", "rebound.test"):
        assert ask(console.port, "/button", "", Host=host, Origin=f"http://{host}")[0] == 403
    assert ask(console.port, "/button", "", Origin="null")[0] == 403
    assert not console.reached
    assert ask(console.port, "/button", Host="[::1]:9000") == (200, b"secret")


def test_it_serves_nothing_outside_the_data_set(console, tmp_path):
    outside = write_sample(tmp_path / "private")
    (tmp_path / "notes.txt").write_text("private words")
    (tmp_path / "data" / "link.mcap").symlink_to(tmp_path / "notes.txt")
    for path in (
        "/static/../server.py",
        "/static/..%2fserver.py",
        f"/static/{outside}",
        "/static/",
        f"/review/episodes/..%2fprivate%2f{outside.name}",
        f"/review/episodes/{outside}",
        "/review/episodes/0123abcd/rows/0/0",
    ):
        assert ask(console.port, path)[0] in (400, 403, 404), path
    listing = ask(console.port, "/review/episodes")[1]
    (link,) = (entry["key"] for entry in json.loads(listing) if entry["name"] == "link.mcap")
    status, refusal = ask(console.port, f"/review/episodes/{link}/rows/0/0")
    assert status == 400
    assert b"private" not in listing + refusal


@pytest.mark.parametrize("body", ["", "[]", '{"to": "good"}', '{"to": null}', '{"path": "x"}'])
def test_a_malformed_change_is_refused(console, body):
    assert ask(console.port, f"/review/episodes/{console.key}", body)[0] == 400
    assert list(console.episode.parent.iterdir()) == [console.episode]


def test_a_taken_port_is_refused_unless_it_is_only_the_usual_one(monkeypatch):
    with listen(0) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(VitacError, match=f"port {port} is in use"):
            listen(port)
        monkeypatch.setattr(server, "USUAL_PORT", port)
        with listen() as other:
            assert other.getsockname()[1] != port
