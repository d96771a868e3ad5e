"""Serves a policy over openpi's protocol, to our client and to openpi's."""

import hmac
import ipaddress
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.sync.server import ServerConnection, serve

from vitac_wm.episodes import Observation
from vitac_wm.episodes.formats.lerobot import layout
from vitac_wm.episodes.policy_io import STATE_AND_ACTION_NAMES, ActionSpace
from vitac_wm.errors import VitacError, unknown
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.model.config import ModelConfig
from vitac_wm.policies.loading import (
    check_fits,
    check_policy,
    load_policy,
    policy_info,
    policy_kind,
)
from vitac_wm.policies.openpi import wire
from vitac_wm.policies.openpi.connection import LOGGER, one_line
from vitac_wm.policies.openpi.settings import DEFAULT_PORT, PROMPT
from vitac_wm.progress import say
from vitac_wm.rig import Rig
from vitac_wm.rollout import Chunk, ask

LARGEST_REQUEST = 128 << 20
# Joint steps are missing: they count from joints that are measured after the reply has gone.
SPACES = "pose", "joints"


@dataclass
class _Client:
    space: ActionSpace
    step: int = 0  # for one that does not say: as if it executed each chunk whole


class _Service:
    def __init__(self, name: str, rig: Rig, actions: str) -> None:
        self._name, self._space = name, ActionSpace(actions, rig)
        self._policy = load_policy(name, rig)
        self._greeting = {
            wire.SETTINGS: {"actions": actions, "keys": "vitac", "touch": "separate"},
            wire.IDENTITY: policy_info(name, rig, policy=self._policy).identity,
        }
        self._turn = threading.Lock()
        self._rolling_out: _Client | None = None

    def talk_to(self, connection: ServerConnection) -> None:
        client = _Client(self._space)
        with suppress(ConnectionClosed):
            connection.send(wire.pack(self._greeting))
            for data in connection:
                try:
                    with self._turn:
                        reply = self._answer(client, data)
                except Exception as error:  # the policy is a user's code, and others are served on
                    cause = one_line(error if isinstance(error, VitacError) else repr(error))
                    say(f"refused a request: {cause}")
                    connection.send(cause)
                    connection.close(CloseCode.INTERNAL_ERROR)
                    return
                connection.send(wire.pack(reply))

    def _answer(self, client: _Client, data: str | bytes) -> dict[str, Any]:
        try:
            request = wire.unpack(data.encode() if isinstance(data, str) else data)
            observation = None if wire.RIG in request else _observation(request, client)
        except VitacError as fault:
            raise VitacError(f"the request cannot be used: {fault}") from None
        if not observation:
            self._check_fits(client, request)
            return {}
        if observation.step == 0:
            self._rolling_out = client
        elif self._rolling_out is not client and not hasattr(self._policy, "act_together"):
            raise VitacError("the policy may keep state, and another client has begun a rollout")
        began = time.monotonic()
        (chunk,) = ask(self._policy, [observation])
        client.step = observation.step + len(chunk)
        timing = {"infer_ms": (time.monotonic() - began) * 1000}
        return {wire.ACTIONS: _rows(chunk, client.space), "server_timing": timing}

    def _check_fits(self, client: _Client, request: dict[Any, Any]) -> None:
        """Our client names its own rig, which may not be the one that this server was given."""
        rig, model = Rig.model_validate_json(request[wire.RIG]), request.get(wire.MODEL)
        check_policy(self._name, rig=rig)
        check_fits(self._policy, rig, ModelConfig.model_validate_json(model) if model else None)
        client.space = ActionSpace(self._space.name, rig)


