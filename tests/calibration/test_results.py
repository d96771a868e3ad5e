import numpy as np
import pytest
import yaml

import calibration_twin as simulated
from calibration_twin import as_fields, edit_stream
from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.twin import Twin
from vitac_calibration.attaching import attach
from vitac_calibration.exchange import use_file, write_calib
from vitac_calibration.frames import static_transforms
from vitac_calibration.report import Report, provenance
from vitac_calibration.results import adopt
from vitac_wm.episodes import Episode, Header, Observation, Step, codec, labels, write_episode
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import RobotState
from vitac_wm.rig.results import Result
from vitac_wm.rig.schema import Transform
from vitac_wm.training.cache import cache_episodes

POSE = poses.from_rpy((0.1, -0.02, 0.3), (0.3, -0.2, 1.0))
ROOT = {
    "frame": "camera_link",
    "root_T_camera": as_fields(poses.from_rpy((0, 0.015, 0), (-1.57, 0, -1.57))),
}


@pytest.fixture
def rig(tmp_path):
    return simulated.write_rig(tmp_path / "lab.yaml", ["main", "wrist"], shrink=20, true_pose=None)


def place(rig, parent, pose=POSE, **more):
    source = provenance("board", {"held_out_error_mm": 0.4})
    result = Result(provenance=source, parent=parent, parent_T_camera=Transform.of(pose), **more)
    return adopt(Report(result), rig)


def delay(rig, seconds):
    source = provenance("motion", {})
    adopt(
        Report(Result(stream="main", provenance=source, latency_s=seconds, step_delay_s=0.4)), rig
    )


def record(rig, folder):
    """Each picture shows its own number."""
    state = RobotState(np.eye(4), 0.0, np.zeros(7))
    pictures = (np.full((36, 64, 3), n, np.uint8) for n in range(30))
    steps = (Step(Observation({"main": p, "wrist": p}, state)) for p in pictures)
    return write_episode(folder, Header(rig=load_rig(rig), task="t", source="demonstration"), steps)


def test_the_latest_result_reaches_the_twin_and_the_episode(rig, tmp_path):
    first = place(rig, "base", np.eye(4))
    place(rig, "base")
    place(rig, "tool")
    assert Twin(load_rig(rig), "cuboid").cameras["main"].parent_T_camera == pytest.approx(POSE)
    episode = Episode(record(rig, tmp_path / "demos"))
    assert episode.rig.streams["main"].calibrated["pose"].quality == {"held_out_error_mm": 0.4}
    stored = codec.deserialise(next(episode.messages(["/tf_static"]))).transforms[0].transform
    assert codec.pose_of(stored.translation, stored.rotation) == pytest.approx(POSE)
    assert use_file(first.path, rig).result.provenance == first.result.provenance
    assert load_rig(rig).streams["main"].parent_T_camera.matrix == pytest.approx(np.eye(4))


def test_a_wrist_camera_stays_put_when_the_tool_is_redefined(rig):
    tool = Transform(translation=(0, 0, 0.1))
    place(rig, "tool", flange_T_tool=tool)
    loaded = load_rig(rig)
    on_flange = loaded.arm.flange_T_tool.matrix @ loaded.streams["wrist"].parent_T_camera.matrix
    assert on_flange == pytest.approx(tool.matrix @ POSE)


def edit_arm(rig, **changes):
    """None removes a key."""
    fields = yaml.safe_load(rig.read_text())
    fields["arm"] |= changes
    rig.write_text(yaml.safe_dump(fields))


def test_a_result_that_names_no_tool_keeps_the_one_that_it_was_adopted_with(rig):
    def on_flange():
        loaded = load_rig(rig)
        return loaded.arm.flange_T_tool.matrix @ loaded.streams["wrist"].parent_T_camera.matrix

    place(rig, "tool")
    before = on_flange()
    edit_arm(rig, flange_T_tool={"translation": [0, 0, 0.3]})
    assert on_flange() == pytest.approx(before)


