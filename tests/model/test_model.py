from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

from samples import SIZES, calibrated_rig, random_steps, write_sample
from vitac_wm.episodes import Episode
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import RobotState
from vitac_wm.model import motion
from vitac_wm.model.checkpoint import WEIGHTS_FILE, load_model, save_model
from vitac_wm.model.config import CONFIG_FILE, PRETRAINED
from vitac_wm.model.recipes import RECIPES
from vitac_wm.model.scales import Scales
from vitac_wm.model.tokens import from_tokens, to_tokens
from vitac_wm.model.world_model import WorldModel
from vitac_wm.training.cache import cache_episodes
from vitac_wm.training.losses import Examples, denoising_loss
from vitac_wm.training.windows import Windows


def windows_of(folder, *episodes):
    return Windows(
        cache_episodes(
            [Episode(write_sample(folder, steps, rig=calibrated_rig())) for steps in episodes],
            SIZES,
        )
    )


def encoded(model, batch):
    return replace(batch, frames={r: model.encode(f).numpy() for r, f in batch.frames.items()})


def predict(model, batch, **options):
    return model.predict(Examples.of(model, batch).context, batch.commands, **options)


def loss_of(model, batch, contact_weight=1.0):
    torch.manual_seed(0)
    sigma = torch.ones(len(batch.states))
    return denoising_loss(model, Examples.of(model, batch), sigma, contact_weight)[0].item()


@pytest.fixture
def model(make_model):
    return make_model()


@pytest.fixture
def batch(model, tmp_path):
    return encoded(model, windows_of(tmp_path, random_steps(14)).read([0, 1]))


@pytest.mark.parametrize(
    "design",
    [
        {"sensor_pose": "heatmap-depth"},
        {"sensor_pose": "mask"},
        {"planes_m": (0, 0.1), "reprojected": ("main",)},
    ],
)
def test_later_measured_poses_change_no_model_input(make_model, design, tmp_path):
    model = make_model(memory=True, **design)
    free, jammed = random_steps(16), random_steps(16)
    stuck = RobotState(poses.from_rpy((0.3, 0.1, 0.2)), 0.01, np.ones(7), np.full(6, 9.0))
    jammed[3:] = [replace(s, observation=replace(s.observation, state=stuck)) for s in jammed[3:]]

    def all_that_reaches_the_network(steps, start):
        window, calls = windows_of(tmp_path, steps).read([start]), []
        with model.transformer.register_forward_pre_hook(lambda _, given: calls.append(given)):
            loss = loss_of(model, window)
            predict(model, window)
        return torch.cat([x.flatten().float() for x in tree_leaves(calls)]), loss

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
        found.append(loss_of(model, batch))
    assert found[0] == found[1] != found[2]


def test_identity_and_cross_view_attention_start_as_nothing(model):
    fresh = WorldModel(model.config).transformer
    assert not fresh.identity_embed.weight.any()
    assert not any(block.view_attn.to_out[0].weight.any() for block in fresh.transformer_blocks)


def test_a_sample_depends_on_its_seed_and_not_on_its_batch(model, batch):
    def main(seeds):
        return predict(model, batch, seeds=seeds).latents["main"]

    assert torch.equal(main(None), main(None))
    assert torch.equal(main([1, 2])[0], main([1, 3])[0])
    assert not torch.equal(main([1, 2])[1], main([1, 3])[1])


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("steps", [1, 4, 35])
def test_each_sampler_ends_on_what_a_perfect_denoiser_says(name, steps):
    truth, noise = torch.randn(2, 3, 50, generator=torch.Generator().manual_seed(0))
    found = RECIPES[name](Scales(), 4, 4).sample(lambda noisy, sigma: truth, noise, steps)
    assert torch.allclose(found, truth, atol=1e-3)


def test_the_published_sampler_draws_from_the_distribution_that_is_denoised():
    def denoise(noisy, sigma):  # exact, for data of mean 0 and spread 2
        return 4 * (1 - sigma) * noisy / (4 * (1 - sigma) ** 2 + sigma**2)

    noise = torch.randn(1, 5000, generator=torch.Generator().manual_seed(0))
    assert RECIPES["published"](Scales(), 4, 4).sample(denoise, noise, 35).std() == pytest.approx(
        2, rel=0.05
    )


def test_errors_count_more_where_there_is_contact(model, batch):
    shares = np.zeros(batch.frames["tactile_left"].shape[:-1], np.uint8)
    shares[:, :, 0, 1] = 255

    def cost_of_error_at(row, column, weight):
        frames = batch.frames["tactile_left"].copy()
        frames[:, 1:, row, column] += 100
        spoilt = batch.frames | {"tactile_left": frames}
        return loss_of(
            model, replace(batch, frames=spoilt, contact={"tactile_left": shares}), weight
        )

    assert cost_of_error_at(0, 1, 0) == pytest.approx(cost_of_error_at(1, 0, 0), rel=0.05)
    # A quarter of the gel is touched: (1 + 4) against 1.
    assert cost_of_error_at(0, 1, 1) == pytest.approx(5 * cost_of_error_at(1, 0, 1), rel=0.05)


def test_the_first_frame_is_remembered_only_with_memory(make_model, tmp_path):
    steps, other = random_steps(16), random_steps(16)
    other[0].observation.images["main"][:] = 0
    for memory in (False, True):
        model = make_model(memory=memory)
        a, b = (
            predict(model, windows_of(tmp_path, s).read([2])).latents["main"]
            for s in (steps, other)
        )
        assert torch.equal(a, b) != memory


def test_without_touch_input_or_cross_view_cameras_ignore_the_gel(make_model, batch):
    pressed = replace(batch, frames=batch.frames | {"tactile_left": -batch.frames["tactile_left"]})
    for model in (make_model(touch_input=False), make_model(cross_view=False)):
        assert torch.equal(*(predict(model, b).latents["main"] for b in (batch, pressed)))


def test_tokens_and_state_changes_invert(batch):
    latents = torch.randn(2, 12, 4, 6, 5)
    assert torch.equal(from_tokens(to_tokens(latents), (4, 6), 5), latents)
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
