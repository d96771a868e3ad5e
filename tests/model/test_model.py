from dataclasses import replace

import numpy as np
import pytest
import torch

from samples import SIZES, random_steps, write_sample
from vitac_wm.episodes import Episode
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import RobotState
from vitac_wm.model import motion
from vitac_wm.model.checkpoint import WEIGHTS_FILE, load_model, save_model
from vitac_wm.model.config import CONFIG_FILE, PRETRAINED
from vitac_wm.model.world_model import WorldModel, from_tokens, to_tokens
from vitac_wm.training import losses
from vitac_wm.training.cache import cache_episodes
from vitac_wm.training.windows import Windows


def windows_of(folder, *episodes):
    return Windows(
        cache_episodes([Episode(write_sample(folder, steps)) for steps in episodes], SIZES)
    )


def encoded(model, batch):
    return replace(batch, frames={r: model.encode(f).numpy() for r, f in batch.frames.items()})


def predict(model, batch, **options):
    firsts = {role: torch.from_numpy(frames[:, 0]) for role, frames in batch.frames.items()}
    return model.predict(firsts, batch.present, batch.states[:, 0], batch.commands, **options)


@pytest.fixture
def batch(model, tmp_path):
    return encoded(model, windows_of(tmp_path, random_steps(14)).read([0, 1]))


def test_later_measured_poses_change_no_model_input(model, tmp_path):
    free, jammed = random_steps(16), random_steps(16)
    stuck = RobotState(poses.from_rpy((0.3, 0.1, 0.2)), 0.01, np.ones(7), np.full(6, 9.0))
    jammed[3:] = [replace(s, observation=replace(s.observation, state=stuck)) for s in jammed[3:]]

    def all_that_reaches_the_network(steps, start):
        window, calls = encoded(model, windows_of(tmp_path, steps).read([start])), []
        with model.transformer.register_forward_pre_hook(lambda _, given: calls.append(given)):
            torch.manual_seed(0)
            loss = losses.denoising_loss(model, window)  # its first window is at pure noise
            predict(model, window)
        given = [x for tokens, _, actions, _ in calls for x in (*tokens.values(), actions)]
        return torch.cat([x.flatten() for x in given]), loss

    (before, loss), (after, other_loss) = (
        all_that_reaches_the_network(s, 2) for s in (free, jammed)
    )
    assert torch.equal(before, after)
    assert loss != other_loss, "they are targets"
    assert not torch.equal(*(all_that_reaches_the_network(s, 3)[0] for s in (free, jammed)))


def test_streams_read_each_other_unless_absent(model, batch):
    def main_with_touch_scaled(factor):
        frames = batch.frames | {"tactile_left": batch.frames["tactile_left"] * factor}
        return predict(model, replace(batch, frames=frames)).latents["main"]

    batch.present["tactile_left"][1] = False
    first, second = main_with_touch_scaled(1), main_with_touch_scaled(-30)
    assert not torch.equal(first[0], second[0])
    assert torch.equal(first[1], second[1])


def test_an_absent_streams_frames_are_not_in_the_loss(model, batch):
    batch.present["tactile_left"][1] = False
    found = []
    for row in (1, 1, 0):
        batch.frames["tactile_left"][row, 1:] += 5
        torch.manual_seed(0)
        found.append(losses.denoising_loss(model, batch).item())
    assert found[0] == found[1] != found[2]


def test_identity_and_cross_view_attention_start_as_nothing(model):
    fresh = WorldModel(model.config).transformer
    assert not fresh.identity_embed.weight.any()
    assert not any(block.view_attn.to_out[0].weight.any() for block in fresh.transformer_blocks)


def test_one_sampling_step_is_certain_and_more_are_samples(model, batch):
    once, again = (predict(model, batch).latents["main"] for _ in range(2))
    assert torch.equal(once, again)
    assert not torch.equal(
        *(predict(model, batch, sampling_steps=4).latents["main"] for _ in range(2))
    )


def test_tokens_and_state_changes_invert(batch):
    latents = torch.randn(2, 12, 4, 6, 5)
    assert torch.equal(from_tokens(to_tokens(latents), (4, 6)), latents)
    changes = motion.state_changes(batch.states, batch.commands)
    rebuilt = motion.apply_changes(batch.states[:, 0], batch.commands, changes)
    for name in motion.STATE.names:
        assert np.allclose(rebuilt[name], batch.states[name][:, 1:])


def test_no_window_spans_a_gap_and_an_absent_stream_is_masked(tmp_path):
    gappy, blind = random_steps(30), random_steps(13, {"main": SIZES["main"]})
    del gappy[14].observation.images["tactile_left"]
    windows = windows_of(tmp_path, gappy, blind)
    assert windows.start_of.tolist() == [0, 1, 15, 16, 17, 0]
    read = windows.read([2, 5])
    assert read.present["tactile_left"].tolist() == [True, False]
    assert np.array_equal(read.frames["main"][0, 3], gappy[18].observation.images["main"])
    assert np.allclose(read.commands["base_T_tool"][0, 3], gappy[18].applied.base_T_tool)


def test_a_checkpoint_comes_back_or_says_why_not(model, batch, tmp_path):
    save_model(model, tmp_path / "model")
    before, after = (
        predict(m, batch).latents["main"] for m in (model, load_model(tmp_path / "model").cpu())
    )
    assert (before - after).std() < 0.05 * before.std()
    (tmp_path / "model" / WEIGHTS_FILE).write_bytes(b"cut")
    with pytest.raises(VitacError, match="damaged"):
        load_model(tmp_path / "model")
    config = tmp_path / "model" / CONFIG_FILE
    config.write_text(config.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(VitacError, match="newer ViTac"):
        load_model(tmp_path / "model")


def test_the_shipped_checkpoint_is_small():
    assert 1e6 < sum(file.stat().st_size for file in PRETRAINED.iterdir()) <= 12e6
