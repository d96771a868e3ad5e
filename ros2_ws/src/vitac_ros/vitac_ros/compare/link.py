"""The two ends of the link between a rig and its world model. A bad packet costs only itself."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from rclpy.node import Node

from vitac_ros import topics
from vitac_ros.compare.packets import (
    PACKET,
    ModelStatus,
    Packet,
    is_sound,
    pack,
    rig_digest,
    unpack,
)
from vitac_ros.intake import Intake, parse
from vitac_ros.outlet import Outlet
from vitac_wm.episodes import PolicyInfo, Step
from vitac_wm.episodes.codec import Message
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import Size
from vitac_wm.progress import say
from vitac_wm.rig import Rig

SILENT_S = 2.0
#: Some seconds' worth. A model that hangs for longer has no use for what is older.
MOST_WAITING_FOR_THE_MODEL = 120

Received = tuple[Packet, list[Step], Message]


class _End:
    def __init__(self, node: Node, rig: Rig, hears: str, tells: str, depth: int | None) -> None:
        self._intake, self._outlet = Intake(node, rig, [hears], depth), Outlet(node)
        self._topic, self._has_warned = rig.resolve(tells), False
        self._outlet.declare(self._topic, PACKET)

    @property
    def is_heard(self) -> bool:
        return self._outlet.subscribers(self._topic) > 0

    def send(self, packet: Packet, steps: Sequence[Step] = ()) -> None:
        self._outlet.publish([pack(self._topic, packet, steps)])

    def packets(self, sizes: Mapping[str, Size]) -> Iterator[Received]:
        for message in self._intake.drain():
            received = None
            with suppress(VitacError):
                received = unpack(message)
            if received and is_sound(*received, sizes):
                yield *received, message
            else:
                self._warn(message)

    def _warn(self, message: Message) -> None:
        if not self._has_warned:
            say(f"warning: a message on {message.topic} is malformed; all such are left out")
        self._has_warned = True


class LinkToRig(_End):
    def __init__(self, node: Node, rig: Rig) -> None:
        super().__init__(node, rig, topics.TO_MODEL, topics.FROM_MODEL, MOST_WAITING_FOR_THE_MODEL)


class LinkToModel(_End):
    def __init__(self, node: Node, rig: Rig) -> None:
        super().__init__(node, rig, topics.FROM_MODEL, topics.TO_MODEL, None)
        self._statuses, self._digest = Intake(node, rig, [topics.MODEL_STATUS]), rig_digest(rig)
        self.model: ModelStatus | None = None
        self._heard_s = math.inf

    @property
    def is_silent(self) -> bool:
        return time.monotonic() - self._heard_s > SILENT_S

    def send(self, packet: Packet, steps: Sequence[Step] = ()) -> None:
        if not self.is_silent:
            super().send(packet, steps)

    def poll(self, policy: PolicyInfo | None) -> Iterator[Received]:
        """Raises if the model is not one for this rig and policy."""
        for message in self._statuses.drain():
            if model := parse(ModelStatus, message):
                self._meet(model, policy)
            elif self.model:
                self._warn(message)
            else:
                raise VitacError("the world model is of another ViTac; install the same on both")
        return self.packets(self.model.sizes) if self.model else iter(())

    def _meet(self, model: ModelStatus, policy: PolicyInfo | None) -> None:
        if model.rig != self._digest:
            raise VitacError(f"the world model on {model.host} has another rig file; copy this one")
        if model.policy and policy and not model.policy.is_same(policy):
            raise VitacError(
                f"the world model on {model.host} runs {model.policy.name!r}, which is not this "
                f"{policy.name!r}; give both the same policy"
            )
        if model.not_free and not self.model:
            say(f"shadow mode only: {model.not_free}")
        self.model, self._heard_s = model, time.monotonic()
