"""Messages as openpi packs them: msgpack, with an array as a map whose keys are bytes."""

import os
from typing import Any

import msgpack
import numpy as np

from vitac_wm.errors import VitacError

KEY_VARIABLE = "VITAC_POLICY_KEY"
ACTIONS = "actions"
#: In a server's greeting: its settings, as an address would state them.
SETTINGS = "vitac"
# What our client and our server tell each other beyond openpi's protocol.
IDENTITY, RIG, MODEL = "vitac.identity", "vitac.rig", "vitac.model"
STEP, TIME, STATE = "vitac.step", "vitac.time_ns", "vitac.state"


def pack(message: dict[str, Any]) -> bytes:
    return msgpack.packb(message, default=_packed)


def unpack(data: bytes) -> dict[Any, Any]:
    try:
        message = msgpack.unpackb(data, object_hook=_unpacked, strict_map_key=False)
    except (ValueError, TypeError, KeyError, SyntaxError, OverflowError):
        raise VitacError("it is not msgpack as openpi writes it") from None
    if not isinstance(message, dict):
        raise VitacError("it is not a map")
    return message


def numbers(message: dict[Any, Any], key: str, *shape: int) -> np.ndarray:
    """Finite numbers of this shape, in which -1 stands for any length."""
    if key not in message:
        raise VitacError(f"it has no {key!r}")
    try:
        array = np.asarray(message[key]).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise VitacError(f"{key!r} is not an array of numbers") from None
    if array.ndim != len(shape) or any(
        n not in (-1, m) for n, m in zip(shape, array.shape, strict=True)
    ):
        raise VitacError(f"{key!r} has the shape {array.shape}, not {shape}".replace("-1", "any"))
    if not np.isfinite(array).all():
        raise VitacError(f"{key!r} holds what is not a number")
    return array


def authorization() -> str | None:
    """The header's value, in the form that openpi's client sends."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise VitacError(f"{KEY_VARIABLE} must be printable ASCII")
    return f"Api-Key {key}" if key else None


def _packed(value: np.ndarray | np.generic) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    parts = {b"data": value.tobytes(), b"dtype": value.dtype.str, b"shape": value.shape}
    return {b"__ndarray__": True, **parts}


def _unpacked(fields: dict[Any, Any]) -> Any:
    if b"__ndarray__" in fields:
        # frombuffer refuses the object type, whose bytes would be taken for pointers.
        return np.frombuffer(fields[b"data"], np.dtype(fields[b"dtype"])).reshape(fields[b"shape"])
    return fields[b"data"] if b"__npgeneric__" in fields else fields
