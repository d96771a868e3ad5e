"""`cosmos-2b` at a toy size, with random weights under NVIDIA's names."""

import re

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKLWan, CosmosTransformer3DModel
from torch.nn import functional as F

from samples import random_steps, write_sample
from vitac_wm.errors import VitacError
from vitac_wm.evaluation.score import score
from vitac_wm.imagination.environment import Imagination
from vitac_wm.model import cosmos
from vitac_wm.model.checkpoint import load_model
from vitac_wm.model.config import PRESETS, Design, ModelConfig, StreamInput
from vitac_wm.model.context import Context, Moment
from vitac_wm.model.landmarks import unknown_layouts
from vitac_wm.model.motion import COMMAND, STATE, pack
from vitac_wm.model.tokens import from_tokens, to_tokens
from vitac_wm.model.world_model import WorldModel
from vitac_wm.training.train import train

WIDTH = 48
TOY = PRESETS["cosmos-2b"].architecture.model_copy(
    update={
        "width": WIDTH,
        "blocks": 2,
        "heads": 2,
        "modulation_rank": 8,
        "caption": (5, 12),
        "autoencoder_width": 4,
    }
)
CAMERA = StreamInput(kind="camera", size=(48, 32))
# From diffusers' names to NVIDIA's, as diffusers' own converter has them the other way.
NVIDIA_NAMES = {
    "patch_embed.proj": "x_embedder.proj.1",
    "time_embed.t_embedder": "t_embedder.1",
    "time_embed.norm": "t_embedding_norm",
    "transformer_blocks": "blocks",
    "norm1.linear_": "adaln_modulation_self_attn.",
    "norm2.linear_": "adaln_modulation_cross_attn.",
    "norm3.linear_": "adaln_modulation_mlp.",
    "attn1": "self_attn",
    "attn2": "cross_attn",
    "to_out.0": "output_proj",
    **{f"to_{x}": f"{x}_proj" for x in "qkv"},
    **{f"norm_{x}": f"{x}_norm" for x in "qk"},
    "ff.net.0.proj": "mlp.layer1",
    "ff.net.2": "mlp.layer2",
    "norm_out.linear_": "final_layer.adaln_modulation.",
    "proj_out": "final_layer.linear",
}


@pytest.fixture
def reference():
    torch.manual_seed(0)
    made = CosmosTransformer3DModel(
        in_channels=18,  # the padding mask is given by hand, since diffusers' way needs torchvision
        concat_padding_mask=False,
        num_attention_heads=2,
        attention_head_dim=WIDTH // 2,
        num_layers=2,
        text_embed_dim=12,
        adaln_lora_dim=8,
        rope_scale=(1.0, 3.0, 3.0),
        extra_pos_embed_type=None,
        use_crossattn_projection=True,
        crossattn_proj_in_channels=20,
        encoder_hidden_states_channels=12,
    )
    for name, module in made.named_modules():
        if name.endswith(("norm_q", "norm_k")):
            module.eps = 1e-6  # NVIDIA's
    for weight in made.parameters():
        if weight.ndim == 1:
            torch.nn.init.normal_(weight, 1, 0.2)
    return made


@pytest.fixture
def nvidia(reference):
    weights = {"net.accum_iteration": torch.zeros(1), "net.pos_embedder.seq": torch.zeros(3)}
    weights["net.blocks.0.self_attn.attn_op._extra_state"] = torch.zeros(0)
    for name, weight in reference.state_dict().items():
        for ours, theirs in NVIDIA_NAMES.items():
            name = name.replace(ours, theirs)
        weights[f"net.{name}"] = weight
    for name, outputs in (("B_D", WIDTH), ("B_3D", 3 * WIDTH)):
        layers = {"fc1": torch.nn.Linear(28, 4 * WIDTH), "fc2": torch.nn.Linear(4 * WIDTH, outputs)}
        weights |= torch.nn.ModuleDict(layers).state_dict(prefix=f"net.action_embedder_{name}.")
    return weights


@pytest.fixture
def caption():
    return torch.randn(1, 5, 20, generator=torch.Generator().manual_seed(1))


def loaded(nvidia, caption, **streams):
    config = ModelConfig(
        rate_hz=15, streams=streams, architecture=TOY, design=Design(recipe="published")
    )
    model = WorldModel(config)
    cosmos.place_weights(model.transformer, nvidia, caption)
    return model


def velocity(model, latents, sigma):
    """Of `main`, for (batch, 4, h, w, 16) latents whose first is the given one; and the actions."""
    steps = random_steps(14)[1:]
    states = pack([steps[0].observation.state] * 2, STATE)
    commands = np.stack([pack([step.applied for step in steps], COMMAND)] * 2)
    now = Moment({role: values[:, 0] for role, values in latents.items()}, states)
    present = {role: np.ones(2, bool) for role in latents}
    inputs = model.inputs(
        Context(now, now, present, [None] * 2, np.ones(2), unknown_layouts(2)), commands
    )
    noisy = {role: to_tokens(values[:, 1:]) for role, values in latents.items()}
    clean = model.denoise(inputs, noisy | {"state": torch.randn(2, 3, 1, 80)}, sigma)["main"]
    found = (noisy["main"] - clean) / sigma[:, None, None, None]
    return from_tokens(found, CAMERA.grid, 16), inputs.actions[..., :7]


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    monkeypatch.setattr("vitac_wm.model.hardware.has_bfloat16", lambda device: False)


