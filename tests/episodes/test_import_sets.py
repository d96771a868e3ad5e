import json
import re
import shutil
from pathlib import Path

import av
import cv2
import h5py
import numpy as np
import pytest

from vitac_wm.episodes import Episode, open_dataset
from vitac_wm.episodes.formats.importing import import_episodes
from vitac_wm.episodes.formats.video_reading import timed_frames, video_frames
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics, poses
from vitac_wm.rig import Rig


@pytest.fixture
def droid(real_data, tmp_path):
    """The two shortest episodes, in a copy that tests may change."""
    whole, part = real_data / "droid" / "droid_subset", tmp_path / "droid"
    for split, name in (("train", "6"), ("val", "199")):
        videos = f"videos/{split}/{name}"
        for file in (f"annotation/{split}/{name}.json", *(f"{videos}/{n}.mp4" for n in range(3))):
            (part / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(whole / file, part / file)
    return part


def edit(path, change):
    annotation = json.loads(path.read_text())
    path.write_text(json.dumps(change(annotation)))


def test_droid_keeps_its_video_states_and_commands(droid, tmp_path, vitac):
    vitac("import", droid, "--out", tmp_path / "out")
    (train,), (val,) = (open_dataset(tmp_path / "out" / split) for split in ("train", "val"))
    raw = json.loads((droid / "annotation/val/199.json").read_text())
    assert (val.rig.rate_hz, val.roles, val.outcome) == (5, ["main", "side", "wrist"], "failure")
    assert val.header.instruction == raw["texts"][0] and train.summary.steps == 39
    steps = list(val.steps())
    with av.open(droid / "videos/val/199/2.mp4") as video:
        for step, frame in zip(steps, video.decode(video=0), strict=True):
            assert np.array_equal(
                step.observation.images["wrist"], frame.to_ndarray(format="rgb24")
            )
    for step, row in zip(steps, raw["states"], strict=True):
        state = step.observation.state
        assert np.allclose(state.base_T_tool, poses.from_rpy(row[:3], row[3:6]))
        assert np.allclose(kinematics.forward(state.joints), state.base_T_tool, atol=1e-4)
        assert state.gripper_m == pytest.approx(0.085 * (1 - row[6]))
    assert val.action(steps[0]) is None
    for k, step in enumerate(steps[1:]):
        action = val.action(step)
        assert np.allclose(action.base_T_tool[:3, 3], raw["action.cartesian_position"][3 * k][:3])
        assert action.gripper_m == pytest.approx(
            0.085 * (1 - raw["action.gripper_position"][3 * k])
        )


def test_droid_without_commands_or_joints_uses_measured_motion(droid, tmp_path):
    edit(droid / "annotation/train/6.json", lambda a: {k: v for k, v in a.items() if "." not in k})
    episode = Episode(import_episodes(droid, tmp_path / "out")[0])
    assert episode.action_source == "measured" and episode.summary.steps == 39
    assert all(episode.action(step) for step in episode.steps(()))


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda a: a | {"states": a["states"][:-1]}, "117 rows at 15 Hz do not make 38 states"),
        (lambda a: {"videos": a["videos"], "states": a["states"] * 2}, "39 frames for 78 states"),
        (lambda a: a | {"states": [[0]]}, r"6\.json: states: 0"),
        (lambda a: a | {"videos": [{"video_path": "../x.mp4"}] * 3}, "must lie inside"),
        (lambda a: a | {"videos": [{"video_path": "x.mp4"}] * 3}, "no video at"),
        (lambda a: a | {"videos": [{"video_path": "annotation/val/199.json"}] * 3}, "no MP4"),
    ],
)
def test_a_bad_episode_holds_up_no_other_and_is_added_once_mended(droid, tmp_path, change, cause):
    annotation, out = droid / "annotation/train/6.json", tmp_path / "out"
    sound = annotation.read_text()
    edit(annotation, change)
    with pytest.raises(VitacError, match=f"{cause}.*1 of 2 episodes"):
        import_episodes(droid, out)
    (val,) = (path for path in out.rglob("*") if path.is_file())
    written_ns = val.stat().st_mtime_ns
    annotation.write_text(sound)
    assert import_episodes(droid.rename(tmp_path / "moved"), out)[1] == val
    assert len(open_dataset(out)) == 2 and val.stat().st_mtime_ns == written_ns


def test_a_time_range_of_a_video(droid):
    path = droid / "videos/val/199/0.mp4"
    times = [time_s for time_s, _ in timed_frames(path)]
    part = [image for _, image in timed_frames(path, times[20], times[23])]
    assert np.array_equal(part, list(video_frames(path))[20:23])


