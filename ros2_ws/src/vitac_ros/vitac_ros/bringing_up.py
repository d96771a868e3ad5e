"""Starts a rig's drivers, and activates its gripper."""

from contextlib import suppress
from pathlib import Path

from vitac_bringup.devices.robotiq import Robotiq
from vitac_bringup.rigs import load_rig
from vitac_ros.graph import GRIPPERS, driver_processes, is_running, transform_processes
from vitac_ros.launcher import Launcher
from vitac_ros.node import connect
from vitac_ros.topics import ACTIVATE
from vitac_ros.triggers import TriggerClient
from vitac_wm.errors import VitacError
from vitac_wm.progress import say
from vitac_wm.rig import Rig


def bring_up(rig: Rig | str | Path) -> None:
    """Runs until Ctrl-C. A real arm stays disabled until its operator enables it."""
    rig = load_rig(rig)
    if not (graph := driver_processes(rig)):
        raise VitacError(f"rig {rig.name!r} has no `driver`, so there is nothing to start")
    with suppress(KeyboardInterrupt), Launcher(graph + transform_processes(rig)) as launcher:
        say(f"started {', '.join(process.name for process in graph)}; Ctrl-C stops them")
        launcher.wait()


def activate_gripper(rig: Rig | str | Path) -> str:
    """Through the gripper's node if that is running, and otherwise on its port."""
    rig = load_rig(rig)
    if rig.gripper.driver not in GRIPPERS:
        raise VitacError(f"only a gripper with `driver: {GRIPPERS[0]}` needs activating")
    if is_running(rig, "gripper"):
        with connect(rig, "activation") as node:
            return TriggerClient(node, ACTIVATE).call(10)
    gripper = Robotiq(rig.gripper)
    try:
        return gripper.activate()
    finally:
        gripper.close()