def test_one_stream_equals_diffusers_cosmos(reference, nvidia, caption):
    latents, sigma = torch.randn(2, 4, *CAMERA.grid, 16), torch.tensor([0.9, 0.4])
    ours, actions = velocity(loaded(nvidia, caption, main=CAMERA), {"main": latents}, sigma)
    chunks = (actions * torch.tensor([*[20] * 6, 1 / 0.085])).reshape(2, 3, 28)

    def embedded(name):
        """NVIDIA's way: nothing for the given frame, and one row for each latent frame."""
        a, b = (
            [nvidia[f"net.action_embedder_{name}.fc{n}.{p}"] for p in ("weight", "bias")]
            for n in (1, 2)
        )
        return F.pad(
            F.linear(F.gelu(F.linear(chunks, *a), approximate="tanh"), *b), (0, 0, 1, 0)
        ).flatten(0, 1)

    reference.time_embed.norm.register_forward_pre_hook(lambda _, x: x[0] + embedded("B_D"))
    reference.time_embed.t_embedder.register_forward_hook(lambda _, x, y: y + embedded("B_3D"))
    masks = torch.zeros(2, 2, 4, *CAMERA.grid)
    masks[:, 0, 0] = 1
    times = sigma.view(2, 1, 1, 1, 1).repeat(1, 1, 4, 1, 1)
    theirs = reference(
        latents.movedim(-1, 1), times, caption.expand(2, -1, -1), condition_mask=masks
    ).sample
    assert theirs.std() > 0.3
    assert (theirs.movedim(1, -1)[:, 1:] - ours).abs().max() < 1e-5


def test_new_streams_change_nothing_at_step_zero(nvidia, caption):
    gel, sigma = StreamInput(kind="tactile", size=(16, 32)), torch.tensor([0.9, 0.4])
    latents = {"main": torch.randn(2, 4, *CAMERA.grid, 16), "gel": torch.randn(2, 4, *gel.grid, 16)}
    alone, _ = velocity(loaded(nvidia, caption, main=CAMERA), {"main": latents["main"]}, sigma)
    among, _ = velocity(loaded(nvidia, caption, gel=gel, main=CAMERA), latents, sigma)
    assert torch.allclose(alone, among, atol=1e-6)


def test_the_loader_names_every_key_that_it_cannot_place(nvidia, caption):
    nvidia["net.blocks.0.lora_a.weight"] = torch.zeros(2)
    nvidia["net.final_layer.linear.weight"] = torch.zeros(3, 3)
    del nvidia["net.blocks.1.mlp.layer2.weight"]
    with pytest.raises(VitacError) as raised:
        loaded(nvidia, caption, main=CAMERA)
    assert set(re.findall(r"[\w.]+\.weight", str(raised.value))) == {
        "net.blocks.0.lora_a.weight",
        "net.final_layer.linear.weight",
        "transformer_blocks.1.ff.net.2.weight",
    }


@pytest.mark.parametrize("name, least, most", [("base", 100e6, 200e6), ("cosmos-2b", 2.4e9, 2.6e9)])
def test_the_presets_have_their_sizes(name, least, most):
    preset = PRESETS[name]
    streams = {"main": StreamInput.like("camera", (640, 480), *preset.sides["camera"])}
    with torch.device("meta"):
        model = WorldModel(
            ModelConfig(
                rate_hz=15, streams=streams, architecture=preset.architecture, design=preset.design
            )
        )
    assert least < sum(weight.numel() for weight in model.transformer.parameters()) < most


def test_it_tunes_from_nvidias_files_and_then_imagines(nvidia, caption, tmp_path, monkeypatch):
    sides = {"camera": (32, 32), "tactile": (16, 16)}
    toy = PRESETS["cosmos-2b"].model_copy(update={"architecture": TOY, "sides": sides})
    monkeypatch.setitem(PRESETS, "cosmos-2b", toy)
    monkeypatch.setattr("vitac_wm.model.transformer.RECOMPUTE_FROM_WEIGHTS", 0)
    hub = tmp_path / "hub"
    (hub / "robot/action-cond").mkdir(parents=True)
    torch.save(nvidia, hub / "robot/action-cond/some-id_ema_bf16.pt")
    torch.save(caption, hub / cosmos.EMPTY_CAPTION)
    vae = AutoencoderKLWan(base_dim=4)
    vae.save_pretrained(tmp_path / "wan" / "vae")
    write_sample(tmp_path / "data", random_steps(14))
    options = {"cosmos": hub, "autoencoder": str(tmp_path / "wan"), "recipe": "few-step"}
    out = train(
        [tmp_path / "data"], tmp_path / "out", preset="cosmos-2b", steps=2, batch=2, **options
    )
    model = load_model(out)
    assert torch.allclose(model.autoencoder.vae.quant_conv.weight, vae.quant_conv.weight, atol=1e-3)
    assert torch.allclose(
        model.transformer.proj_out.weight, nvidia["net.final_layer.linear.weight"], atol=1e-3
    )
    start = random_steps(1)[0].observation
    steps = Imagination(model, start).execute([start.state.hold()] * 15, 15)
    assert [step.observation.images["main"].shape for step in steps] == [(16, 32, 3)] * 15
    assert np.isfinite(score(model, tmp_path / "data")["streams"]["main"]["model"]["psnr"])
