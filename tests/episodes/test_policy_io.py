import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vitac_wm.episodes.policy_io import STATE_AND_ACTION_NAMES, ActionSpace, tile_touch
from vitac_wm.geometry import kinematics, poses
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.rig import Rig

RIG = Rig.model_validate({"arm": {"flange_T_tool": {"translation": [0, 0, 0.16]}}})
joint_angles = st.lists(st.floats(-2, 2), min_size=7, max_size=7).map(np.array)


def at(kind, joints, width_m):
    return kind(kinematics.forward(joints) @ RIG.arm.flange_T_tool.matrix, width_m, joints)


@pytest.mark.parametrize("name", STATE_AND_ACTION_NAMES)
@given(joint_angles, joint_angles, st.floats(0, 0.085))
def test_an_action_comes_back_from_its_vector(name, measured, target, width_m):
    space = ActionSpace(name, RIG)
    state, action = at(RobotState, measured, 0.02), at(Action, target, width_m)
    vector = space.action_vector(action, state)
    assert len(vector) == len(STATE_AND_ACTION_NAMES[name][1])
    back = space.action(vector, state)
    assert np.allclose(back.base_T_tool, action.base_T_tool)
    assert back.gripper_m == pytest.approx(width_m)


def test_joint_steps_are_droids():
    state, action = at(RobotState, kinematics.HOME, 0.085), at(Action, kinematics.HOME + 0.1, 0.0)
    space = ActionSpace("joint-steps", RIG)
    assert np.allclose(space.action_vector(action, state), [0.5] * 7 + [1])
    assert np.allclose(space.state_vector(state), [*kinematics.HOME, 0])


def test_a_pose_vector_does_not_jump_where_the_tool_points_down():
    either_side = [poses.from_rpy((0, 0, 0), (np.pi + turn, 0, 0)) for turn in (-0.01, 0.01)]
    a, b = (ActionSpace("pose", RIG).state_vector(RobotState(pose, 0)) for pose in either_side)
    assert abs(a - b).max() < 0.03


@pytest.mark.parametrize(("shape", "axis"), [((4, 7, 3), 0), ((8, 6, 3), 1)])
def test_touch_is_tiled_in_the_order_of_names(shape, axis):
    images = {
        "tactile_right": np.full(shape, 2, np.uint8),
        "tactile_left": np.ones(shape, np.uint8),
    }
    first, second = np.split(tile_touch(images, list(images)), 2, axis)
    assert first.shape == shape and (first == 1).all() and (second == 2).all()
