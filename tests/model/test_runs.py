"""Training runs of a very small model: resuming, mixing, tuning, and several processes."""

import io
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from samples import SIZES, calibrated_rig, random_steps, write_sample
from vitac_wm.episodes import open_dataset
from vitac_wm.errors import VitacError
from vitac_wm.evaluation.score import score
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action
from vitac_wm.imagination.outfitting import train_and_outfit
from vitac_wm.model.checkpoint import WEIGHTS_FILE, load_model, save_model
from vitac_wm.model.config import read_config
from vitac_wm.rig import standard_rig
from vitac_wm.training import lessons, loop, losses
from vitac_wm.training.cache import cache_folder
from vitac_wm.training.data import Data
from vitac_wm.training.encoding import Encoding
from vitac_wm.training.loop import Stage, optimise
from vitac_wm.training.train import train
from vitac_wm.training.windows import Windows

pytestmark = pytest.mark.usefixtures("small_preset")


def write_set(folder, sizes=SIZES, rate_hz=15, count=40, episodes=1):
    for seed in range(episodes):
        write_sample(
            folder, random_steps(count, sizes, seed), rig=standard_rig("lab", rate_hz, sizes)
        )
    return folder


def saved(model, folder):
    """With a record that says its autoencoder is as good as ever on anything."""
    model.config.reconstruction_db = {"main": 0.0}
    save_model(model, folder)
    return folder


def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    settings = {"data": [write_set(tmp_path / "data")], "steps": 11, "batch": 4}
    whole = train(out=tmp_path / "whole", **settings)
    monkeypatch.setattr(loop, "SAVE_EVERY_S", 0)
    real_loss, calls = lessons.denoising_loss, []

    def stopping_once(*arguments):
        calls.append(1)
        if len(calls) == 10:
            raise KeyboardInterrupt
        return real_loss(*arguments)

    monkeypatch.setattr(lessons, "denoising_loss", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path / "resumed", **settings)
    resumed = train(out=tmp_path / "resumed", **settings)
    assert len(calls) == 10 + 11 - lessons.LAP
    assert (resumed / WEIGHTS_FILE).read_bytes() == (whole / WEIGHTS_FILE).read_bytes()
    assert {path.name for path in resumed.iterdir()} == {"logs", "vitac.json", WEIGHTS_FILE}
    with pytest.raises(VitacError, match="holds a checkpoint already"):
        train(out=resumed, **settings)


def test_tensorboard_gets_losses_and_a_video_and_held_out_episodes_are_not_trained_on(tmp_path):
    data = write_set(tmp_path / "data", count=14, episodes=20)
    out = train([data], tmp_path / "model", steps=3, batch=8, held_out=0.5)
    log = EventAccumulator(str(out / "logs" / "transformer")).Reload()
    assert [event.step for event in log.Scalars("loss")] == [0, 1, 2]
    assert np.isfinite(log.Scalars("held_out_loss")[-1].value)
    video = Image.open(io.BytesIO(log.Images("real_above_imagined")[-1].encoded_image_string))
    assert video.size == (48, 32) and video.n_frames > 1
    split = Data.open([data], None, 0.5)
    assert split.held_out and not any(read_config(out).has_seen(split.held_out))
    assert all(read_config(out).has_seen(split.episodes))


def test_a_replay_falls_on_its_parents_side_of_the_split(tmp_path):
    for n in range(12):
        write_sample(tmp_path, random_steps(2), id=f"trial{n}")
        write_sample(tmp_path, random_steps(2), parent=f"trial{n}")
    split = Data.open([tmp_path], None, 0.5)
    sides = [
        {e.header.parent or e.header.id for e in side} for side in (split.episodes, split.held_out)
    ]
    assert all(sides) and not sides[0] & sides[1]


def test_sets_of_other_streams_sizes_and_rates_mix_by_weight(tmp_path):
    places = [
        write_set(tmp_path / "usual", count=20),
        write_set(tmp_path / "fast", {"main": (64, 48), "side": (32, 32)}, 30, count=120),
        write_set(tmp_path / "slow", {"main": (32, 16)}, 10),
    ]
    model = load_model(train(places, tmp_path / "model", weights=[2, 1, 1], steps=2, batch=4))
    assert list(model.config.streams) == ["main", "tactile_left", "side"]
    assert model.config.rate_hz == 15 and model.config.design.paced
    data = Data.open(places, [2, 1, 1], 0)
    cached = Encoding(model, as_latents=False).cache(data.episodes, cache_folder())
    assert [(len(e.usable), e.pace) for e in cached] == [(20, 1), (60, 1), (40, 1.5)]
    windows = Windows(cached, mix=data.mix)
    drawn = windows.episode_of[windows.draw(8000, np.random.default_rng(0))]
    assert np.bincount(drawn) / 8000 == pytest.approx([0.5, 0.25, 0.25], abs=0.02)