def test_a_pose_from_the_flange_is_refused_where_the_tool_is_someone_elses(rig, tmp_path):
    result, calib = place(rig, "tool").path, tmp_path / "x.calib"
    write_calib(calib, rig, "wrist")
    tool = load_rig(rig).arm.flange_T_tool.model_dump(mode="json")
    edit_arm(rig, driver=None, pose="their_pose", flange_T_tool=None)
    for file in (result, calib):
        with pytest.raises(VitacError, match=r"give arm\.flange_T_tool"):
            use_file(file, rig)
    edit_arm(rig, flange_T_tool=tool)
    assert use_file(str(calib), rig).result.parent_T_camera.matrix == pytest.approx(POSE)


def test_each_frame_has_one_parent(rig):
    edit_stream(rig, "wrist", root=ROOT)
    place(rig, "tool")
    frames = {child: (parent, pose) for parent, child, pose in static_transforms(load_rig(rig))}
    assert len(frames) == len(static_transforms(load_rig(rig))) == 4
    to_root = frames["wrist_optical_frame"][1] @ frames["camera_link"][1]
    assert to_root @ Transform(**ROOT["root_T_camera"]).matrix == pytest.approx(POSE)


@pytest.mark.parametrize("root", [None, ROOT])
@pytest.mark.parametrize(("role", "parent"), [("main", "base"), ("wrist", "tool")])
def test_easy_handeye2_round_trip(rig, tmp_path, role, parent, root):
    edit_stream(rig, role, root=root)
    place(rig, parent)
    write_calib(tmp_path / "x.calib", rig, role)
    place(rig, parent, np.eye(4))
    use_file(tmp_path / "x.calib", rig)
    assert load_rig(rig).streams[role].parent_T_camera.matrix == pytest.approx(POSE)


def test_an_easy_handeye2_file_is_read_by_its_frames(rig, tmp_path):
    frames = {"robot_base_frame": "panda_link0", "robot_effector_frame": "panda_link8"}
    told = frames | {
        "calibration_type": "eye_in_hand",
        "tracking_base_frame": "color_optical_frame",
    }
    transform = {
        "translation": {"x": 0, "y": 0, "z": 0.1},
        "rotation": {"x": 0, "y": 0, "z": 0, "w": 1},
    }

    def use(**changes):
        text = yaml.safe_dump({"parameters": told | changes, "transform": transform})
        (tmp_path / "x.calib").write_text(text)
        return use_file(tmp_path / "x.calib", rig).result

    assert use().parent_T_camera.translation == pytest.approx((0, 0, -0.06))
    with pytest.raises(VitacError, match=r"streams\.wrist\.root"):
        use(tracking_base_frame="camera_link")
    with pytest.raises(VitacError, match="unknown robot frame"):
        use(robot_effector_frame="panda_hand")


def test_earlier_episodes_take_corrections_beside_them(rig, tmp_path):
    path = record(rig, tmp_path / "demos")
    content, sizes = path.read_bytes(), {"main": (8, 8)}
    cached = cache_episodes([Episode(path)], sizes)[0].path
    labels.set_outcome(path, "success")
    place(rig, "base")
    delay(rig, 1 / 15)
    assert attach(rig, tmp_path / "demos") == [path]
    assert attach(rig, tmp_path / "demos") == []
    assert Episode(path).outcome == "success"
    labels.set_outcome(path, "failure")
    episode = Episode(path)
    assert episode.rig.streams["main"].parent_T_camera.matrix == pytest.approx(POSE)
    assert episode.rig.step_delay_s == 0.1 and load_rig(rig).step_delay_s == 0.4
    steps = list(episode.steps())
    seen = steps[10].observation.images
    assert seen["main"][0, 0, 0] == seen["wrist"][0, 0, 0] + 1
    assert episode.summary.steps == len(steps)
    assert cache_episodes([episode], sizes)[0].path != cached
    assert path.read_bytes() == content


def test_a_latency_that_would_empty_an_episode_is_not_attached(rig, tmp_path):
    path = record(rig, tmp_path / "demos")
    delay(rig, 0.3)
    assert attach(rig, path) == []


def test_bad_input_gets_one_line(rig, vitac):
    with pytest.raises(VitacError, match="copy of the twin"):
        place("twin", "base")
    with pytest.raises(VitacError, match="wrong mount"):
        place(rig, "base", stream="wrist")
    place(rig, "base").path.write_text("{")
    stderr = vitac("calibrate", "show", rig, code=1).stderr
    assert stderr.count("\n") == 1 and "main-pose.json" in stderr
