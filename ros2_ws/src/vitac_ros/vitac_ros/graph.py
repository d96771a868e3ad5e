"""The one list of a rig's processes."""

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from pydantic_core import to_jsonable_python

from vitac_bringup.devices.cameras import CAMERAS, camera_of
from vitac_bringup.devices.robotiq import Robotiq
from vitac_ros.launcher import Process
from vitac_ros.topics import camera_topics
from vitac_ros.transport import across_hosts, environment
from vitac_wm.errors import VitacError, require, unknown
from vitac_wm.rig import Rig

ARMS, GRIPPERS = ("franka",), ("robotiq",)
DRIVER_NODES = ("twin", "arm", "leader", "gripper", "camera")
EXTRAS_OF_NODE = {"twin": ("twin",), "world_model": ("model",)}
# Long enough for a slow disk to take all that the recorder still holds.
RECORDER_GRACE_S = 120.0


def processes(rig: Rig, nodes: Mapping[str, Mapping[str, Any]]) -> list[Process]:
    """The rig's drivers, and each module of `vitac_ros.nodes` that `nodes` gives settings for.

    The rig alone decides whether a driver runs; `nodes` only gives it settings. A `compare` node
    without a `world_model` looks for one on the network.
    """
    check_drivers(rig)
    runs = {
        "twin": any(d.driver == "twin" for d in (rig.arm, rig.gripper, *rig.streams.values())),
        "arm": rig.arm.driver in ARMS,
        "leader": rig.leader is not None,
        "gripper": rig.gripper.driver in GRIPPERS,
    }
    if runs["gripper"]:
        Robotiq(rig.gripper)  # a mistake in its options is found before anything starts
    cameras = [camera_process(rig, role) for role in camera_roles(rig)]
    described = [topic for role in camera_roles(rig) for topic in camera_topics(rig, role)]
    rigs = {"recorder": rig.model_copy(update={"extra_topics": (*rig.extra_topics, *described)})}
    if "compare" in nodes and "world_model" not in nodes:
        rigs["compare"] = across_hosts(rig)
    return [
        *(node_process(name, rig, nodes.get(name, {})) for name in runs if runs[name]),
        *cameras,
        *(
            node_process(name, rigs.get(name, rig), nodes[name])
            for name in nodes
            if name not in DRIVER_NODES
        ),
    ]


def driver_processes(rig: Rig) -> list[Process]:
    """The drivers alone. A twin shows its first task."""
    return processes(rig, {"twin": {"task": next(iter(rig.tasks), "cuboid")}})


def transform_processes(rig: Rig) -> list[Process]:
    """A system ROS has `tf2_msgs`, and the wheels do not."""
    return [node_process("transforms", rig, {})] if find_spec("tf2_msgs") else []


def is_running(rig: Rig, name: str) -> bool:
    """Whether this computer has that node already, as beside a `vitac record`."""
    from vitac_ros.node import only_one

    try:
        with only_one(rig.resolve(name)):
            return False
    except VitacError:
        return True


def camera_roles(rig: Rig) -> list[str]:
    return [role for role, stream in rig.streams.items() if stream.driver in CAMERAS]


def camera_process(rig: Rig, role: str) -> Process:
    camera_of(role, rig.streams[role])
    for other in camera_roles(rig):
        if other != role and camera_topics(rig, other) == camera_topics(rig, role):
            fix = f"name their topics as in {role}/image_raw"
            raise VitacError(f"streams {role} and {other} would share one camera_info; {fix}")
    return replace(node_process("camera", rig, {"role": role}), name=f"{role}_camera")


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
    require(*EXTRAS_OF_NODE.get(name, ()))
    text = json.dumps(dict(settings), default=_plain)
    argv = [sys.executable, "-m", f"vitac_ros.nodes.{name}", rig.model_dump_json(), text]
    grace_s = RECORDER_GRACE_S if name == "recorder" else Process.grace_s
    return Process(name, argv, environment(rig), grace_s)


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else to_jsonable_python(value)