def _observation(request: dict[Any, Any], client: _Client) -> Observation:
    images = {}
    for role in client.space.rig.streams:
        if (image := request.get(key := layout.IMAGES + role)) is None:
            continue
        if not isinstance(image, np.ndarray) or (image.dtype, image.shape[2:]) != ("uint8", (3,)):
            raise VitacError(f"{key!r} is not an array of height × width × 3 bytes")
        images[role] = image
    step, time_ns = request.get(wire.STEP, client.step), request.get(wire.TIME, 0)
    prompt = request.get(PROMPT, "")
    if not (isinstance(step, int) and step >= 0 and isinstance(prompt, str)):
        raise VitacError(f"{wire.STEP!r} must be a count, and {PROMPT!r} text")
    return Observation(images, _state(request, client.space), time_ns, step, prompt)


def _state(request: dict[Any, Any], space: ActionSpace) -> RobotState:
    if not isinstance(whole := request.get(wire.STATE), dict):
        width = len(STATE_AND_ACTION_NAMES[space.name][0])
        return space.state(wire.numbers(request, layout.STATE, width))
    return RobotState(
        wire.numbers(whole, "base_T_tool", 4, 4),
        wire.numbers(whole, "gripper_m").item(),
        wire.numbers(whole, "joints", 7) if "joints" in whole else None,
        wire.numbers(whole, "wrench", 6) if "wrench" in whole else None,
    )


def _rows(chunk: Chunk, space: ActionSpace) -> np.ndarray:
    rows = np.empty((len(chunk), len(STATE_AND_ACTION_NAMES[space.name][1])))
    for row, action in zip(rows, chunk, strict=True):
        if not isinstance(action, Action):
            raise VitacError("the policy's actions depend on later states, so it cannot be served")
        # A joint target sent as a pose would run under another controller.
        if (needed := "pose" if action.joints is None else "joints") != space.name:
            raise VitacError(f"the policy commands by {needed}; serve it with --actions {needed}")
        row[:] = space.state_vector(action)
    return rows


@contextmanager
def serving(
    policy: str | Path,
    rig: Rig,
    *,
    actions: str = "pose",
    host: str = "127.0.0.1",
    port: int = DEFAULT_PORT,
) -> Iterator[str]:
    """Serves in the background, and yields the address. Port 0 takes a free one."""
    if policy_kind(name := str(policy)) not in ("act", "own"):
        raise VitacError("only a policy's folder, `pretrained` or module:object can be served")
    if actions not in SPACES:
        raise unknown("action space to serve", actions, SPACES)
    key = wire.authorization()
    if not (key or _is_loopback(host)):
        raise VitacError(
            f"whoever reaches {host!r} could use the policy; set {wire.KEY_VARIABLE} to a secret, "
            "here and for its clients"
        )

    def admit(connection: ServerConnection, request: Request) -> Response | None:
        # A browser names the page in every websocket request, and no other client does.
        if "Origin" in request.headers:
            return connection.respond(HTTPStatus.FORBIDDEN, "web pages may not use this server\n")
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        given = ascii(request.headers.get_all("Authorization"))
        if key and not hmac.compare_digest(given, ascii([key])):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "wrong or missing key\n")
        return None

    service, family = (
        _Service(name, rig, actions),
        socket.AF_INET6 if ":" in host else socket.AF_INET,
    )
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise VitacError(
            f"cannot serve on {host} port {port}: {error}; try another --port"
        ) from None
    connections: set[ServerConnection] = set()

    def talk_to(connection: ServerConnection) -> None:
        connections.add(connection)
        try:
            service.talk_to(connection)
        finally:
            connections.discard(connection)

    options: dict[str, Any] = {"compression": None, "max_size": LARGEST_REQUEST, "logger": LOGGER}
    with serve(talk_to, sock=listener, process_request=admit, close_timeout=1, **options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"ws://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        finally:
            for connection in connections.copy():
                connection.close(CloseCode.GOING_AWAY)


def serve_policy(
    policy: str | Path,
    rig: Rig,
    *,
    actions: str = "pose",
    host: str = "127.0.0.1",
    port: int = DEFAULT_PORT,
) -> None:
    """Serves until it is interrupted."""
    with serving(policy, rig, actions=actions, host=host, port=port) as address:
        say(f"serving {policy} at {address}; Ctrl-C stops it")
        with suppress(KeyboardInterrupt):
            threading.Event().wait()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
