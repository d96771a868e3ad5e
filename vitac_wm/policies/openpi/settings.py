"""What a served policy takes and gives: `ws://HOST:PORT,actions=pose,keys=vitac,touch=tiled`.

Commas, since a shell takes `?` and `&` for its own. Whatever decides how the arm moves has no
default: the address states it, or the server does in its greeting.
"""

from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError, field_validator

from vitac_wm.episodes.formats.lerobot import layout
from vitac_wm.errors import VitacError, unknown
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import Side

DEFAULT_PORT = 8000
RENAME = "key."
TILED, STATE, JOINTS, GRIPPER, PROMPT = "touch_tiled", "state", "joints", "gripper", "prompt"
DROID_RATE_HZ = 15.0
_DROID_KEYS = {
    "main": "observation/exterior_image_1_left",
    "wrist": "observation/wrist_image_left",
    JOINTS: "observation/joint_position",
    GRIPPER: "observation/gripper_position",
}
_CHOICES = {
    "actions": "pose|joints|joint-steps",
    "keys": "vitac|droid",
    "touch": "tiled|separate|none",
    "checkpoint": "NAME",
}


class Settings(BaseModel, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True):
    actions: Literal["pose", "joints", "joint-steps"] | None = None
    keys: Literal["vitac", "droid"] | None = None
    touch: Literal["tiled", "separate", "none"] | None = None
    checkpoint: str | None = None  # openpi's server does not say which weights it has loaded
    camera_size: tuple[Side, Side] | None = None
    rate_hz: float | None = Field(None, gt=0)
    timeout_s: float = Field(5.0, gt=0, le=3600)
    renamed: dict[str, str] = {}

    @field_validator("camera_size", mode="before")
    @classmethod
    def _from_text(cls, size: Any) -> Any:
        return size.lower().replace("×", "x").split("x") if isinstance(size, str) else size

    @classmethod
    def of(cls, stated: Mapping[str, Any], where: str) -> "Settings":
        renamed = {n.removeprefix(RENAME): v for n, v in stated.items() if n.startswith(RENAME)}
        plain = {name: value for name, value in stated.items() if not name.startswith(RENAME)}
        valid = cls.model_fields.keys() - {"renamed"}
        if strangers := plain.keys() - valid:
            raise unknown(f"setting in {where}:", min(strangers), [*valid, f"{RENAME}PART"])
        try:
            return cls.model_validate(plain | ({"renamed": renamed} if renamed else {}))
        except ValidationError as invalid:
            fault = invalid.errors()[0]
            name = str(fault["loc"][0])
            hint = "give a width and a height, as in 320x256" if name == "camera_size" else None
            raise VitacError(
                f"{name}={stated.get(name)!r} in {where}: {hint or fault['msg']}"
            ) from None

    def agreed_with(self, server: "Settings") -> "Settings":
        told = {name: getattr(server, name) for name in server.model_fields_set - {"timeout_s"}}
        for name in sorted(told.keys() & self.model_fields_set):
            if (ours := getattr(self, name)) != told[name]:
                raise VitacError(f"the address has {name}={ours}, but its server has {told[name]}")
        return self.model_copy(update=told)

    def check_stated(self, url: str, rig: Rig) -> None:
        has_touch = any(stream.kind == "tactile" for stream in rig.streams.values())
        needed = [name for name in _CHOICES if has_touch or name != "touch"]
        if missing := "".join(f",{n}={_CHOICES[n]}" for n in needed if not getattr(self, n)):
            raise VitacError(
                f"the server at {url} does not say how to use its policy; "
                f"add to the address: {missing}"
            )
        if self.keys == "droid" and self.actions == "pose":
            raise VitacError("keys=droid sends joint angles; give actions=joint-steps or joints")
        if self.touch in ("tiled", "separate") and not has_touch:
            raise VitacError(f"the policy has touch={self.touch}, but {rig.name!r} has no touch")

    def key_of_part(self, rig: Rig) -> dict[str, str]:
        """What each request holds. `keys=vitac` has the names that `vitac export` gives."""
        cameras = [role for role, stream in rig.streams.items() if stream.kind == "camera"]
        tactile = [role for role in rig.streams if role not in cameras]
        touch = {"tiled": [TILED], "separate": tactile}.get(self.touch or "", [])
        keys = {role: layout.IMAGES + role for role in cameras} | {STATE: layout.STATE}
        if self.keys == "droid":
            keys = dict(_DROID_KEYS)
        keys |= {part: layout.IMAGES + part for part in touch} | {PROMPT: PROMPT}
        parts = {*keys, *cameras, STATE, JOINTS, GRIPPER}
        if strangers := self.renamed.keys() - parts:
            raise unknown("part of a request", min(strangers), parts)
        keys = {part: key for part, key in (keys | self.renamed).items() if key}
        if len(set(keys.values())) < len(keys):
            raise VitacError(f"two parts of a request have one key; drop one with {RENAME}PART=")
        if absent := keys.keys() - {*rig.streams, TILED, STATE, JOINTS, GRIPPER, PROMPT}:
            role = min(absent)
            raise VitacError(
                f"the policy takes the stream {role!r}, which {rig.name!r} lacks; "
                f"send another with {RENAME}{role}=,{RENAME}ROLE={keys[role]}"
            )
        return keys


def parse_address(address: str) -> tuple[str, Settings]:
    """The server's URL, and the settings that follow it."""
    url, *pairs = (part.strip() for part in address.split(","))
    try:
        parts = urlsplit(url)
        has_more = parts.query or parts.fragment or {*" ;="} & {*parts.netloc}
        is_plain = parts.hostname and parts.port != 0 and not has_more
    except ValueError:
        is_plain = False
    if "@" in url:
        raise VitacError("episodes store a policy's address; put its secret in VITAC_POLICY_KEY")
    if not is_plain:
        raise VitacError(f"{url!r} is no address; write ws://HOST:PORT,actions=pose,keys=vitac")
    if parts.port is None and parts.scheme == "ws":
        parts = parts._replace(netloc=f"{parts.netloc.rstrip(':')}:{DEFAULT_PORT}")
    stated: dict[str, str] = {}
    for pair in filter(None, pairs):
        name, equals, value = (text.strip() for text in pair.partition("="))
        name = name.replace("-", "_")
        if not equals or name in stated:
            raise VitacError(
                f"{pair!r} in the policy's address: give each setting once, as NAME=VALUE"
            )
        stated[name] = value
    return parts.geturl(), Settings.of(stated, "the policy's address")