def write_univtac(path, counter, sensor="tactile"):
    """As UniVTAC's own writer does: RGB straight into OpenCV, in fixed-width byte strings."""
    path.parent.mkdir(parents=True, exist_ok=True)
    images = [np.full((16, 24, 3), (200, row, 20), np.uint8) for row in range(len(counter))]
    jpegs = [cv2.imencode(".jpg", image)[1].tobytes() for image in images]
    arm = kinematics.HOME + np.arange(len(counter))[:, None] / 1000
    with h5py.File(path, "w") as file:
        file["step"] = counter
        file["embodiment/joint"] = np.c_[arm, np.full((len(counter), 2), 0.02)].astype(np.float32)
        keys = ["observation/head/rgb", "observation/wrist/rgb"]
        for key in keys + [f"tactile/{side}_{sensor}/rgb_marker" for side in ("left", "right")]:
            file.create_dataset(key, data=jpegs, dtype=f"S{max(map(len, jpegs))}")


@pytest.mark.parametrize("sensor", ["tactile", "gsmini"])
def test_univtac_keeps_colours_rate_gaps_and_outcomes(tmp_path, sensor):
    folder = tmp_path / "insert_HDMI" / "clean"
    write_univtac(folder / "hdf5/0.hdf5", np.arange(100, 182, 2), sensor)
    write_univtac(folder / "hdf5/1.hdf5", np.r_[0:40:2, 80:120:2], sensor)
    write_univtac(folder / "hdf5/2.hdf5", np.arange(0, 20, 2), sensor)
    (folder / "metadata.json").write_text('{"0": {"result": "success"}, "1": {"result": "fail"}}')
    episodes = list(map(Episode, import_episodes(tmp_path / "insert_HDMI", tmp_path / "out")))
    assert [episode.outcome for episode in episodes] == ["success", "failure", None]
    whole, paused, _ = episodes
    assert whole.header.task == "insert_HDMI" and whole.action_source == "measured"
    assert whole.roles == ["main", "wrist", "tactile_left", "tactile_right"]
    assert whole.summary.steps == 11 and not whole.summary.gaps and paused.summary.gaps["main"] == 4
    for k, step in enumerate(whole.steps()):
        state = step.observation.state
        assert np.allclose(step.observation.images["tactile_left"], (200, 4 * k, 20), atol=2)
        assert np.allclose(state.joints, kinematics.HOME + 4 * k / 1000, atol=1e-6)
        assert state.gripper_m == pytest.approx(0.04)
    # At home the hand points down, with its x along the base's.
    hand = next(whole.steps()).observation.state.base_T_tool
    assert np.allclose(hand[:3, :3], np.diag([1, -1, -1]), atol=1e-3)


def test_univtac_does_not_guess(tmp_path):
    path, out = tmp_path / "0.hdf5", tmp_path / "out"
    write_univtac(path, np.arange(0, 124, 4))
    with pytest.raises(VitacError, match=r"every 4 steps.*--frame-hz"):
        import_episodes(path, out)
    assert Episode(import_episodes(path, out, frame_hz=30)[0]).summary.steps == 16
    with pytest.raises(VitacError, match="but no --rig"):
        import_episodes(path, out, Rig())
    with h5py.File(path, "a") as file:
        file.move("embodiment/joint", "qpos")
    with pytest.raises(VitacError, match=r"'embodiment/joint'.*valid: .*qpos"):
        import_episodes(path, out)
    path.write_text("text")
    with pytest.raises(VitacError, match="no HDF5 file"):
        import_episodes(path, out)


def test_an_unknown_layout_is_answered_with_the_known_ones(tmp_path):
    with pytest.raises(VitacError, match=r"valid: ROS 2 bags.*LeRobot.*DROID.*UniVTAC"):
        import_episodes(tmp_path, tmp_path / "out")


def test_the_documented_way_to_write_arrays(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "import.md").read_text()
    example = next(c for c in re.findall(r"```python\n(.*?)```", page, re.S) if "write_arrays" in c)
    rng = np.random.default_rng(0)
    camera, gel = rng.integers(0, 256, (2, 12, 8, 10, 3), np.uint8)
    joints, targets = kinematics.HOME + rng.normal(0, 0.01, (2, 12, 7))
    widths, target_widths = rng.uniform(0, 0.08, (2, 12))
    monkeypatch.chdir(tmp_path)
    exec(example, dict(locals()))
    (episode,) = open_dataset(tmp_path)
    steps = list(episode.steps())
    assert np.array_equal([step.observation.images["tactile_left"] for step in steps], gel)
    assert np.array_equal([step.observation.state.joints for step in steps], joints)
    assert np.array_equal([episode.action(step).joints for step in steps[1:]], targets[:-1])
    assert np.allclose([episode.action(step).gripper_m for step in steps[1:]], target_widths[:-1])
    for wrong, cause in (
        ({"widths": widths[1:]}, r"gripper_m must have shape \(12,\), not \(11,\)"),
        ({"gel": gel[1:]}, "tactile_left has 11 frames"),
        ({"gel": gel / 255}, "must be uint8"),
        ({"widths": widths * 1000}, "in metres"),
    ):
        with pytest.raises(VitacError, match=cause):
            exec(example, locals() | wrong)
    assert len(list(episode.path.parent.iterdir())) == 1
