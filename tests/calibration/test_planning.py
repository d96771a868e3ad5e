import numpy as np
import pytest

from twin_rigs import twin_rig
from vitac_bringup.devices.franka import safe_limits
from vitac_bringup.twin.twin import Twin
from vitac_calibration.planning import REACH_M, Planner, joints_at, straight_move
from vitac_wm.geometry import kinematics
from vitac_wm.geometry.actions import RobotState
from vitac_wm.rig import Rig


@pytest.mark.parametrize("seed", [1000, 3])
def test_a_planned_tour_keeps_its_extent_and_clear_of_joint_limits(seed):
    twin = Twin(twin_rig(), "cuboid")
    start = twin.reset(0).state
    planner, sent = Planner(twin.rig, start, "fixed", None, seed), start.hold()
    for _ in range(12):
        action_at, seconds = straight_move(twin.rig, sent, planner.next_pose(), start.joints)
        for time_s in np.linspace(0, seconds, int(15 * seconds) + 2)[1:]:
            twin.physics.advance(sent := action_at(time_s), 1 / 15)
            now = twin.physics.state()
            away = now.base_T_tool[:3, 3] - start.base_T_tool[:3, 3]
            assert away[2] > -0.005 and np.abs(away[:2]).max() < REACH_M + 0.01
            assert np.linalg.norm(now.base_T_tool[:3, 3] - sent.base_T_tool[:3, 3]) < 0.04
            assert (now.joints > np.add(kinematics.PANDA_JOINT_MIN, 0.05)).all()
            assert (now.joints < np.add(kinematics.PANDA_JOINT_MAX, -0.05)).all()


def test_a_real_arms_tour_stays_within_the_joint_range_that_its_gate_allows():
    rig, joints = Rig(arm={"driver": "franka"}), np.array([0, 0, 0, -2.2, 0, 1.3, 0.785])
    planner = Planner(rig, RobotState(kinematics.forward(joints), 0, joints), "fixed", None)
    goals = np.array([joints_at(rig, planner.next_pose(), joints) for _ in range(6)])
    assert (goals > safe_limits(rig.limits).joint_min_rad).all()
