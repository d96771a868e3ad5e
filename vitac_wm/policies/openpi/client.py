"""A policy behind openpi's server, or behind `vitac policy serve`."""

import hashlib
import json

import numpy as np

from vitac_wm.episodes import Observation
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics
from vitac_wm.geometry.actions import RobotState
from vitac_wm.model.config import ModelConfig
from vitac_wm.policies.openpi import wire
from vitac_wm.policies.openpi.connection import Connection, one_line
from vitac_wm.policies.openpi.conversion import Conversion
from vitac_wm.policies.openpi.settings import Settings, parse_address
from vitac_wm.progress import say
from vitac_wm.rig import Rig
from vitac_wm.rollout import Chunk

# openpi compiles its model on the first request.
WARM_UP_S = 180.0
BLANK_SIZE = (224, 224)
LONGEST_CHUNK = 10_000


class RemotePolicy:
    """It is connected, checked and warmed up once it exists, so before any arm moves.

    A failure ends the rollout with a VitacError, and the next rollout connects afresh.
    """

    def __init__(self, address: str, rig: Rig, model_config: ModelConfig | None = None) -> None:
        self._url, stated = parse_address(address)
        self._rig, self._model_config = rig, model_config
        self._connection = Connection(self._url, stated.timeout_s)
        self._greeting = self._told(self._connection)
        told, served = self._greeting
        self._is_ours = served is not None
        self._settings = settings = stated.agreed_with(Settings.of(told, "the server's greeting"))
        if not self._is_ours:
            settings.check_stated(self._url, rig)
        self._conversion = Conversion(settings, rig)
        if not self._is_ours:
            self._conversion.check_fits(model_config)
        elif settings.camera_size or settings.renamed:
            raise VitacError("`vitac policy serve` takes the rig's pictures and names as they are")
        # The host does not count: the same weights behave alike wherever they are served.
        shaping = settings.checkpoint, settings.actions, settings.camera_size, self._conversion.keys
        digest = hashlib.sha256(json.dumps(shaping, sort_keys=True).encode()).hexdigest()
        self.identity = served or digest
        #: The length of the server's chunks, where it is fixed.
        self.chunk_steps: int | None = None
        self._introduce()

    def act(self, observation: Observation) -> Chunk:
        if not observation.state:
            raise VitacError("the policy needs the state at every step")
        if not self._connection.is_open:
            self._reconnect()
        rows = self._rows(observation, self._settings.timeout_s)
        if not self._is_ours:
            with self._connection.reading_reply():
                self._conversion.check_plausible(rows, observation.state)
        return self._conversion.chunk(rows, observation.state)

    def close(self) -> None:
        self._connection.close()

    def _rows(self, observation: Observation, timeout_s: float) -> np.ndarray:
        request = self._conversion.whole_request if self._is_ours else self._conversion.request
        reply = self._connection.exchange(request(observation), timeout_s)
        with self._connection.reading_reply():
            rows = wire.numbers(reply, wire.ACTIONS, -1, self._conversion.width)
            # Only behind our server does an empty chunk mean that the policy has finished.
            if len(rows) > LONGEST_CHUNK or not (len(rows) or self._is_ours):
                raise VitacError(f"it holds {len(rows)} actions, not 1 to {LONGEST_CHUNK}")
        return rows

    @staticmethod
    def _told(connection: Connection) -> tuple[dict[str, object], str | None]:
        told, identity = map(connection.greeting.get, (wire.SETTINGS, wire.IDENTITY))
        with connection.reading_reply():
            if not isinstance(told, dict | None) or not isinstance(identity, str | None):
                raise VitacError(f"{wire.SETTINGS!r} in its greeting is not a map of settings")
        return {one_line(name): value for name, value in (told or {}).items()}, identity

    def _reconnect(self) -> None:
        self._connection = Connection(self._url, self._settings.timeout_s)
        if self._told(self._connection) != self._greeting:
            self.close()
            raise VitacError(f"the server at {self._url} now serves another policy; start again")
        # No warm-up: the reply to an observation that has waited for one would come too late.
        if self._is_ours:
            self._introduce()

    def _introduce(self) -> None:
        """Our server checks that its policy fits this rig. Any other gets a blank observation."""
        if self._is_ours:
            model = self._model_config and self._model_config.model_dump_json(
                exclude={"trained_on"}
            )
            fit = {wire.RIG: self._rig.model_dump_json(), wire.MODEL: model}
            self._connection.exchange(fit, self._settings.timeout_s)
            return
        say(f"warming up the policy at {self._url}")
        sizes = {role: s.stored_size or BLANK_SIZE for role, s in self._rig.streams.items()}
        images = {role: np.zeros((h, w, 3), np.uint8) for role, (w, h) in sizes.items()}
        tool = kinematics.forward(kinematics.HOME) @ self._rig.arm.flange_T_tool.matrix
        state = RobotState(tool, self._rig.gripper.max_width_m, np.array(kinematics.HOME))
        blank = Observation(images, state, instruction="wait")
        self.chunk_steps = len(self._rows(blank, max(WARM_UP_S, self._settings.timeout_s)))
