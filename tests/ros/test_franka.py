"""The Franka driver with the real franky: against franky-sim, and faults that it cannot play.

It is in this folder because franky-sim must run isolated.
"""

import struct
import threading
from contextlib import closing
from types import SimpleNamespace

import franky
import numpy as np
import pytest

from arm_stand_ins import SIM_START, fci_listener, franka_rig, franky_sim
from stand_in_rig import wait_until
from vitac_bringup.devices.franka import Franka, probe, safe_limits
from vitac_ros.gate_link import Command, pose_values
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics, poses
from vitac_wm.geometry.actions import Action
from vitac_wm.geometry.limits import Limits


class Stricken:
    """A real connection whose arm has had a reflex, as libfranka reports one."""

    def __init__(self, robot, error):
        self._robot, self._error, self.is_in_control, self.mode = robot, error, False, "Reflex"

    def join_motion(self):
        raise self._error

    @property
    def state(self):
        real = self._robot.state
        fields = {name: getattr(real, name) for name in dir(real) if name[0] != "_"}
        return SimpleNamespace(**fields | {"robot_mode": getattr(franky.RobotMode, self.mode)})

    def recover_from_errors(self):
        self.mode = "Idle"
        return True


def reaches(arm, target):
    def is_there():
        arm.command(target)
        reading = arm.read()
        return reading and np.allclose(reading.state.base_T_tool, target.base_T_tool, atol=0.004)

    wait_until(is_there, 120)


def test_it_tracks_poses_and_joints_and_stays_stopped_after_a_reflex(stack):
    rig = franka_rig({"payload": {"mass_kg": 0.01, "centre_m": (0, 0, 0.05)}})
    franky_sim(stack)
    found = probe(rig, 0.2)
    assert found.flange_T_effector[2, 3] == pytest.approx(0.1034)
    assert (found.mode, found.errors) == ("Idle", "")

    arm, tool = stack.enter_context(closing(Franka(rig))), rig.arm.flange_T_tool.matrix
    start = arm.read().state
    assert np.allclose(start.base_T_tool, kinematics.forward(SIM_START) @ tool, atol=1e-3)
    assert not arm._robot.is_in_control
    reaches(arm, Action(start.base_T_tool @ poses.from_rpy((0.02, 0, 0), (0, 0.05, 0)), 0))
    joints = np.add(SIM_START, 0.03).astype(np.float32)
    reaches(arm, Action(kinematics.forward(joints) @ tool, 0, joints))
    with pytest.raises(VitacError, match="no fault"):
        arm.recover()

    arm._tracker.stop()
    reflex = 'libfranka: motion aborted by reflex! ["communication_constraints_violation"]'
    arm._robot = stricken = Stricken(arm._robot, franky.ControlException(reflex))
    assert arm.read() is None and "reflex" in arm.trouble and "direct cable" in arm.trouble
    arm.command(start.hold())  # would raise, since the stricken arm cannot move
    wait_until(arm.read)
    assert "reflex" in arm.trouble
    arm.recover()
    arm.read()
    assert not arm.trouble
    for mode, words in (("UserStopped", "stop button"), ("Guiding", "by hand")):
        stricken.mode = mode
        arm.read()
        arm.command(start.hold())
        assert words in arm.trouble


def test_an_arm_that_refuses_or_has_another_version_gets_its_fix(monkeypatch):
    with pytest.raises(VitacError, match="activate FCI in Desk"):
        Franka(franka_rig())

    with fci_listener() as listener:

        def answer_as_a_panda():
            with listener.accept()[0] as client:
                command, number = struct.unpack_from("<II", client.recv(64))
                client.sendall(struct.pack("<IIIBH", command, number, 15, 1, 5))
                client.recv(1)

        threading.Thread(target=answer_as_a_panda, daemon=True).start()
        with pytest.raises(VitacError, match="by-robot-server-version/5/"):
            Franka(franka_rig())

    def without_realtime(address, realtime_config):
        assert realtime_config == franky.RealtimeConfig.Enforce
        raise franky.RealtimeException("libfranka: Running kernel does not have realtime")

    monkeypatch.setattr(franky, "Robot", without_realtime)
    with pytest.raises(VitacError, match="PREEMPT_RT"):
        Franka(franka_rig({"realtime": True}))


def test_unsafe_settings_are_refused_before_connecting():
    rig = franka_rig()
    stiff = {"mode": "cartesian_impedance", "stiffness": [9000] * 6}
    far = {"translation": (0, 0, 160)}
    for unsafe, message in (
        (franka_rig(arm={"driver": "franka"}), "address"),
        (franka_rig(limits={"force_n": 40}), "must be below"),
        (franka_rig(limits={"workspace_max_m": (750, 400, 600)}), "workspace_max_m is in metres"),
        (franka_rig(arm=rig.arm.model_dump() | {"flange_T_tool": far}), "_tool is in metres"),
        (franka_rig({"payload": {"mass_kg": 0.2, "centre_m": (50, 0, 30)}}), "centre_m"),
        (franka_rig({"collision_joints_nm": [100] * 7}), "collision_joints_nm must"),
        (franka_rig(rate_hz=30), "step_rad up to 0.0833"),
        (franka_rig(arm=rig.arm.model_dump() | {"controller": stiff}), "stiffness"),
    ):
        with pytest.raises(VitacError, match=message):
            Franka(unsafe)
    assert safe_limits(Limits()).joint_min_rad[5] == pytest.approx(0.5945)


def test_a_misshapen_command_is_not_a_number_to_the_gate():
    transposed = {"pose": pose_values(poses.from_rpy((0.4, 0, 0.3)).T)}
    for fields in ({"joints": [0.0]}, {"joints": [np.nan] * 7}, transposed, {"pose": [0.0] * 7}):
        text = Command(time_ns=1, source="policy", sender="a", **fields).model_dump_json()
        assert not Command.model_validate_json(text).request().action.is_finite()
