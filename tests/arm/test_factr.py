"""The leader, through the real dynamixel-sdk, against servos on a pty."""

import time
from contextlib import closing
from xml.etree import ElementTree

import numpy as np
import pytest

import dynamixels
from arm_stand_ins import leader_device
from dynamixels import CALIBRATION_POSE, GOAL_CURRENT, SIGNS, TORQUE, Dynamixels
from stand_in_rig import wait_until
from vitac_bringup.teleop import servos
from vitac_bringup.teleop.config import read_factr
from vitac_bringup.teleop.jog import jog
from vitac_bringup.teleop.law import ControlLaw
from vitac_bringup.teleop.leader import Engagement, Leader, too_far
from vitac_bringup.twin.physics import mujoco  # only after the twin has chosen its OpenGL
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics
from vitac_wm.geometry.actions import Action
from vitac_wm.rig import Rig

POSE, STILL = np.array([0.2, -0.5, 0.1, -2.0, 0.3, 1.4, 0.1, 0.3]), np.zeros(8)


def factr_at(path):
    return read_factr(Rig(leader={"driver": "factr", "options": {"config": path}}))


@pytest.fixture
def factr(tmp_path):
    return read_factr(Rig(leader=leader_device(tmp_path)))


@pytest.fixture
def bus(factr):
    bus = Dynamixels(factr.port)
    yield bus
    bus.unplug()


@pytest.fixture
def leader(factr, bus):
    with closing(Leader(factr)) as leader:
        yield leader


@pytest.fixture
def published(real_data):
    return factr_at(real_data / "factr_configs" / "franka_example.yaml")


def steady(law, *inputs):
    """The mean of two cycles, in which the dither cancels."""
    return (law.torques(*inputs) + law.torques(*inputs)) / 2


def test_the_responders_checksum_is_the_manuals():
    assert dynamixels.crc(bytes.fromhex("FF FF FD 00 01 03 00 01")) == bytes.fromhex("19 4E")


def test_gravity_friction_and_null_space_agree_with_mujoco(published):
    urdf = ElementTree.parse(published.urdf).getroot()
    for link in urdf.iter("link"):
        link[:] = link.findall("inertial")
    model = mujoco.MjModel.from_xml_string(ElementTree.tostring(urdf, "unicode"))
    data, jacobian = mujoco.MjData(model), np.zeros((6, 7))
    speeds = np.array([0.1, 0.2, -0.3, 1.0, 0, 0.5, -0.2, 0])
    data.qpos, data.qvel = POSE[:7], speeds[:7]
    mujoco.mj_forward(model, data)
    mujoco.mj_jacBody(model, data, jacobian[:3], jacobian[3:], model.nbody - 1)
    pull = -0.1 * (POSE[:7] - CALIBRATION_POSE) - 0.01 * speeds[:7]
    null_space = (np.eye(7) - np.linalg.pinv(jacobian) @ jacobian) @ pull
    gravity, law = 0.85 * data.qfrc_bias, ControlLaw(published)
    first, second = (law.torques(POSE, speeds, None, 0)[:7] for _ in range(2))
    assert np.allclose((first + second) / 2, gravity + null_space, atol=1e-5)
    sticks = np.abs(speeds[:7]) < 0.9
    assert np.allclose(np.abs(first - second) / 2, 0.6 * np.abs(gravity) * sticks, atol=1e-5)


def test_feedback_opposes_the_followers_push_and_its_grip(published):
    law, pushing = ControlLaw(published), np.arange(7.0)
    felt = steady(law, POSE, STILL, pushing, 0) - steady(law, POSE, STILL, None, 0)
    assert np.allclose(felt[:7], -3 / 94.5652173913 * pushing)
    assert law.torques(POSE, STILL, None, 0.2)[7] == pytest.approx(-0.05 * 0.2 / 0.28328611898)
    assert [law.torques(POSE, STILL, None, 1.0)[7] for _ in range(200)][-1] == -0.1


def test_the_barrier_acts_only_beyond_a_limit(real_data):
    factr = factr_at(real_data / "factr_configs" / "grav_comp_demo.yaml")
    beyond, speeds = POSE.copy(), np.array([0, 0, 0, 0.5, 0, 0, 0, -1.0])
    beyond[[3, 7]] = -0.8698, -0.2
    wide = factr.arm_teleop.model_copy(update={"arm_joint_limits_max": (4.0,) * 7})
    free = steady(
        ControlLaw(factr.model_copy(update={"arm_teleop": wide})), beyond, speeds, None, 0
    )
    barred = steady(ControlLaw(factr), beyond, speeds, np.ones(7), 1.0)
    assert np.allclose((barred - free)[:7], np.eye(7)[3] * (-0.10356 - 0.02158), atol=1e-4)
    assert barred[7] == pytest.approx(0.2 * 1.03562 + 0.04315, abs=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("frequency: 500", "frequency: 100", "controller.frequency"),
        ("gain: 0.85", "gain: .nan", "gravity_comp.gain"),
        ("XM430_W210_T", "XL330", "XM430_W210_T"),
        ("leader.urdf", "gone.urdf", "URDF is at neither"),
        ("controller:", "controller: [", "not valid YAML"),
    ],
)
def test_a_wrong_file_is_refused_with_its_place(factr, tmp_path, old, new, message):
    path = tmp_path / "leader.yaml"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(VitacError, match=message):
        factr_at(path)


