"""`vitac init` and `vitac doctor`."""

import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from arm_stand_ins import Hand, leader_device
from fake_devices import bench_fixture, bus_fixture  # noqa: F401
from robotiq_responder import Responder
from stand_in_rig import StandInRig, small_rig
from vitac_bringup.devices import franka, linux
from vitac_bringup.devices.cameras import camera_of, realsense
from vitac_bringup.rigs.finding import init_rig
from vitac_ros.doctor import arms, computer
from vitac_wm.errors import VitacError
from vitac_wm.rig import Rig, read_rig

ODD_NAME = 'Cam_#1:_"{x}"_é'
# Publishes as a driver does that was started without ViTac's profile.
BARE_DRIVER = """
import sys, rclpy, sensor_msgs.msg
rclpy.init()
node = rclpy.create_node("their_driver")
node.create_publisher(sensor_msgs.msg.Image, sys.argv[1], 1)
rclpy.spin(node)
"""


def test_init_writes_what_is_attached(tmp_path, bus, bench, monkeypatch):
    monkeypatch.setattr(realsense, "attached", lambda: {"001234": None})
    bus.video("Intel_R__RealSense_TM__Depth_Camera_435_99")
    bus.video("Technologies__Inc._ZED-M")
    bus.video("Xense_OG000123")
    bus.usb("3938:1300")
    bus.video("Arducam_Technology_Co.__Ltd._GelSight_Mini_R0B_28F0-K4RW_28F0K4RW")
    webcam = bus.video(ODD_NAME)
    for name in ("usb-FTDI_USB__-__Serial_Converter_A", "usb-FTDI_USB_TO_RS-485_B"):
        (port := linux.SERIAL_BY_ID / name).touch()
    rig = read_rig(init_rig(tmp_path / "rig.yaml", bench.python))
    assert {r: (s.driver, next(iter(s.options.values()))) for r, s in rig.streams.items()} == {
        "main": ("realsense", "001234"),
        "wrist": ("zed", "123"),
        "tactile_left": ("xense", "OG000123"),
        "tactile_right": ("gelsight", "28F0-K4RW"),
        "camera_2": ("uvc", str(webcam)),
    }
    assert all(camera_of(role, stream) for role, stream in rig.streams.items())
    assert rig.gripper.options["port"] == str(port) and not rig.arm.options and not rig.leader
    with pytest.raises(VitacError, match="exists already"):
        init_rig(tmp_path / "rig.yaml")
    monkeypatch.setitem(sys.modules, "pyzed.sl", None)
    assert read_rig(init_rig(tmp_path / "b.yaml")).streams["wrist"].driver == "zed_uvc"


def test_doctor_on_a_new_rig_file(vitac, tmp_path, bench, namespace):
    """A fault in one device hides no other, and nothing moves."""
    vitac("init", path := tmp_path / "rig.yaml", "--xense-python", bench.python)
    text = (
        path.read_text().replace("/vitac ", f"{namespace} ").replace("port:", f"port: {path}.tty")
    )
    for serial in ("007", "123", "OG000123"):
        text = text.replace("serial:  #", f"serial: {serial} #", 1)
    path.write_text(text.replace("[1280, 720]", "[672, 376]"))
    with Responder(tmp_path / "rig.yaml.tty") as hand:
        arguments = path, "--json", "--seconds", 1, "--out", tmp_path / "a" / "b"
        report = json.loads(vitac("doctor", *arguments, code=1).stdout)
        assert hand.frames and not hand.writes
        assert "active already" in vitac("activate", path).stdout
    said = {check["name"]: f"{check['level']}: {check['text']}" for check in report["checks"]}
    assert said["arm"].startswith("failure: arm.options: address")
    assert said["main"].startswith("failure: RealSense 007 is not attached (found: none)")
    assert said["tactile_right"].startswith("failure: streams.tactile_right.options: serial")
    # A loaded machine may make them slow.
    assert all(" Hz" in said[name] for name in ("wrist", "tactile_left", "gripper")), said
    assert "vitac calibrate capture RIG --camera wrist" in said["wrist pose"]
    assert not report["passed"] and not (tmp_path / "a").exists()


@pytest.mark.long
def test_doctor_finds_other_peoples_faults(vitac, stack, tmp_path, namespace):
    lab = StandInRig(stack, tmp_path, small_rig(namespace))
    lab.set_faults(main="frozen")
    lab.drivers(only=["main", "joints"])
    lab.let_pass(0.1)
    command = [sys.executable, "-c", BARE_DRIVER, lab.rig.resolve("left/image_raw")]
    local = os.environ | {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
    stack.callback(stack.enter_context(subprocess.Popen(command, env=local)).terminate)
    (path := tmp_path / "rig.yaml").write_text(lab.rig.model_dump_json())
    lines = vitac("doctor", path, "--seconds", 1, code=1).stdout.splitlines()
    said = "\n".join(" ".join(line.split()) for line in lines)
    assert "failure main is frozen" in said and "failure pose is missing" in said
    assert "failure tactile_left comes from their_driver, whose 0.5 MB" in said
    assert said.count("of shared memory loses frames") == 1


def test_a_small_or_slow_computer(tmp_path, monkeypatch):
    monkeypatch.setattr(computer, "DISK_TRIAL_BYTES", 1)
    for free, bytes_per_s, words in [(1e18, 1e12, "use an SSD"), (1e9, 1e8, "nearly full")]:
        monkeypatch.setattr(shutil, "disk_usage", lambda _, n=free: SimpleNamespace(free=n))
        check = computer.disk(tmp_path, bytes_per_s)
        assert check.level == "failure" and words in check.text and not list(tmp_path.iterdir())
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=64e6))
    assert "--shm-size" in computer.shared_memory(Rig()).text
    monkeypatch.setattr(computer, "REALTIME_FLAG", tmp_path / "realtime")
    rig = Rig(arm={"driver": "franka"})
    assert "PREEMPT_RT" in next(computer.real_time(rig)).text
    (tmp_path / "realtime").write_text("1\n")
    assert next(computer.real_time(rig)).level == "ok"


@pytest.mark.parametrize(
    "mode, effector_z, force_n, levels",
    [
        ("Idle", 0.16, 1.0, ["ok", "ok", "ok"]),
        ("UserStopped", 0.1034, 9.0, ["failure", "warning", "failure"]),
    ],
)
def test_the_arms_tool_and_payload(monkeypatch, namespace, mode, effector_z, force_n, levels):
    effector = np.eye(4)
    effector[2, 3] = effector_z
    found = franka.FrankaProbe(1000, mode, "", effector, 0.9, 0, force_n)
    monkeypatch.setattr(franka, "probe", lambda _: found)
    arm = {"driver": "franka", "flange_T_tool": {"translation": (0, 0, 0.16)}}
    rig = Rig(namespace=namespace, arm=arm | {"options": {"address": "127.0.0.1"}})
    assert [check.level for check in arms.arm(rig)] == levels


def test_the_leaders_port_and_rate(stack, monkeypatch, namespace, tmp_path):
    rig = Rig(namespace=namespace, leader=leader_device(tmp_path))
    (check,) = arms.leader(rig)
    assert check.level == "failure" and str(tmp_path / "port") in check.text
    Hand(stack, tmp_path)
    for least_hz, level in ((1e9, "failure"), (1, "ok")):
        monkeypatch.setattr(arms, "LEAST_LEADER_HZ", least_hz)
        (check,) = arms.leader(rig)
        assert check.level == level and "reads a second" in check.text