def test_tuning_adds_drops_and_swaps_streams_and_takes_the_datas_rate(model, tmp_path, capsys):
    sizes = {"main": (32, 32), "tactile_gelsight": (16, 16), "wrist": (32, 16)}
    data, start = write_set(tmp_path / "data", sizes, 10), saved(model, tmp_path / "start")
    tuned = load_model(
        train([data], tmp_path / "tuned", init=start, steps=1, batch=2, learning_rate=1e-9)
    )
    assert {r: s.size for r, s in tuned.config.streams.items()} == sizes
    assert tuned.config.rate_hz == 10
    new, old = (
        tuned.transformer.ends["of_tactile_gelsight"],
        model.transformer.ends["of_tactile_left"],
    )
    assert torch.allclose(new.proj_out.weight, old.proj_out.weight, atol=1e-3)
    assert torch.allclose(new.identity, old.identity)
    notes = capsys.readouterr().err
    assert "Adding tactile_gelsight, which starts as tactile_left" in notes
    assert "Dropping tactile_left" in notes and "Adapting" not in notes
    assert list(score(tuned, data, whole=True)["whole_episodes"]) == list(sizes)


def test_tuning_adapts_an_autoencoder_that_draws_the_data_badly(model, tmp_path, capsys):
    steps = random_steps(14)
    for step in steps:
        for image in step.observation.images.values():
            image[:] = 200, 40, 40
    write_sample(tmp_path / "data", steps)
    save_model(model, tmp_path / "start")
    tuned = train(
        [tmp_path / "data"], tmp_path / "tuned", init=tmp_path / "start", steps=12, batch=2
    )
    assert "Adapting the autoencoder, which draws main at" in capsys.readouterr().err
    before, after = (
        score(m, tmp_path / "data")["streams"]["main"]["autoencoder"] for m in (model, tuned)
    )
    assert after["psnr"] > before["psnr"]


def test_a_workspace_far_from_the_checkpoints_is_not_clipped(model, tmp_path):
    model.scales["actions"].spread.fill_(1e-3)
    tuned = train(
        [write_set(tmp_path / "data")],
        tmp_path / "tuned",
        init=saved(model, tmp_path / "start"),
        steps=1,
        batch=2,
    )
    assert load_model(tuned).scales["actions"].spread.max() > 0.01


@pytest.fixture
def reprojecting(make_model, tmp_path):
    model = make_model(memory=True, planes_m=(0, 0.1), reprojected=("main",))
    return saved(model, tmp_path / "start")


@pytest.mark.parametrize(
    "options, planes_m", [({}, (0, 0.1)), ({"memory": False}, ()), ({"planes_m": []}, ())]
)
def test_tuning_keeps_or_drops_the_planes_and_learns_how_this_arm_follows(
    reprojecting, tmp_path, options, planes_m
):
    data = write_sample(tmp_path, random_steps(14), rig=calibrated_rig())
    out = train([data], tmp_path / "out", init=reprojecting, steps=1, batch=2, **options)
    assert read_config(out).design.planes_m == planes_m
    assert not planes_m or load_model(out).scales["following"].mean.any()


def test_one_uncalibrated_held_out_episode_does_not_stop_a_run(reprojecting, tmp_path, monkeypatch):
    write_sample(tmp_path / "data", random_steps(14), rig=calibrated_rig())
    write_sample(tmp_path / "data", random_steps(14), id="bare")
    monkeypatch.setattr("vitac_wm.training.data.is_held_out", lambda e, _: e.header.id == "bare")
    out = train([tmp_path / "data"], tmp_path / "out", init=reprojecting, steps=1, batch=8)
    assert not read_config(out).design.reprojected


def test_episodes_with_none_of_the_chosen_streams_are_left_out(tmp_path, capsys):
    places = write_set(tmp_path / "a", count=14), write_set(tmp_path / "b", {"main": (32, 16)})
    train(places, tmp_path / "out", streams=["tactile_left"], steps=4, batch=2)
    assert "Leaving out 1 of 2 episodes" in capsys.readouterr().err


def test_an_autoencoder_short_of_room_still_sees_every_episode(tmp_path, monkeypatch):
    monkeypatch.setattr("vitac_wm.training.train.MOST_PICTURE_BYTES", 1)
    real_loss, seen = losses.autoencoder_loss, {}

    def noting(model, batch):
        seen.update({episode.path: len(episode.usable) for episode in batch.episodes})
        return real_loss(model, batch)

    monkeypatch.setattr(losses, "autoencoder_loss", noting)
    train([write_set(tmp_path / "data", count=15, episodes=3)], tmp_path / "out", steps=3)
    assert list(seen.values()) == [5, 5, 5]


def test_episodes_at_another_rate_do_not_fail_the_command_after_training(tmp_path, capsys):
    for outcome in ("success", "failure") * 10:
        write_sample(tmp_path / "fast", random_steps(2), outcome, standard_rig("lab", 30, SIZES))
    places = write_set(tmp_path / "usual", count=50), tmp_path / "fast"
    assert read_config(train_and_outfit(places, tmp_path / "out", steps=1, batch=2)).rate_hz == 15
    notes = capsys.readouterr().err
    assert "No judge yet" in notes and "is at 30 Hz" not in notes


