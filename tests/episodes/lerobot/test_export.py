import json
import signal
import subprocess
import sys
import time
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samples import SIZES, random_steps, write_sample
from touch_samples import gelsight_mini, taxim
from vitac_wm.episodes import Episode, EpisodeWriter, Observation, PolicyInfo, Step, open_dataset
from vitac_wm.episodes.contact import Reference, contact_mask, episode_references
from vitac_wm.episodes.formats.lerobot import pieces, writing
from vitac_wm.episodes.formats.lerobot.exporting import export_lerobot
from vitac_wm.episodes.formats.video_reading import video_frames
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import size_of
from vitac_wm.rig import standard_rig


def column(root, name):
    """One array for each exported episode."""
    paths = sorted(root.glob("data/*/*.parquet"))
    return [np.array(pq.read_table(path)[name].to_pylist()) for path in paths]


def video(root, role):
    return np.array(list(video_frames(next(root.glob(f"videos/**/*.{role}/**/*.mp4")))))


def without(step, role):
    images = {name: image for name, image in step.observation.images.items() if name != role}
    return replace(step, observation=replace(step.observation, images=images))


def test_a_row_holds_the_action_issued_after_its_observation(tmp_path):
    steps = random_steps(6)
    export_lerobot(write_sample(tmp_path / "in", steps), tmp_path / "out")
    (states,), (actions,) = (
        column(tmp_path / "out", key) for key in ("observation.state", "action")
    )
    assert np.allclose(states[:, :3], [s.observation.state.base_T_tool[:3, 3] for s in steps])
    issued = [step.applied for step in [*steps[1:], steps[-1]]]
    assert np.allclose(actions[:, :3], [action.base_T_tool[:3, 3] for action in issued])
    assert np.allclose(actions[:, -1], [action.gripper_m for action in issued])


def test_measured_motion_stands_in_without_commands_and_that_is_said(tmp_path, capsys):
    write_sample(tmp_path / "in", [Step(step.observation) for step in random_steps(5)])
    export_lerobot(tmp_path / "in", tmp_path / "out", actions="joints")
    (states,), (actions,) = (
        column(tmp_path / "out", key) for key in ("observation.state", "action")
    )
    assert (actions[:-1] == states[1:]).all()
    assert "measured motion: 1" in capsys.readouterr().err


def test_only_successful_demonstrations_go_by_default(tmp_path, vitac):
    folder, steps = tmp_path / "in", random_steps(3)
    write_sample(folder, steps)
    write_sample(folder, steps, source="simulation")
    write_sample(folder, steps, source="rollout", policy=PolicyInfo(name="scripted"))
    others = {
        "failures": write_sample(folder, steps, "failure"),
        "unlabelled": write_sample(folder, steps, None),
        "rollouts": write_sample(folder, steps, source="simulation", policy=PolicyInfo(name="act")),
        "imagined": write_sample(folder, steps, source="imagined", policy=PolicyInfo(name="act")),
    }
    result = vitac("export", folder, "--format", "lerobot-v3.0", "--out", tmp_path / "a", "--json")
    report = json.loads(result.stdout)
    assert report["episodes"] == 3
    left_out = {entry["reason"].split()[-1]: entry["path"] for entry in report["left_out"]}
    assert left_out == {kind: str(path) for kind, path in others.items()}
    assert all(f"--include {kind}" in result.stderr for kind in others)
    assert export_lerobot(folder, tmp_path / "b", include=["imagined"]).episodes == 4
    assert sorted(marks.min() for marks in column(tmp_path / "b", "vitac.imagined")) == [0, 0, 0, 1]


def test_an_incomplete_episode_is_left_out(tmp_path):
    path = write_sample(tmp_path / "in")
    with EpisodeWriter(tmp_path / "in", Episode(path).header, "cut") as writer:
        for message in Episode(path).messages():
            writer.write(message)
        cut = writer.finish("success", complete=False)
    with pytest.raises(VitacError, match="--include incomplete"):
        export_lerobot(cut, tmp_path / "out")
    assert export_lerobot(cut, tmp_path / "out", include=["incomplete"]).episodes == 1


@settings(max_examples=12)
@given(st.sets(st.integers(1, 12), max_size=5))
def test_no_exported_episode_spans_a_gap(tmp_path_factory, gaps):
    folder, steps = tmp_path_factory.mktemp("gaps"), random_steps(16)
    write_sample(folder, [without(s, "main") if n in gaps else s for n, s in enumerate(steps)])
    report = export_lerobot(folder, folder / "out")
    widths = np.float32([step.observation.state.gripper_m for step in steps]).tolist()
    states = column(folder / "out", "observation.state")
    exported = [[widths.index(width) for width in piece[:, -1]] for piece in states]
    edges = [-1, *sorted(gaps), 16]
    stretches = [list(range(a + 1, b)) for a, b in pairwise(edges)]
    assert exported == [stretch for stretch in stretches if len(stretch) > 1]
    assert report.steps_left_out == 16 - sum(map(len, exported))


def test_an_episode_too_long_for_float32_timestamps_is_split(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "MAX_PIECE_S", 1)
    export_lerobot(write_sample(tmp_path), tmp_path / "out")
    assert list(map(len, column(tmp_path / "out", "timestamp"))) == [15, 5]


