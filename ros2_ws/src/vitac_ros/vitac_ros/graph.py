"""The one list of a rig's processes."""

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic_core import to_jsonable_python

from vitac_ros.launcher import Process
from vitac_ros.transport import environment
from vitac_wm.errors import VitacError, unknown
from vitac_wm.rig import Rig

ARMS, GRIPPERS = ("franka",), ("robotiq",)
CAMERAS = ("gelsight", "realsense", "uvc", "xense", "zed", "zed_uvc")
DRIVER_NODES = ("twin", "arm", "leader", "gripper", "camera")
# Long enough for a slow disk to take all that the recorder still holds.
RECORDER_GRACE_S = 120.0


def processes(rig: Rig, nodes: Mapping[str, Mapping[str, Any]]) -> list[Process]:
    """The rig's drivers, and each module of `vitac_ros.nodes` that `nodes` gives settings for.

    The rig alone decides whether a driver runs; `nodes` only gives it settings.
    """
    check_drivers(rig)
    runs = {
        "twin": any(d.driver == "twin" for d in (rig.arm, rig.gripper, *rig.streams.values())),
        "arm": rig.arm.driver in ARMS,
        "leader": rig.leader is not None,
        "gripper": rig.gripper.driver in GRIPPERS,
    }
    roles = [role for role, stream in rig.streams.items() if stream.driver in CAMERAS]
    return [
        *(node_process(name, rig, nodes.get(name, {})) for name in runs if runs[name]),
        *(replace(node_process("camera", rig, {"role": r}), name=f"{r}_camera") for r in roles),
        *(node_process(name, rig, nodes[name]) for name in nodes if name not in DRIVER_NODES),
    ]


def check_drivers(rig: Rig) -> None:
    """A real leader may drive the twin. Nothing else that is real may share its topics."""
    devices = [(rig.arm, ARMS), (rig.gripper, GRIPPERS)]
    drivers = set()
    for device, known in [*devices, *((stream, CAMERAS) for stream in rig.streams.values())]:
        if device.driver:
            if device.driver not in (*known, "twin"):
                raise unknown("driver", device.driver, (*known, "twin"))
            drivers.add(device.driver)
    if "twin" in drivers and (real := sorted(drivers - {"twin"})):
        raise VitacError(f"the rig mixes the twin with {', '.join(real)}; use one or the other")


def node_process(name: str, rig: Rig, settings: Mapping[str, Any]) -> Process:
    text = json.dumps(dict(settings), default=_plain)
    argv = [sys.executable, "-m", f"vitac_ros.nodes.{name}", rig.model_dump_json(), text]
    grace_s = RECORDER_GRACE_S if name == "recorder" else Process.grace_s
    return Process(name, argv, environment(rig), grace_s)


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else to_jsonable_python(value)
