import json
from dataclasses import replace

import numpy as np
import pytest

from samples import SIZES, random_steps, write_sample
from vitac_bringup.twin.simulate import simulate
from vitac_wm.episodes import open_dataset
from vitac_wm.errors import VitacError
from vitac_wm.evaluation.score import score
from vitac_wm.geometry.actions import RobotState
from vitac_wm.model.checkpoint import load_model
from vitac_wm.model.config import read_config
from vitac_wm.rig import standard_rig
from vitac_wm.training.train import train

UNSEEN_SEED = 800_000


def check_targets(scores):
    assert scores["trained_on"] == 0
    assert list(scores["streams"]) == ["main", "wrist", "tactile_left", "tactile_right"]
    for stream in scores["streams"].values():
        assert stream["model"]["psnr"] >= stream["repeat"]["psnr"] + 6
        assert stream["model"]["psnr"] >= stream["shuffled"]["psnr"] + 4


def test_the_shipped_model_beats_both_baselines_on_unseen_seeds(tmp_path):
    simulate("cuboid", 12, tmp_path, seed=UNSEEN_SEED, failures=1 / 3, workers=1)
    scores = score("pretrained", tmp_path)
    check_targets(scores)
    touch = scores["streams"]["tactile_left"]
    assert touch["repeat"]["changed_contact_iou"] == 0 < touch["model"]["changed_contact_iou"]


@pytest.mark.long
def test_the_shipped_model_on_fifty_unseen_episodes(tmp_path):
    simulate("cuboid", 50, tmp_path, seed=UNSEEN_SEED, failures=1 / 3)
    check_targets(score("pretrained", tmp_path))


@pytest.mark.long
def test_real_video_trains_and_scores_at_its_own_rate(vitac, real_data, tmp_path):
    data, model = tmp_path / "droid", tmp_path / "model"
    vitac("import", real_data / "droid", "--out", data)
    train([data / "train"], model, steps=60, batch=2)
    assert read_config(model).rate_hz == 5
    scores = json.loads(vitac("score", model, data / "val", "--json").stdout)
    assert (scores["episodes"], scores["trained_on"]) == (4, 0)
    assert {role: s["kind"] for role, s in scores["streams"].items()} == dict.fromkeys(
        ("main", "side", "wrist"), "camera"
    )
    assert len(scores["by_episode"]) == 4
    assert all(11 < stream["model"]["psnr"] < 40 for stream in scores["streams"].values())
    with pytest.raises(VitacError, match="is at 5 Hz, but the model takes 15 Hz"):
        score("pretrained", data / "val")


def test_tuning_takes_other_sizes_and_fewer_streams_and_remembers_its_episodes(tmp_path):
    sizes, still = {"main": (320, 240)}, random_steps(1)[0].observation.state
    bare = RobotState(still.base_T_tool, 0.0)
    steps = [
        replace(s, observation=replace(s.observation, state=bare), requested=None, applied=None)
        for s in random_steps(14, sizes)
    ]
    write_sample(tmp_path / "data", steps, rig=standard_rig("lab", 15, sizes))
    tuned = load_model(
        train([tmp_path / "data"], tmp_path / "model", init="pretrained", steps=2, batch=2)
    )
    assert all(weight.isfinite().all() for weight in tuned.parameters())
    new = set(tuned.config.trained_on) - set(read_config("pretrained").trained_on)
    assert new == {open_dataset(tmp_path / "data")[0].header.id}
    scores = score(tuned, tmp_path / "data")
    assert (list(scores["streams"]), scores["trained_on"]) == (["main"], 1)
    assert np.isfinite(scores["streams"]["main"]["model"]["psnr"])


def test_data_without_a_whole_window_is_refused(tmp_path):
    write_sample(tmp_path, random_steps(12))
    with pytest.raises(VitacError, match="no episode has 13 steps in a row"):
        train([tmp_path], tmp_path / "model", init="pretrained")
    assert not (tmp_path / "model").exists()


def test_the_shipped_model_knows_the_seeds_that_it_was_trained_on(tmp_path):
    simulate("cuboid", 1, tmp_path, failures=0.35, counterfactuals=0.5, workers=1)
    ids = {episode.header.id for episode in open_dataset(tmp_path)}
    assert len(ids & set(read_config("pretrained").trained_on)) == 2


def test_scores_say_what_was_left_out_and_where_motion_stands_in(model, tmp_path, capsys):
    write_sample(tmp_path)
    short = write_sample(tmp_path, random_steps(12))
    write_sample(tmp_path, [replace(s, requested=None, applied=None) for s in random_steps(14)])
    poses_only = standard_rig("lab", 15, SIZES, commands={"applied": {"pose": "target"}})
    write_sample(tmp_path, rig=poses_only)
    scores = score(model, tmp_path)
    assert (scores["episodes"], scores["measured_actions"]) == (3, 2)
    notes = capsys.readouterr().err
    assert f"1 of 4 episodes, such as {short}" in notes
    assert "2 of the episodes lack commands" in notes


def test_a_model_cannot_take_the_shipped_ones_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(VitacError, match="names the shipped model"):
        train([write_sample(tmp_path)], "pretrained", steps=1)
