import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vitac_wm.geometry import kinematics, poses
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.geometry.limits import Limits, limit

LIMITS = Limits()
HOME = RobotState(kinematics.forward(kinematics.HOME), 0.04, kinematics.HOME, np.zeros(6))
generators = st.integers(0, 2**32).map(np.random.default_rng)


@given(generators, st.booleans())
def test_no_sequence_of_commands_leaves_the_limits(rng, by_joints):
    state = HOME
    for _ in range(3):
        pose = poses.from_rotvec(rng.normal(0, 1, 3), rng.normal(0, 1, 3))
        wild = Action(pose, rng.normal(), rng.normal(0, 3, 7) if by_joints else None)
        for _ in range(6):
            applied = limit(wild, state, LIMITS)
            step, at = (
                poses.invert(state.base_T_tool) @ applied.base_T_tool,
                applied.base_T_tool[:3, 3],
            )
            assert np.linalg.norm(step[:3, 3]) <= LIMITS.step_m + 1e-9
            assert np.linalg.norm(poses.rotvec(step)) <= LIMITS.step_rad + 1e-9
            assert np.allclose(at, at.clip(LIMITS.workspace_min_m, LIMITS.workspace_max_m))
            assert 0 <= applied.gripper_m <= LIMITS.gripper_max_m
            if by_joints:
                assert np.abs(applied.joints - state.joints).max() <= LIMITS.joint_step_rad + 1e-9
            state = state.sent_to(applied)


@given(generators)
def test_a_command_within_the_limits_passes_unchanged(rng):
    pose = HOME.base_T_tool @ poses.from_rotvec(
        rng.uniform(-0.005, 0.005, 3), rng.uniform(-0.05, 0.05, 3)
    )
    assert np.array_equal(limit(Action(pose, 0.02), HOME, LIMITS).base_T_tool, pose)
    joints = HOME.joints + rng.uniform(-0.005, 0.005, 7)
    assert np.array_equal(limit(Action(pose, 0.02, joints), HOME, LIMITS).joints, joints)


def test_past_the_force_limit_the_arm_may_only_back_away():
    pressing = RobotState(HOME.base_T_tool, 0.04, None, np.array([0, 0, -30.0, 0, 0, 0]))
    for asked_m, allowed_m in ((-0.005, 0), (0.005, 0.005)):
        action = Action(poses.from_rpy((0, 0, asked_m)) @ HOME.base_T_tool, 0.04)
        moved = limit(action, pressing, LIMITS).base_T_tool - HOME.base_T_tool
        assert np.allclose(moved[:3, 3], (0, 0, allowed_m))


def test_a_command_that_is_not_a_number_holds_the_arm_and_the_grasp():
    applied = limit(Action(np.full((4, 4), np.nan), 0.08), HOME, LIMITS)
    assert np.array_equal(applied.base_T_tool, HOME.base_T_tool)
    assert applied.gripper_m == HOME.gripper_m
