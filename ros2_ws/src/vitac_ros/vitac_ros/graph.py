"""The one list of a rig's processes."""

import json
import os
import sys
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from vitac_ros.launcher import Process
from vitac_ros.transport import environment
from vitac_wm.errors import unknown
from vitac_wm.rig import Rig

DRIVERS = ("twin",)
# Long enough for a slow disk to take all that the recorder still holds.
RECORDER_GRACE_S = 120.0


def processes(rig: Rig, nodes: Mapping[str, Mapping[str, Any]]) -> list[Process]:
    """The rig's drivers, and each module of `vitac_ros.nodes` that `nodes` gives settings for.

    The rig alone decides whether a driver runs; `nodes` only gives it settings.
    """
    drivers = {d.driver for d in (rig.arm, rig.gripper, *rig.streams.values()) if d.driver}
    if strangers := drivers.difference(DRIVERS):
        raise unknown("driver", min(strangers), DRIVERS)
    names = [*sorted(drivers), *(name for name in nodes if name not in DRIVERS)]
    return [node_process(name, rig, nodes.get(name, {})) for name in names]


def node_process(name: str, rig: Rig, settings: Mapping[str, Any]) -> Process:
    text = json.dumps(dict(settings), default=_plain)
    argv = [sys.executable, "-m", f"vitac_ros.nodes.{name}", rig.model_dump_json(), text]
    grace_s = RECORDER_GRACE_S if name == "recorder" else Process.grace_s
    return Process(name, argv, environment(rig), grace_s)


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else to_jsonable_python(value)
