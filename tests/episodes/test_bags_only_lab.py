"""A lab that has only its own bags: the drafted rig, and rigs that would misread them."""

import numpy as np
import pytest
from rosbags.rosbag2 import Writer

from vitac_wm.episodes import Episode, PolicyInfo, codec
from vitac_wm.episodes.formats.bags.drafting import draft_rig
from vitac_wm.episodes.formats.cuts import Cut
from vitac_wm.episodes.formats.importing import import_episodes
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics, poses
from vitac_wm.rig import read_rig

START_NS, MS = 1_700_000_000 * 10**9, 10**6
JOINTS = [f"fr3_joint{n}" for n in range(1, 8)]
FINGERS = ["fr3_finger_joint1", "fr3_finger_joint2"]
HAND = kinematics.forward(kinematics.HOME) @ poses.from_rpy((0, 0, 0.1034), (0, 0, -np.pi / 4))


def write_bag(folder, fingers=FINGERS, opening=0.03, camera_lag_ms=150):
    def sent(ms):
        ns, picture = START_NS + ms * MS, np.full((8, 12, 3), ms // 50, np.uint8)
        arm = codec.encode_joints(JOINTS[::-1], kinematics.HOME[::-1], ns)
        yield "/a/desired_joint_states", codec.JOINT_STATE, arm
        yield "/joint_states", codec.JOINT_STATE, arm
        hand = codec.encode_joints(fingers, [opening] * len(fingers), ns)
        yield "/joint_states", codec.JOINT_STATE, hand
        yield "/equilibrium_pose", codec.POSE, codec.encode_pose(HAND, ns, "base")
        yield "/apriltag/pose", codec.POSE, codec.encode_pose(np.eye(4), ns, "camera")
        taken_ns = ns - camera_lag_ms * MS
        yield "/d435/image_raw", codec.IMAGE, codec.encode_image(picture, taken_ns, "")
        packed = codec.encode_compressed(picture, taken_ns, "", 90)
        yield "/d435/image_raw/compressed", codec.COMPRESSED_IMAGE, packed
        depth = codec.header(ns, ""), 1, 1, "16UC1", 0, 2, np.zeros(2, np.uint8)
        yield "/d435/aligned", codec.IMAGE, codec.serialise(codec.IMAGE, *depth)
        if ms % 100 == 0:
            yield "/gelsight/image", codec.IMAGE, codec.encode_image(picture, ns, "")

    with Writer(folder, version=8) as writer:
        connections = {}
        for ms in range(0, 2000, 50):
            for topic, name, data in sent(ms):
                if topic not in connections:
                    store = codec.typestore()
                    connections[topic] = writer.add_connection(topic, name, typestore=store)
                writer.write(connections[topic], START_NS + ms * MS, data)
    return folder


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
