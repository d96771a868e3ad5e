"""A lab that has only its own bags: the drafted rig, and rigs that would misread them."""

import numpy as np
import pytest

from lab_bags import HAND, write_bag
from vitac_wm.episodes import Episode, PolicyInfo
from vitac_wm.episodes.formats.bags.drafting import draft_rig
from vitac_wm.episodes.formats.cuts import Cut
from vitac_wm.episodes.formats.importing import import_episodes
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics, poses
from vitac_wm.rig import read_rig


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return write_bag(tmp_path_factory.mktemp("bags") / "monday")


def test_the_drafted_rig_imports_its_bag_without_gaps(tmp_path, bag):
    rig = draft_rig(tmp_path / "lab.yaml", bag.parent)
    (episode,) = map(Episode, import_episodes(bag, tmp_path / "data", rig, outcome="success"))
    assert {role: stream.topic for role, stream in episode.rig.streams.items()} == {
        "main": "/d435/image_raw",
        "tactile_left": "/gelsight/image",
    }
    assert (episode.rig.rate_hz, episode.summary.gaps, episode.outcome) == (15, {}, "success")
    *_, step = episode.steps()
    assert step.observation.state.gripper_m == pytest.approx(0.06)
    assert np.allclose(
        [step.observation.state.base_T_tool, step.applied.base_T_tool], HAND, 0, 1e-6
    )
    assert "#   /apriltag/pose: geometry_msgs/msg/PoseStamped" in rig.read_text()
    with pytest.raises(VitacError, match="exists already"):
        draft_rig(rig, bag)
    with pytest.raises(VitacError, match="no ROS 2 bag"):
        draft_rig(tmp_path / "other.yaml", tmp_path / "data")


def test_a_robotiq_and_a_camera_on_another_clock_are_drafted(tmp_path):
    bag = write_bag(tmp_path / "bag", ["robotiq_85_left_knuckle_joint"], 0.7929, 3_600_000)
    rig = read_rig(draft_rig(tmp_path / "lab.yaml", bag))
    assert rig.streams["main"].clock == "receive"
    with pytest.raises(VitacError, match=r"stay 103 mm and 45° from .* arm\.flange_T_tool"):
        import_episodes(bag, tmp_path / "data", rig)
    rig = rig.model_copy(update={"commands": type(rig.commands)()})
    (path,) = import_episodes(bag, tmp_path / "data", rig)
    assert next(Episode(path).steps()).observation.state.gripper_m == pytest.approx(0)


def test_the_tool_is_measured_from_its_pose_unless_that_is_in_another_frame(tmp_path):
    tool = HAND @ poses.from_rpy((0, 0, 0.05))
    arm = read_rig(draft_rig(tmp_path / "a.yaml", write_bag(tmp_path / "a", tool=tool))).arm
    assert arm.pose.topic == "/current_pose"
    assert np.allclose(
        kinematics.forward(kinematics.HOME) @ arm.flange_T_tool.matrix, tool, 0, 1e-3
    )
    in_room = write_bag(tmp_path / "b", tool=poses.from_rpy((2, 0, 0)) @ tool)
    assert read_rig(draft_rig(tmp_path / "b.yaml", in_room)).arm.pose is None


def test_an_angle_is_not_taken_for_a_width(tmp_path):
    bag = write_bag(tmp_path / "bag", ["finger_joint"], 0.6)
    with pytest.raises(VitacError, match=r"from 0\.6 to 0\.6, outside its travel; .*closed_at"):
        import_episodes(bag, tmp_path / "data", draft_rig(tmp_path / "lab.yaml", bag))
    assert not list((tmp_path / "data").iterdir())


def test_bags_of_a_policy_become_its_trials(tmp_path, bag):
    rig, policy = draft_rig(tmp_path / "lab.yaml", bag), PolicyInfo(name="act", identity="1")
    cuts = [Cut(0, 1), Cut(1, 2, "success")]
    paths = import_episodes(bag, tmp_path, rig, cuts=cuts, outcome="failure", policy=policy)
    assert [(e.header.source, e.header.policy, e.outcome) for e in map(Episode, paths)] == [
        ("rollout", policy, "failure"),
        ("rollout", policy, "success"),
    ]
    with pytest.raises(VitacError, match="with another policy"):
        import_episodes(bag, tmp_path, rig, cuts=cuts, policy=PolicyInfo(name="other"))
