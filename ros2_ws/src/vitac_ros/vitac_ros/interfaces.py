"""Message types by name: their classes, and their definitions for a bag."""

import os
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from vitac_wm.errors import VitacError


@cache
def message_class(type_name: str) -> Any:
    package, _, name = type_name.rpartition("/")
    try:
        return getattr(import_module(package.replace("/", ".")), name)
    except (ImportError, AttributeError, ValueError):
        advice = "source the ROS workspace that defines it"
        raise VitacError(f"the message type {type_name} is not installed; {advice}") from None


@cache
def definition(type_name: str) -> str:
    """The installed `.msg` text of a type and of all that it holds, as rosbag2 joins them."""
    from ament_index_python import get_package_share_directory
    from rosidl_adapter.parser import parse_message_string

    os.environ.setdefault("AMENT_PREFIX_PATH", sys.prefix)
    names = [type_name.replace("/msg/", "/")]
    parts: list[str] = []
    for name in names:
        package, _, message = name.partition("/")
        try:
            path = Path(get_package_share_directory(package), "msg", f"{message}.msg")
            text = path.read_text(encoding="utf-8")
        except (LookupError, OSError):
            raise VitacError(f"the message type {name} has no .msg file installed") from None
        parts.append(f"{'=' * 80}\nMSG: {name}\n{text}" if parts else text)
        for field in parse_message_string(package, message, text).fields:
            held = f"{field.type.pkg_name}/{field.type.type}"
            if field.type.pkg_name and held not in names:
                names.append(held)
    return "\n".join(parts)


def qos(depth: int, reliable: bool = True, latched: bool = False) -> QoSProfile:
    return QoSProfile(
        depth=depth,
        reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
    )
