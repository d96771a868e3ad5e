"""All that passes between a rig and its world-model node, which may be on another host.

A packet is one `std_msgs/UInt8MultiArray` that holds a NumPy archive, so that a step is never half
there. Every time in it is on the rig's clock.
"""

import io
from collections.abc import Mapping, Sequence
from dataclasses import fields
from hashlib import sha256
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, PositiveInt

from vitac_ros.plans import Trial
from vitac_ros.topics import FREE
from vitac_wm.episodes import Observation, PolicyInfo, Step, codec
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.labels import Verdict
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.geometry.images import Size
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import SECOND_NS

PACKET = "std_msgs/msg/UInt8MultiArray"
SHAPES: dict[str, tuple[int, ...]] = {"base_T_tool": (4, 4), "gripper_m": (), "wrench": (6,)}
# Within what a ROS stamp holds, also when the most steps are added.
Time = Annotated[int, Field(ge=0, lt=(2**31 - 10**6) * SECOND_NS)]
Steps = Annotated[int, Field(ge=0, lt=10**6)]
Side = Annotated[int, Field(ge=1, le=8192)]


class ModelStatus(BaseModel):
    """The world-model node repeats this for as long as it lives."""

    version: Literal[1] = 1
    name: str  # with its digest
    host: str
    rig: str  # a digest
    sizes: dict[str, tuple[Side, Side]]
    is_ready: bool = False
    policy: PolicyInfo | None  # the one that it runs freely
    flags_surprise: bool
    not_free: str = ""  # why it runs no policy freely


class StepErrors(BaseModel):
    """How one real step differs from the imagined one."""

    time_ns: Time
    #: By role: the root mean square, in grey levels.
    errors: dict[str, Annotated[float, Field(ge=0, le=255)]]
    level: float | None  # of surprise; the flag is up above 1
    stream: str | None
    reason: str  # while the flag is up


class Packet(BaseModel):
    """To the model go `real`, `trial` and `plan`. The others come back."""

    kind: Literal["real", "trial", "plan", "shadow", "errors", "free", "verdicts"]
    after_ns: Time = 0  # the real step that a plan, a trial, or what is imagined of it starts from
    ahead: Steps = 0  # how many steps after that
    rollout: int = Field(0, ge=0, lt=len(FREE))
    trial: Trial | None = None
    task: str = ""
    executed_steps: PositiveInt | None = None
    errors: StepErrors | None = None
    verdicts: list[Verdict] = []
    steps: list[PositiveInt] = []  # how many each judged rollout has
    trouble: str = ""  # why there are no verdicts


def rig_digest(rig: Rig) -> str:
    """Of what both hosts must agree on."""
    return sha256(rig.model_dump_json(include={"rate_hz", "limits", "arm"}).encode()).hexdigest()


def pack(topic: str, packet: Packet, steps: Sequence[Step] = ()) -> Message:
    arrays: dict[str, Any] = {
        "about": np.frombuffer(packet.model_dump_json(exclude_defaults=True).encode(), np.uint8),
        "times": np.array([step.observation.time_ns for step in steps], np.int64),
    }
    for number, step in enumerate(steps):
        arrays |= {f"{number}/images/{r}": image for r, image in step.observation.images.items()}
        parts = {
            "state": step.observation.state,
            "requested": step.requested,
            "applied": step.applied,
        }
        for name, part in parts.items():
            values = {f.name: getattr(part, f.name) for f in fields(part)} if part else {}
            arrays |= {f"{number}/{name}/{k}": v for k, v in values.items() if v is not None}
    np.savez(archive := io.BytesIO(), **arrays)
    layout = codec.build("std_msgs/msg/MultiArrayLayout", [], 0)
    data = codec.serialise(PACKET, layout, np.frombuffer(archive.getbuffer(), np.uint8))
    return Message(topic, PACKET, data, 0)


def unpack(message: Message) -> tuple[Packet, list[Step]]:
    try:
        with np.load(io.BytesIO(codec.deserialise(message).data), allow_pickle=False) as archive:
            arrays = dict(archive)
        packet = Packet.model_validate_json(arrays.pop("about").tobytes())
        times = arrays.pop("times").tolist()
        parts: list[dict[str, dict[str, Any]]] = [{} for _ in times]
        for key, value in arrays.items():
            number, name, field = key.split("/")
            parts[int(number)].setdefault(name, {})[field] = value if value.ndim else value.item()
        return packet, list(map(_step, parts, times))
    except Exception:  # NumPy, zipfile and zlib name no one error for bytes that they refuse
        raise VitacError(f"{message.topic}: a message is no packet of this ViTac's") from None


def _step(parts: dict[str, dict[str, Any]], time_ns: int) -> Step:
    state = RobotState(**parts["state"]) if "state" in parts else None
    actions = (
        Action(**parts[name]) if name in parts else None for name in ("requested", "applied")
    )
    return Step(Observation(parts.get("images", {}), state, time_ns), *actions)


def is_sound(packet: Packet, steps: Sequence[Step], sizes: Mapping[str, Size]) -> bool:
    """Whether it holds all that its kind is used for, in the shapes of a model with `sizes`."""
    has_state = len(steps) == 1 and steps[0].observation.state
    is_whole = {
        "real": has_state,
        "trial": has_state and packet.trial,
        "plan": steps and all(step.requested for step in steps),
        "shadow": len(steps) == 1 and packet.ahead,
        "free": len(steps) == 1,
        "errors": packet.errors,
        "verdicts": packet.trouble or len(packet.verdicts) == len(packet.steps) == len(FREE),
    }
    return bool(is_whole[packet.kind]) and all(_has_shapes(step, sizes) for step in steps)


def _has_shapes(step: Step, sizes: Mapping[str, Size]) -> bool:
    seen = step.observation
    for role, image in seen.images.items():
        if role not in sizes or not _is_array(image, "B", (*sizes[role][::-1], 3)):
            return False
    for part in (seen.state, step.requested, step.applied):
        if part is None:
            continue
        for name, value in vars(part).items():
            shape = SHAPES.get(name, (np.size(value),))
            if value is not None and not _is_array(value, "fd", shape):
                return False
        if poses.why_not_rigid(part.base_T_tool):
            return False
    return isinstance(seen.time_ns, int)


def _is_array(value: Any, types: str, shape: tuple[int, ...]) -> bool:
    array = np.asarray(value)
    return array.dtype.char in types and array.shape == shape and bool(np.isfinite(array).all())