def test_commands_that_never_change_train_to_finite_weights(tmp_path):
    still = Action(poses.from_rpy((0.5, 0, 0.2)), 0.04)
    write_sample(tmp_path, [replace(s, requested=still, applied=still) for s in random_steps(16)])
    trained = load_model(train([tmp_path], tmp_path / "model", steps=3, batch=2))
    assert all(value.isfinite().all() for value in trained.state_dict().values())


def test_a_step_without_a_finite_loss_changes_nothing_and_the_weights_are_averaged(tmp_path):
    network, seen = torch.nn.Linear(1, 1), []

    def loss_of(rng):
        seen.append(network.weight.item())
        return network.weight.sum() * (np.nan if len(seen) == 3 else 1.0)

    optimise(network, loss_of, Stage("", 0.1, None, 200, 0, averages=True), tmp_path / "state")
    assert seen[1] > seen[2] == seen[3] > seen[4]
    assert seen[-1] < network.weight.item() < seen[-15]


@pytest.mark.parametrize(
    "design",
    [{"sensor_pose": name} for name in ("heatmap", "mask", "drawn")]
    + [{"planes_m": (0.0, 0.05)}]
    + [{"recipe": "published", "memory": False}, {"cross_view": False, "touch_input": False}],
)
def test_each_design_trains_and_scores(tmp_path, design):
    write_sample(tmp_path, random_steps(14), rig=calibrated_rig())
    model = load_model(train([tmp_path], tmp_path / "model", steps=2, batch=2, **design))
    assert model.config.design.model_dump().items() >= design.items()
    assert 5 < score(model, tmp_path, whole=True)["streams"]["main"]["model"]["psnr"] < 20


@pytest.mark.parametrize(
    "options, words",
    [
        ({"minutes": float("nan")}, "minutes: "),
        ({"weights": [1, 2]}, "one weight above 0 for each of the 1"),
        ({"streams": ["mian"]}, "mian"),
        ({"preset": "huge"}, "huge"),
        ({"preset": "cosmos-2b"}, "--cosmos go together"),
        ({"sensor_pose": "heatmap"}, "needs the size, intrinsics and pose of main"),
        ({"planes_m": ["a"]}, "planes-m: "),
        ({"init": "pretrained", "recipe": "published"}, "for the fast recipe"),
        ({"init": "pretrained", "preset": "base"}, "tuning keeps its size"),
    ],
)
def test_mistakes_are_named_before_any_training(tmp_path, options, words):
    with pytest.raises(VitacError, match=words):
        train([write_set(tmp_path / "data")], tmp_path / "model", **options)
    assert not (tmp_path / "model").exists()


def command(tmp_path, out, *options, every_s=60):
    script = "import vitac_wm.training.loop as loop, vitac_cli.main as cli\n"
    script += f"loop.SAVE_EVERY_S = {every_s}; cli.main()"
    (tmp_path / "run.py").write_text(script)
    given = tmp_path / "data", "--init", tmp_path / "start", "--out", tmp_path / out, "--no-judge"
    return [str(part) for part in (tmp_path / "run.py", "train", *given, "--batch", 4, *options)]


@pytest.mark.long
def test_a_killed_run_resumes_to_the_same_weights(model, tmp_path):
    write_set(tmp_path / "data"), saved(model, tmp_path / "start")
    whole, killed = (
        [sys.executable, *command(tmp_path, n, "--steps", 80, every_s=0)] for n in "ab"
    )
    subprocess.run(whole, check=True)
    with subprocess.Popen(killed) as process:
        while process.poll() is None and not list(tmp_path.glob("b/.unfinished/*/transformer.pt")):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    subprocess.run(killed, check=True)
    assert (tmp_path / "a" / WEIGHTS_FILE).read_bytes() == (
        tmp_path / "b" / WEIGHTS_FILE
    ).read_bytes()


@pytest.mark.long
@pytest.mark.parametrize("sharded", ["false", "true"])
def test_two_processes_learn_what_one_does(model, tmp_path, sharded, monkeypatch):
    write_set(tmp_path / "data", episodes=3), saved(model, tmp_path / "start")
    options = "--steps", 10, "--micro-batch", 2, "--learning-rate", 0.01
    subprocess.run([sys.executable, *command(tmp_path, "one", *options)], check=True)
    monkeypatch.setenv("ACCELERATE_USE_FSDP", sharded)
    launch = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
    two = [
        "scripts/isolated.sh",
        sys.executable,
        *launch,
        *command(tmp_path, "two", *options, every_s=0),
    ]
    subprocess.run(two, check=True)
    start, one, two = (
        load_file(tmp_path / name / WEIGHTS_FILE) for name in ("start", "one", "two")
    )
    names = [n for n in one if n.startswith("transformer.") and one[n].shape == start[n].shape]

    def distance(first, second):
        return torch.cat([(first[n].float() - second[n].float()).flatten() for n in names]).norm()

    assert distance(one, two) < 0.05 * distance(one, start)
    assert len(read_config(tmp_path / "two").trained_on) == len(open_dataset(tmp_path / "data"))
