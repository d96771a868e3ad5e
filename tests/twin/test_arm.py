import numpy as np
import pytest

from twin_rigs import lift, twin_rig
from vitac_bringup.twin.twin import Twin
from vitac_wm.geometry import kinematics, poses
from vitac_wm.geometry.actions import Action


@pytest.fixture
def twin():
    return Twin(twin_rig(), "cuboid")


def hold(twin, action, steps=32):
    return twin.execute([action] * steps, steps)[-1].observation.state


def in_hand(twin):
    return (poses.invert(twin.sites()["tool"]) @ twin.sites()["grip"])[:3, 3]


def test_the_arm_has_the_pandas_kinematics(twin):
    for seed in range(3):
        state = twin.reset(seed).state
        reached = kinematics.forward(state.joints) @ twin.rig.arm.flange_T_tool.matrix
        assert np.allclose(reached, state.base_T_tool, atol=1e-9)


def test_it_follows_poses_and_joints_in_turn(twin):
    start = twin.reset(0).state
    pose = start.base_T_tool @ poses.from_rotvec((0.03, 0.02, -0.05), (0.2, -0.1, 0.3))
    state = hold(twin, Action(pose, 0.03))
    assert np.allclose(state.base_T_tool, pose, atol=5e-4)
    assert state.gripper_m == pytest.approx(0.03, abs=1e-4)
    joints = state.joints + np.array([0.1, -0.1, 0.1, 0.05, 0.1, -0.1, 0.3])
    assert np.allclose(hold(twin, Action(np.eye(4), 0.03, joints)).joints, joints, atol=1e-3)
    assert np.allclose(hold(twin, Action(pose, 0.03)).base_T_tool, pose, atol=5e-4)


def test_a_bump_moves_it_by_its_stiffness_and_shows_in_torques_and_wrench(twin):
    start = twin.reset(0).state
    twin.physics.bump((0, 15, 0), seconds=2.5)
    pushed = hold(twin, start.hold())
    assert pushed.base_T_tool[1, 3] - start.base_T_tool[1, 3] == pytest.approx(0.01, abs=5e-4)
    assert np.allclose(pushed.wrench[:3], (0, -15, 0), atol=0.1)
    assert twin.physics.external_torques()[0] == pytest.approx(
        15 * start.base_T_tool[0, 3], rel=0.05
    )
    after = hold(twin, start.hold())
    assert np.allclose(after.base_T_tool, start.base_T_tool, atol=5e-4)
    assert np.allclose(after.wrench, 0, atol=0.01)


def test_an_object_is_held_by_friction_and_slips_on_request(twin):
    applied = lift(twin).applied
    before = in_hand(twin)
    hold(twin, applied, 30)
    assert np.linalg.norm(in_hand(twin) - before) < 1e-4
    twin.physics.slip(0.004)
    hold(twin, applied, 15)
    assert 0.004 <= np.linalg.norm(in_hand(twin) - before) < 0.007
    hold(twin, Action(applied.base_T_tool, 0.07))
    assert twin.sites()["tip"][2, 3] < 0.02


def test_requests_pass_the_gate(twin):
    start = twin.reset(0).state
    far = poses.from_rpy((0.5, 0, 0)) @ start.base_T_tool
    (step,) = twin.execute([Action(far, 0.5)], 1)
    moved_m = np.linalg.norm((step.applied.base_T_tool - start.base_T_tool)[:3, 3])
    assert moved_m == pytest.approx(twin.rig.limits.step_m)
    assert step.requested.base_T_tool is far
