import pytest
import torch

from samples import SIZES
from vitac_wm.model.config import PRESETS, Architecture, Design, ModelConfig, StreamInput
from vitac_wm.model.world_model import WorldModel

SMALL = Architecture(
    latent_channels=4,
    autoencoder_width=8,
    width=32,
    blocks=2,
    heads=2,
    mlp_ratio=2,
    modulation_rank=8,
)


@pytest.fixture
def make_model():
    """Random throughout, so that no path is hidden behind a layer that starts at zero."""

    def make(**design):
        torch.manual_seed(0)
        kinds = {"main": "camera", "tactile_left": "tactile"}
        streams = {role: StreamInput(kind=kinds[role], size=size) for role, size in SIZES.items()}
        config = ModelConfig(
            rate_hz=15, streams=streams, architecture=SMALL, design=Design(**design)
        )
        made = WorldModel(config)
        for weight in made.transformer.parameters():
            torch.nn.init.normal_(weight, std=0.15)
        return made

    return make


@pytest.fixture
def model(make_model):
    return make_model(memory=True)


@pytest.fixture
def small_preset(monkeypatch):
    """`tiny`, with the small architecture and the samples' sizes."""
    sides = {"camera": (32, 32), "tactile": (16, 16)}
    small = PRESETS["tiny"].model_copy(update={"architecture": SMALL, "sides": sides})
    monkeypatch.setitem(PRESETS, "tiny", small)
