"""The sources' ends of the gate, over DDS, in one process. No test here needs real time."""

import os
import pty
import termios
import tty
from types import SimpleNamespace

import numpy as np
import pytest

from arm_stand_ins import franka_rig
from stand_in_rig import wait_until
from vitac_bringup.arm import Reading
from vitac_bringup.gate import Gate
from vitac_bringup.teleop import leader
from vitac_ros import arm_keys, gated_arm
from vitac_ros.arm_keys import ArmKeys
from vitac_ros.gate_link import GateLink
from vitac_ros.gated_arm import GatedArm
from vitac_ros.keys import keyboard
from vitac_ros.node import connect, spin_once
from vitac_ros.nodes import leader as leader_node
from vitac_ros.nodes import policy
from vitac_ros.triggers import TriggerClient
from vitac_wm.episodes import Observation, Step
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.rig.schema import Controller

FOR_EVER_S = 1e4
HOME, START = kinematics.HOME, kinematics.HOME + 0.05


class Lab:
    """An arm that is at once wherever it is sent, behind a gate that waits for ever."""

    trouble = ""

    def __init__(self, stack, namespace):
        self.rig = rig = franka_rig(namespace=namespace)
        self.node = stack.enter_context(connect(rig, "arm"))
        pose = kinematics.forward(HOME) @ rig.arm.flange_T_tool.matrix
        self.state, self.sources = RobotState(pose, 0.0, HOME, np.zeros(6)), []
        self.gate = Gate(rig.limits, self.state, patience_s=FOR_EVER_S, ramp_s=0)
        self._arm = GatedArm(self.node, rig, self, self.gate, lambda: START)

    def read(self):
        return Reading(self.state, np.ones(7))

    def command(self, target):
        self.state = self.state.sent_to(target)

    def controller(self, target):
        return Controller(mode="position")

    def recover(self):
        raise VitacError("no fault")

    def tick(self, count=1):
        for _ in range(count):
            for source in self.sources:
                source()
            self._arm.listen()
            self._arm.sense()
            self._arm.act(0.02)
            self._arm.report(1)
            spin_once(self.node, 0.002)

    def until(self, condition):
        wait_until(lambda: self.tick() or condition())

    def refusal(self, source):
        try:
            self.gate.enable(source)
        except VitacError as error:
            return str(error)
        return ""

    def is_at(self, joints):
        return np.allclose(self.state.joints, joints)


@pytest.fixture
def lab(stack, namespace, monkeypatch):
    monkeypatch.setattr(leader_node, "STALE_S", FOR_EVER_S)
    monkeypatch.setattr(arm_keys, "LONGEST_STALL_S", FOR_EVER_S)
    return Lab(stack, namespace)


def test_a_leader_is_followed_only_from_nearby_and_after_an_enabling(lab, monkeypatch):
    monkeypatch.setattr(leader, "BLEND_S", 0.05)
    hand = SimpleNamespace(joints=HOME + 0.5, felt=None, close=lambda: None)
    hand.read = lambda: (hand.joints, 1.0)
    hand.push = lambda external, grip: setattr(hand, "felt", external)
    node = leader_node.LeaderNode(lab.node, lab.rig, hand)
    lab.sources.append(node.cycle)
    lab.until(lambda: "bring the leader" in lab.refusal("leader"))
    hand.joints = HOME + 0.02
    lab.tick(20)
    assert not lab.gate.drives and hand.felt is None
    lab.until(lambda: not lab.refusal("leader"))
    lab.until(lambda: lab.is_at(HOME + 0.02))
    assert hand.felt.tolist() == [1] * 7 and not lab.gate.grips

    lab.gate.go_home(START)
    hand.joints = START + 0.3
    lab.until(lambda: lab.gate.grant and hand.felt is None)
    lab.tick(20)
    assert lab.is_at(START) and lab.gate.state == "waiting"
    hand.joints = START + 0.02
    lab.until(lambda: lab.is_at(START + 0.02))
    lab.tick()

    node.drop_out("servo 3 does not answer")
    hand.joints = START
    lab.until(lambda: "servo 3" in lab.gate.reason)
    lab.tick(20)
    assert lab.is_at(START + 0.02) and lab.gate.state == "disabled"


def test_a_policy_that_starts_late_does_not_use_a_later_enabling(lab, monkeypatch):
    def act(observation):
        return [Action(np.eye(4), 0.0, HOME + 0.01)] if observation.step == 0 else []

    def next_steps(self, whole):
        while meanwhile:
            meanwhile.pop()()
        return [Step(Observation({}, lab.state, time_ns=2**62))]

    def enable():
        lab.gate.stop("stopped by the operator")
        lab.until(lambda: not lab.refusal("policy"))
        lab.until(lambda: link.poll() == lab.gate.grant)

    monkeypatch.setattr(policy, "load_policy", lambda *_: SimpleNamespace(act=act))
    monkeypatch.setattr(policy.RigEnvironment, "next_steps", next_steps)
    monkeypatch.setattr(policy.RigEnvironment, "waited", lambda _: [])
    link, meanwhile = GateLink(lab.node, lab.rig, "policy"), [enable]
    settings = policy.Settings(policy="a:b", task="", instruction="", failures=0, plan_listeners=0)
    run = policy.PolicyNode(lab.node, lab.rig, settings, link)._run
    lab.sources.append(link.beat)
    enable()
    with pytest.raises(VitacError, match="does not have the arm"):
        run()  # while it waits for a camera, the operator gives up and enables again
    with pytest.raises(VitacError, match="still busy"):
        run()
    lab.tick(20)
    assert not lab.gate.drives
    enable()
    run()
    lab.until(lambda: lab.is_at(HOME + 0.01))


def test_pasted_and_late_keys_move_nothing(lab, monkeypatch):
    keys = ArmKeys(lab.node, lab.rig, "keyboard", lambda: None)
    with keys.at_hand():
        lab.sources.append(lambda: keys.update("", False))
        keys.update("echo hi", False)
        lab.tick(20)
        assert not (lab.gate.drives or lab.gate.holder)
        lab.until(lambda: keys.update("e", False) or keys.is_enabled)
        keys.update("no", False)
        lab.tick(20)
        assert not (lab.gate.drives or lab.gate.grips)
        lab.until(lambda: keys.update("o", False) or lab.gate.grips)
        assert lab.gate.applied.gripper_m == 0.085

        with monkeypatch.context() as stall:
            stall.setattr(arm_keys, "LONGEST_STALL_S", -1)
            keys.update("h", False)
        lab.until(lambda: lab.gate.reason == "stopped by the operator")
        lab.tick(20)
        assert lab.is_at(HOME)


def test_a_call_that_waited_for_a_stalled_arm_is_refused(lab, monkeypatch):
    monkeypatch.setattr(gated_arm, "STALL_IN_PATIENCES", -1)
    with pytest.raises(VitacError, match="was busy"):
        TriggerClient(lab.node, "gate/home").call()
    assert lab.gate.state != "homing"


def test_no_control_key_freezes_the_stop_key(stack, monkeypatch):
    master, device = pty.openpty()
    stack.callback(os.close, master)
    monkeypatch.setattr("sys.stdin", stack.enter_context(os.fdopen(device)))
    with keyboard() as keys:
        os.write(master, b"\x13\x1ax")  # Ctrl-S and Ctrl-Z, which the terminal would act on
        typed = []
        wait_until(lambda: typed.extend(keys.pressed()) or "x" in typed)
        assert typed == ["\x13", "\x1a", "x"]
    assert termios.tcgetattr(device)[tty.IFLAG] & termios.IXON
