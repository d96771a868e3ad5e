"""Message types by name: their classes, and their definitions for a bag."""

import os
import re
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from vitac_wm.errors import VitacError


def _message_file(type_name: str) -> Path:
    """A type's name comes from a file or the network, so only a ROS package's is ever imported."""
    if re.fullmatch(r"\w+/msg/\w+", type_name):
        for prefix in (*os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep), sys.prefix):
            if prefix and (path := Path(prefix, "share", f"{type_name}.msg")).is_file():
                return path
    raise VitacError(f"the message type {type_name!r} is not installed; source its ROS workspace")


@cache
def message_class(type_name: str) -> Any:
    _message_file(type_name)
    package, _, name = type_name.split("/")
    try:
        return getattr(import_module(f"{package}.msg"), name)
    except (ImportError, AttributeError) as error:
        raise VitacError(f"the message type {type_name} does not load: {error}") from None


@cache
def definition(type_name: str) -> str:
    """The installed `.msg` text of a type and of all that it holds, as rosbag2 joins them."""
    from rosidl_adapter.parser import parse_message_string

    names, parts = [type_name], []
    for name in names:
        package, _, message = name.split("/")
        text = _message_file(name).read_text(encoding="utf-8")
        parts.append(text if name == type_name else f"{'=' * 80}\nMSG: {package}/{message}\n{text}")
        for field in parse_message_string(package, message, text).fields:
            held = f"{field.type.pkg_name}/msg/{field.type.type}"
            if field.type.pkg_name and held not in names:
                names.append(held)
    return "\n".join(parts)


def qos(depth: int, reliable: bool = True, latched: bool = False) -> QoSProfile:
    return QoSProfile(
        depth=depth,
        reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
    )
