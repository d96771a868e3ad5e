"""The gate on a clock of our own, with an arm that is wherever the test says."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vitac_bringup.arm import Reading
from vitac_bringup.gate import Gate, Request
from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.twin import Twin
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics, poses
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.geometry.limits import Limits

LIMITS, PERIOD_S = Limits(), 1 / 15
TICK_S = PERIOD_S / 12
TOOL = poses.from_rpy((0, 0, 0.16))
HOME = RobotState(kinematics.forward(kinematics.HOME) @ TOOL, 0.04, kinematics.HOME, np.zeros(6))
generators = st.integers(0, 2**32).map(np.random.default_rng)


class Bench:
    def __init__(self, source="policy", enabled=True, follows=True, **options):
        self.gate, self.source, self.follows = Gate(LIMITS, HOME, **options), source, follows
        self.state, self.now_s, self.lives, self.fresh, self.trouble = HOME, 0.0, True, True, ""
        self.tick()
        if enabled:
            self.gate.enable(source)

    def send(self, action, **changes):
        request = Request(self.source, "me", self.gate.grant, action)
        return self.gate.hear(replace(request, **changes), self.now_s)

    def tick(self, count=1, seconds=TICK_S):
        for _ in range(count):
            self.now_s += seconds
            if self.lives:
                self.send(None)
            reading = Reading(self.state, np.zeros(7)) if self.fresh else None
            self.gate.see(reading, self.trouble, self.now_s)
            target = self.gate.advance(self.now_s, seconds)
            if self.follows:
                self.state = self.state.sent_to(target)
        return target


def moved(*shift, gripper_m=0.04):
    return Action(poses.from_rpy(shift) @ HOME.base_T_tool, gripper_m)


def is_at(action, state):
    return np.array_equal(action.base_T_tool, state.base_T_tool)


@settings(max_examples=40)
@given(generators, st.sampled_from(["policy", "leader"]), st.booleans())
def test_no_sequence_of_commands_at_any_rate_leaves_the_limits(rng, source, by_joints):
    bench = Bench(source, ramp_s=0)
    before = bench.gate.target
    for _ in range(4):
        pose = poses.from_rotvec(rng.normal(0, 1, 3), rng.normal(0, 1, 3))
        wild = Action(pose, rng.normal(), rng.normal(0, 3, 7) if by_joints else None)
        for _ in range(25):
            for _ in range(rng.integers(3)):
                bench.send(wild)
            steps = rng.uniform(0, 1)
            target = bench.tick(seconds=steps * PERIOD_S)
            step, at = poses.invert(before.base_T_tool) @ target.base_T_tool, target.base_T_tool
            assert np.linalg.norm(step[:3, 3]) <= steps * LIMITS.step_m + 1e-9
            assert np.linalg.norm(poses.rotvec(step)) <= steps * LIMITS.step_rad + 1e-9
            if target.joints is not None:
                at, joints = kinematics.forward(target.joints) @ TOOL, target.joints
                earlier = HOME.joints if before.joints is None else before.joints
                assert np.abs(joints - earlier).max() <= steps * LIMITS.joint_step_rad + 1e-9
                assert np.allclose(joints, joints.clip(LIMITS.joint_min_rad, LIMITS.joint_max_rad))
            at = at[:3, 3]
            assert np.allclose(at, at.clip(LIMITS.workspace_min_m, LIMITS.workspace_max_m))
            assert 0 <= target.gripper_m <= LIMITS.gripper_max_m
            before = target
    assert bench.gate.holder and not is_at(before, HOME)


@settings(max_examples=25)
@given(generators)
def test_a_step_within_the_limits_passes_unchanged_and_is_interpolated(rng):
    bench, shift = Bench(ramp_s=0, follows=False), np.zeros(3)
    for _ in range(3):
        start, shift = shift, shift + rng.uniform(-0.01, 0.01, 3)
        bench.send(wish := moved(*shift))
        assert np.allclose(bench.tick(6).base_T_tool, moved(*(start + shift) / 2).base_T_tool)
        assert is_at(bench.gate.applied, wish)
        assert np.allclose(bench.tick(6).base_T_tool, wish.base_T_tool)


def test_a_leader_within_the_limits_passes_at_once():
    bench = Bench("leader", ramp_s=0)
    bench.send(wish := Action(np.eye(4), 0.02, HOME.joints + 0.001))
    assert np.array_equal(bench.tick().joints, wish.joints)


@pytest.mark.parametrize("source", ["policy", "leader"])
def test_one_far_command_is_not_chased(source):
    bench = Bench(source, ramp_s=0)
    bench.send(moved(0, 0.3, 0))
    assert 0.019 < bench.tick(100).base_T_tool[1, 3] < 0.022


def test_joint_control_after_a_pose_starts_where_the_arm_is():
    bench = Bench(ramp_s=0, follows=False)
    bench.send(moved(0, 0, -0.015))
    bench.tick(12)
    bench.send(Action(np.eye(4), 0.04, HOME.joints + 0.001))
    target = bench.tick(13)
    assert np.allclose(target.base_T_tool, kinematics.forward(target.joints) @ TOOL)


def test_enabling_ramps_from_the_measured_pose():
    bench = Bench("leader", enabled=False)
    bench.state = replace(HOME, base_T_tool=moved(0.1, 0, 0).base_T_tool)
    bench.tick()
    bench.gate.enable("leader")
    assert not bench.gate.drives
    sideways = [bench.send(moved(0.1, 0.4, 0)) and bench.tick().base_T_tool for _ in range(100)]
    assert np.allclose(sideways[0], moved(0.1, 0, 0).base_T_tool, atol=1e-4)
    speeds = np.diff([pose[1, 3] for pose in sideways]) / TICK_S
    assert speeds[0] < 0.01 and np.diff(speeds).max() < 0.01 and speeds[-1] == pytest.approx(0.3)


def test_only_the_holder_with_the_present_grant_moves_the_arm():
    bench = Bench()
    old = bench.gate.grant
    bench.send(moved(0.01, 0, 0))  # still pending at the stop
    bench.gate.stop("stopped")
    assert not bench.send(moved(0.01, 0, 0))
    bench.gate.enable("policy")
    for changes in ({"grant": old}, {"grant": ""}, {"sender": "other", "source": "keyboard"}):
        assert not bench.send(moved(0.01, 0, 0), **changes)
    with pytest.raises(VitacError, match="the policy has the arm"):
        bench.gate.enable("keyboard")
    assert is_at(bench.tick(20), HOME) and not bench.gate.drives


def test_a_refused_enabling_is_forgotten():
    bench = Bench(enabled=False)
    with pytest.raises(VitacError, match="0 are heard"):
        bench.gate.enable("leader")
    bench.send(None, sender="second")
    with pytest.raises(VitacError, match="2 are heard"):
        bench.gate.enable("policy")
    bench.trouble = "reflex"
    bench.tick(20)
    with pytest.raises(VitacError, match="reflex"):
        bench.gate.enable("policy")
    bench.trouble = ""
    bench.tick()
    assert bench.gate.state == "disabled" and not bench.send(moved(0.01, 0, 0))


NAN_WRENCH = replace(HOME, wrench=np.full(6, np.nan))


@pytest.mark.parametrize(
    ("inject", "reason"),
    [
        (lambda b: setattr(b, "lives", False), "fell silent"),
        (lambda b: setattr(b, "fresh", False), "stale"),
        (lambda b: setattr(b, "state", NAN_WRENCH), "stale"),
        (lambda b: setattr(b, "trouble", "reflex"), "reflex"),
        (lambda b: b.send(moved(np.nan, 0, 0)), "not a number"),
        (lambda b: b.send(moved(0, 0, 0, gripper_m=np.inf)), "not a number"),
        (lambda b: b.send(None, trouble="unplugged"), "unplugged"),
    ],
)
def test_a_fault_holds_the_measured_pose_within_100_ms_and_keeps_the_grasp(inject, reason):
    bench = Bench(ramp_s=0, follows=False)
    bench.send(moved(0.015, 0, 0, gripper_m=0.0))
    assert not is_at(bench.tick(12), HOME)
    grant = bench.gate.grant
    inject(bench)
    held = bench.tick(int(0.1 / TICK_S) - 1)
    assert is_at(held, HOME) and held.gripper_m == 0.0 and reason in bench.gate.reason
    bench.lives, bench.fresh, bench.state, bench.trouble = True, True, HOME, ""
    bench.tick()
    bench.send(moved(0.015, 0, 0), grant=grant)
    assert is_at(bench.tick(12), HOME) and bench.gate.state == "disabled"


def test_waiting_for_a_chunk_keeps_the_target_and_resumes():
    bench = Bench(ramp_s=0, follows=False)
    bench.send(pressing := moved(0, 0, -0.01))
    assert is_at(bench.tick(200), pressing) and bench.gate.state == "waiting"
    bench.send(moved(0, 0, 0, gripper_m=0.08), grips=False)
    assert bench.tick().gripper_m == 0.04 and bench.gate.state == "following"


def test_an_arm_that_is_stuck_with_no_force_reading_is_not_wound_up():
    bench = Bench(ramp_s=0, follows=False)
    ahead_m = [bench.send(moved(0, 0.3, 0)) and bench.tick().base_T_tool[1, 3] for _ in range(200)]
    assert 0.09 < max(ahead_m) < 0.11 and "does not follow" in bench.gate.reason


def test_a_pose_that_takes_a_joint_past_its_limit_stops_the_arm():
    bench = Bench(follows=False)
    bench.send(moved(0.01, 0, 0))
    bench.state = replace(HOME, joints=np.append(HOME.joints[:6], 2.95))
    assert is_at(bench.tick(), HOME) and "joint" in bench.gate.reason


def test_homing_is_slow_drops_commands_and_ends_with_a_new_grant():
    bench, home = Bench("leader"), HOME.joints + 0.15
    grant = bench.gate.grant
    bench.gate.go_home(home)
    path = [HOME.joints]
    while bench.gate.state == "homing":
        assert not bench.send(moved(0, 0.1, 0), grant=grant) and len(path) < 1000
        path.append(bench.tick().joints)
    assert np.array_equal(bench.tick(20).joints, home)
    assert np.abs(np.diff(path, axis=0)).max() / TICK_S <= 0.601
    assert bench.gate.state == "waiting" and bench.gate.grant not in ("", grant)


def test_homing_obeys_the_limits():
    bench = Bench(enabled=False)
    with pytest.raises(VitacError, match="outside the joint limits"):
        bench.gate.go_home(np.zeros(7))
    bench.gate.go_home(np.append(1.5, HOME.joints[1:]))
    assert bench.tick(900).base_T_tool[0, 3] >= 0.25 and "bars the way" in bench.gate.reason


@pytest.mark.parametrize("by_joints", [False, True])
def test_the_twin_presses_on_its_table_up_to_the_force_limit_and_backs_away(by_joints):
    limits = Limits(workspace_min_m=(0.25, -0.4, -0.3), force_n=15)
    rig = load_rig("twin").model_copy(update={"limits": limits, "streams": {}})
    twin = Twin(rig, "cuboid")
    start = twin.reset(3).state

    def forces_on_the_way(shift_m, count):
        for _ in range(count):
            pose, joints = poses.from_rpy((0, 0, shift_m)) @ twin.target.base_T_tool, None
            if by_joints:
                flange = pose @ poses.invert(rig.arm.flange_T_tool.matrix)
                joints = kinematics.inverse(flange, start.joints)
            state = twin.execute([Action(pose, 0.0, joints)], 1)[0].observation.state
            yield np.linalg.norm(state.wrench[:3])

    pressing = list(forces_on_the_way(-0.002, 100))
    assert 15 < pressing[-1] <= max(pressing) < 30
    assert list(forces_on_the_way(0.004, 10))[-1] < 1