@pytest.mark.parametrize("sensor", [taxim, gelsight_mini])
def test_exported_touch_keeps_its_contact(tmp_path, real_data, sensor):
    untouched, presses, *_ = sensor(real_data)
    steps = [
        Step(Observation({"tactile_left": press}, step.observation.state))
        for press, step in zip(presses, random_steps(len(presses)), strict=True)
    ]
    rig = standard_rig("presses", 15, {"tactile_left": size_of(untouched)})
    export_lerobot(write_sample(tmp_path, steps, rig=rig), tmp_path / "out")
    reference = Reference.measure(untouched, presses)
    before = contact_mask(presses, reference)
    after = contact_mask(video(tmp_path / "out", "tactile_left"), reference)
    assert ((before & after).sum(axis=(1, 2)) / (before | after).sum(axis=(1, 2))).min() >= 0.95


def test_exported_twin_touch_keeps_its_contact(tmp_path, vitac):
    vitac("simulate", "--task", "cuboid", "--episodes", 1, "--seed", 3, "--out", tmp_path / "in")
    (episode,) = open_dataset(tmp_path / "in")
    export_lerobot(episode.path, tmp_path / "out", include=["all"])
    for role, reference in episode_references(episode).items():
        frames = np.array([step.observation.images[role] for step in episode.steps()])
        before = contact_mask(frames, reference)
        after = contact_mask(video(tmp_path / "out", role), reference)
        assert before.any() and (before & after).sum() / (before | after).sum() >= 0.95


def test_stats_cover_all_frames_of_all_episodes(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "EPISODES_PER_TABLE", 2)
    made = [random_steps(4 + 3 * seed, seed=seed) for seed in range(3)]
    for steps in made:
        write_sample(tmp_path / "in", steps)
    export_lerobot(tmp_path / "in", out := tmp_path / "out")
    stats = json.loads((out / "meta/stats.json").read_text())
    actions = np.concatenate(column(out, "action"))
    assert np.allclose(stats["action"]["q10"], np.quantile(actions, 0.1, axis=0))
    assert np.allclose(stats["action"]["std"], actions.std(axis=0))
    pixels = np.array([s.observation.images["tactile_left"] for steps in made for s in steps]) / 255
    touch = stats["observation.images.tactile_left"]
    assert np.allclose(np.ravel(touch["std"]), pixels.std(axis=(0, 1, 2)))
    assert touch["count"] == [21]
    tables = sorted(out.glob("meta/episodes/*/*"))
    assert [pq.read_table(t)["episode_index"].to_pylist() for t in tables] == [[0, 1], [2]]


def test_misfits_are_refused_or_left_out_with_the_way_to_take_them(tmp_path):
    folder, out, other = tmp_path / "in", tmp_path / "out", SIZES | {"main": (21, 21)}
    write_sample(folder)
    write_sample(folder, random_steps(4, other), rig=standard_rig("other", 15, other))
    write_sample(folder, [without(step, "main") for step in random_steps(4)])
    with pytest.raises(VitacError, match="--camera-size"):
        export_lerobot(folder, out)
    report = export_lerobot(folder, out, camera_size=(15, 11))
    assert report.episodes == 2 and "--streams" in report.left_out[0].reason
    assert video(out, "main").shape[1:] == (11, 15, 3)
    assert export_lerobot(folder, tmp_path / "touch", streams=["tactile_left"]).episodes == 3
    write_sample(folder, rig=standard_rig("slow", 5, SIZES))
    with pytest.raises(VitacError, match="one rate"):
        export_lerobot(folder, tmp_path / "mixed")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "lerobot-v3"}, "lerobot-v2.1, lerobot-v3.0"),
        ({"actions": "joint"}, "joints"),
        ({"include": ["failure"]}, "failures"),
        ({"streams": ["wrist"]}, "main, tactile_left"),
        ({"camera_size": (0, 4)}, "8192"),
        ({"streams": ["main"], "tiled_touch": True}, "no touch"),
    ],
)
def test_bad_options_name_the_valid_ones(tmp_path, options, message):
    episode = write_sample(tmp_path, random_steps(3))
    with pytest.raises(VitacError, match=message):
        export_lerobot(episode, tmp_path / "out", **options)
    assert list(tmp_path.iterdir()) == [episode]


def test_a_folder_in_use_is_never_overwritten(tmp_path):
    episode = write_sample(tmp_path)
    with pytest.raises(VitacError, match="never overwritten"):
        export_lerobot(episode, tmp_path)
    assert list(tmp_path.iterdir()) == [episode]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_export_leaves_nothing_half_made(tmp_path, stop):
    folder, out = tmp_path / "in", tmp_path / "sets" / "out"
    episodes = [write_sample(folder, random_steps(60)) for _ in range(6)]
    arguments = ["export", folder, "--format", "lerobot-v2.1", "--out", out]
    with subprocess.Popen([sys.executable, "-m", "vitac_cli", *arguments]) as process:
        while not (out.parent / ".out.exporting/draft/videos").exists():
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(stop)
    assert process.returncode and not out.exists()
    assert stop == signal.SIGKILL or not any(out.parent.iterdir())
    assert export_lerobot(episodes[0], out).episodes == len(column(out, "index")) == 1
    assert list(out.parent.iterdir()) == [out]
