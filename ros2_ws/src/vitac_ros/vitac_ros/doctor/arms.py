"""Checks of the arm and the leader, which are only read."""

from collections.abc import Iterator

import numpy as np

from vitac_bringup.devices import franka
from vitac_bringup.teleop import servos
from vitac_bringup.teleop.config import read_factr
from vitac_ros.doctor.report import Check
from vitac_ros.graph import is_running
from vitac_wm.errors import VitacError
from vitac_wm.rig import Rig

IN_USE = "is in use, so it was not probed; stop the rig for the full check"
LEAST_STATE_HZ, LEAST_LEADER_HZ = 500, 200
MOST_UNEXPLAINED_N = 5.0
SAME_TOOL_M = 0.005


def arm(rig: Rig) -> Iterator[Check]:
    if rig.arm.driver != "franka":
        return
    if is_running(rig, "arm"):
        yield Check("arm", "warning", IN_USE)
        return
    try:
        found = franka.probe(rig)
    except VitacError as error:
        yield Check("arm", "failure", str(error))
        return
    text = f"{found.state_hz:.0f} Hz, in mode {found.mode}"
    if found.errors or found.mode not in ("Idle", "Move"):
        fix = "release the stop button, and clear any error in Desk"
        yield Check("arm", "failure", f"{text}{f' ({found.errors})' * bool(found.errors)}; {fix}")
    elif found.state_hz < LEAST_STATE_HZ:
        yield Check("arm", "warning", f"{text}; use a direct cable, and lighten the load")
    else:
        yield Check("arm", "ok", text)
    yield _tool(rig, found)
    yield _payload(rig, found)


def _tool(rig: Rig, found: franka.FrankaProbe) -> Check:
    tool = rig.arm.flange_T_tool.matrix[:3, 3]
    if not tool.any():
        fix = "set arm.flange_T_tool, or the workspace box does not bound the fingers"
        return Check("tool frame", "warning", f"is the flange itself; {fix}")
    if (apart_m := np.linalg.norm(tool - found.flange_T_effector[:3, 3])) > SAME_TOOL_M:
        fix = "make arm.flange_T_tool and Desk agree, since stiffness and torques refer to Desk's"
        return Check("tool frame", "warning", f"is {apart_m * 1000:.0f} mm from Desk's; {fix}")
    return Check("tool frame", "ok", "is at Desk's end effector")


def _payload(rig: Rig, found: franka.FrankaProbe) -> Check:
    text = f"{found.effector_kg + found.load_kg:.2f} kg declared"
    text += f", {found.external_force_n:.1f} N unexplained"
    if found.external_force_n <= MOST_UNEXPLAINED_N:
        return Check("payload", "ok", text)
    # The probe sets nothing, so the rig's own payload may not be in force yet.
    if (own := franka.checked_options(rig).payload) and abs(own.mass_kg - found.load_kg) > 1e-3:
        fix = "arm.options.payload is set when the rig starts; check again after that"
        return Check("payload", "warning", f"{text}; {fix}")
    fix = "let nothing touch the arm, and correct Desk's end effector or arm.options.payload"
    return Check("payload", "failure", f"{text}; {fix}")


def leader(rig: Rig) -> Iterator[Check]:
    if not rig.leader:
        return
    if is_running(rig, "leader"):
        yield Check("leader", "warning", IN_USE)
        return
    try:
        found = servos.probe(read_factr(rig))
    except VitacError as error:
        yield Check("leader", "failure", str(error))
        return
    text = f"{found.read_hz:.0f} reads a second"
    if found.latency_timer_ms:
        text += f", USB latency timer {found.latency_timer_ms} ms"
    if found.read_hz < LEAST_LEADER_HZ:
        fix = "set each servo's return delay to 0, and use a USB port without a hub"
        yield Check("leader", "failure", f"{text}, of the {LEAST_LEADER_HZ} needed; {fix}")
    else:
        yield Check("leader", "ok", text)
