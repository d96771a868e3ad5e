"""franky-sim, a leader on a pty, and `vitac` on a terminal: for tests and the benchmark."""

import json
import os
import pty
import select
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import yaml

from dynamixels import CALIBRATION_POSE
from stand_in_rig import wait_until
from vitac_wm.rig import Rig, standard_rig

FCI = "127.0.0.1", 1337
SIM_START = (0, 0, 0, -1.57, 0, 1.57, 0.785)
# A leader of our own making, in FACTR's format.
FACTR = {
    "dynamixel": {
        "dynamixel_port": "usb-leader",
        "servo_types": ["XC330_T288_T", "XM430_W210_T"] * 2 + ["XC330_T288_T"] * 4,
        "joint_signs": [1, 1, 1, -1, 1, -1, 1, -1],
    },
    "arm_teleop": {
        "leader_urdf": "leader.urdf",
        "arm_joint_limits_min": [-2.8, -1.7, -2.8, -3.0, -2.8, 0.0, -2.8],
        "arm_joint_limits_max": [2.8, 1.7, 2.8, -0.2, 2.8, 3.7, 2.8],
        "arm_joint_limits_safety_margin": 0.1,
        "initialization": {"calibration_joint_pos": list(CALIBRATION_POSE)},
    },
    "gripper_teleop": {"actuation_range": 0.8},
    "controller": {
        "frequency": 500,
        "gravity_comp": {"enable": True, "gain": 0.85},
        "static_friction_comp": {"enable_speed": 0.9, "gain": 0.6},
        "null_space_regulation": {"kp": 0.1, "kd": 0.01, "null_space_joint_target": [0.0] * 7},
        "joint_limit_barrier": {"kp": 1.0, "kd": 0.04},
        "torque_feedback": {"enable": True, "gain": 3.0, "motor_scalar": 94.6, "damping": 0},
        "gripper_feedback": {"enable": True, "gain": 0.28, "ema_beta": 0.95},
    },
}
LINK = """<link name="link{n}"><inertial><origin xyz="0.01 0 0.03"/><mass value="0.05"/>
<inertia ixx="1e-5" iyy="1e-5" izz="1e-5" ixy="0" ixz="0" iyz="0"/></inertial></link>
<joint name="joint{n}" type="revolute"><parent link="link{before}"/><child link="link{n}"/>
<origin xyz="0.01 0 0.06"/><axis xyz="{axis}"/>
<limit lower="-4" upper="4" effort="1" velocity="7"/></joint>"""


def leader_device(folder, **options):
    axes = "0 1 0", "0 0 1"
    links = "".join(LINK.format(n=n, before=n - 1, axis=axes[n % 2]) for n in range(1, 8))
    (folder / "leader.urdf").write_text(f'<robot name="l"><link name="link0"/>{links}</robot>')
    (folder / "leader.yaml").write_text(yaml.safe_dump(FACTR))
    places = {"config": str(folder / "leader.yaml"), "port": str(folder / "port")}
    return {"driver": "factr", "options": places | options}


def franka_rig(options=None, **changes):
    rig = standard_rig("lab", 15, {}, step_delay_s=0.05).model_dump()
    rig["arm"] |= {
        "driver": "franka",
        "options": {"address": FCI[0], "realtime": False, **(options or {})},
        "flange_T_tool": {"translation": (0, 0, 0.16)},
    }
    return Rig.model_validate(rig | {"gripper": {}} | changes)


def start(stack, *command, **streams):
    process = subprocess.Popen(list(map(str, command)), **streams)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def franky_sim(stack):
    assert os.environ.get("VITAC_ISOLATED"), "franky-sim listens on every interface"
    program = Path(sys.executable).with_name("franky-sim")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = start(stack, program, "--simulator", "mujoco", "--hostname", FCI[0], **quiet)
    listening = f"0100007F:{FCI[1]:04X} 00000000:0000 0A"
    wait_until(lambda: listening in Path("/proc/self/net/tcp").read_text())
    return process


def fci_listener():
    """For playing an arm that franky-sim cannot be."""
    return socket.create_server(FCI)


class Hand:
    """Moves a leader that answers from a process of its own."""

    def __init__(self, stack, folder):
        self._orders, self._report = folder / "orders.json", folder / "servos.json"
        self.move(CALIBRATION_POSE)
        program = Path(__file__).with_name("dynamixels.py")
        start(stack, sys.executable, program, folder / "port", self._orders, self._report)
        wait_until(self._report.exists)

    def move(self, joints, **more):
        draft = self._orders.with_suffix(".new")
        draft.write_text(json.dumps({"joints": list(joints), **more}))
        draft.replace(self._orders)

    def feels(self, what):
        return json.loads(self._report.read_text())[what]


class Operator:
    """Runs `vitac record`, or `compare`, on a terminal."""

    def __init__(self, stack, rig, folder, *arguments, command="record"):
        (folder / "rig.yaml").write_text(rig.model_dump_json())
        self.out, self.screen, self._read = folder / "episodes", "", 0
        self._keyboard, device = pty.openpty()
        stack.callback(os.close, self._keyboard)
        stack.callback(os.close, device)
        words = sys.executable, "-m", "vitac_cli", command, folder / "rig.yaml", *arguments
        terminal = {"stdin": device, "stdout": device, "stderr": device, "cwd": folder}
        self.process = start(stack, *words, "--out", self.out, **terminal)

    def read(self, seconds=0.05):
        if select.select([self._keyboard], [], [], seconds)[0]:
            self.screen += os.read(self._keyboard, 65536).decode(errors="replace")

    def sees(self, text, seconds):
        deadline = time.monotonic() + seconds
        while text not in self.screen[self._read :]:
            if time.monotonic() > deadline:
                return False
            self.read()
        self._read = self.screen.index(text, self._read) + len(text)
        return True

    def press(self, keys, answer=""):
        os.write(self._keyboard, keys.encode())
        assert self.sees(answer, 60), self.screen

    def insist(self, key, answer):
        """For a key that is refused until the rig is up."""
        for _ in range(40):
            os.write(self._keyboard, key.encode())
            if self.sees(answer, 1.0):
                return
        raise AssertionError(self.screen)

    def wait_for(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.screen
            self.read()

    def quit(self, key="q"):
        self.press(key)
        self.wait_for(lambda: self.process.poll() is not None)
        assert self.process.returncode == 0 and "Traceback" not in self.screen, self.screen


def node_of(operator, name):
    family = psutil.Process(operator.process.pid).children(recursive=True)
    return next(process for process in family if f"vitac_ros.nodes.{name}" in process.cmdline())