def test_offsets_are_found_within_45_degrees_and_currents_follow_the_law(factr, bus, leader):
    bus.move(np.add(CALIBRATION_POSE, [0.7, -0.7, 0.3, 0.7, -0.7, 0, 0.7]))
    leader.open()
    assert bus.values(dynamixels.MODE) == [0] * 8 and bus.values(dynamixels.WATCHDOG) == [10] * 8
    bus.move(POSE[:7], trigger=0.2)
    joints, opening = leader.read()
    assert np.allclose(joints, POSE[:7], atol=1e-3) and opening == pytest.approx(0.75, abs=0.01)
    pushing = np.array([5, 5, 100, -5, 1, 1, -1.0])
    leader.push(pushing, 0)
    leader.read()
    torques = ControlLaw(factr).torques(np.append(joints, 0.2), STILL, pushing, 0)
    counts = SIGNS * torques * ([1158.73, 371.7] * 2 + [1158.73] * 4)
    assert np.allclose(bus.values(GOAL_CURRENT, "h"), counts.clip(-900, 900), atol=1)
    leader.close()
    wait_until(lambda: not any(bus.values(TORQUE) + bus.values(GOAL_CURRENT, "h")), 2)


@pytest.mark.parametrize(
    ("fault", "message"), [("silent", "5 does not answer"), ("overloaded", "5 has shut down")]
)
def test_a_failed_servo_is_never_read_as_an_angle(bus, leader, fault, message):
    leader.open()
    leader.read()
    leader.push(None, 0)
    setattr(bus, fault, [5])
    with pytest.raises(VitacError, match=message):
        leader.read()
    leader.close()
    wait_until(lambda: not any(bus.values(TORQUE) + bus.values(GOAL_CURRENT, "h")), 2)


def test_after_an_unplug_it_reopens_with_the_same_offsets(bus, leader):
    leader.open()
    bus.unplug()
    with pytest.raises(VitacError, match="unplugged"):
        leader.read()
    leader.close()
    with pytest.raises(VitacError, match="dialout"):
        leader.open()
    bus.move(fallen := [1.5, 1.2, -2.0, -0.4, 2.0, 3.5, -2.5], turns=-1)
    bus.plug_in()
    leader.open()
    assert np.allclose(leader.read()[0], fallen, atol=1e-3)


def test_a_stall_that_trips_the_watchdog_is_a_fault(leader):
    leader.open()
    leader.read()
    time.sleep(0.25)
    with pytest.raises(VitacError, match="watchdog"):
        leader.push(None, 0)


def test_torque_stays_off_when_a_servo_is_not_what_it_should_be(bus, leader):
    bus.deaf = [2]
    with pytest.raises(VitacError, match="2 refused a setting"):
        leader.open()
    leader.close()
    bus.tables[1][:2] = (1220).to_bytes(2, "little")
    with pytest.raises(VitacError, match="2 is model 1220"):
        leader.open()
    assert not any(bus.values(TORQUE))


def test_the_probe_writes_nothing_and_names_the_fix(factr, bus, leader, tmp_path, monkeypatch):
    monkeypatch.setattr(servos, "USB_SERIAL", tmp_path)
    timer = tmp_path / factr.port.resolve().name / "latency_timer"
    timer.parent.mkdir()
    timer.write_text("16\n")
    with pytest.raises(VitacError, match="echo 1 "):
        servos.probe(factr)
    timer.write_text("1\n")
    assert servos.probe(factr, 5).latency_timer_ms == 1 and bus.writes == 0
    leader.open()
    with pytest.raises(VitacError, match="no other program"):
        servos.probe(factr)


def test_the_follower_engages_only_nearby_and_from_where_it_is():
    follower, leader = np.zeros(7), np.full(7, 0.2)
    assert not too_far(leader, follower)
    assert "joint 4 by -40°" in too_far(0.7 * np.eye(7)[3], follower)
    engagement = Engagement(leader, follower, 10.0)
    path = [engagement.joints(leader, 10 + time_s)[0] for time_s in (0, 0.1, 1, 2, 5)]
    assert path == pytest.approx([0, 0.0012, 0.1, 0.2, 0.2], abs=1e-4)


def test_a_resting_trigger_does_not_drop_a_grasp():
    engagement = Engagement(np.zeros(7), np.zeros(7), 0.0)
    for asked, grips in ((1.0, False), (0.6, False), (0.32, False), (0.1, True), (1.0, True)):
        engagement.watch_trigger(asked, 0.3)
        assert engagement.grips == grips


@pytest.mark.parametrize(
    ("asked", "measured", "grips"),
    [(1.0, 0.97, False), (1.0, 1.0, True), (0.0, 0.3, False), (0.28, 0.3, True), (0, -0.01, True)],
)
def test_the_trigger_never_takes_the_gripper_by_widening_it(asked, measured, grips):
    engagement = Engagement(np.zeros(7), np.zeros(7), 0.0)
    engagement.watch_trigger(asked, measured)
    assert engagement.grips == grips


def test_jogging_keys_do_not_pile_up_and_turn_the_tool_in_place():
    start = Action(kinematics.forward(kinematics.HOME), 0.04)
    moved = jog(start, "uuuu5ikc", 0.085)
    assert np.allclose((moved.base_T_tool - start.base_T_tool)[:3, 3], (0, 0, 0.004))
    assert moved.gripper_m == 0 and not np.allclose(moved.base_T_tool[0], start.base_T_tool[0])
