import pytest
import torch

from samples import SIZES
from vitac_wm.model.config import Architecture, ModelConfig, StreamInput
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
def model():
    """Random throughout, so that no path is hidden behind a layer that starts at zero."""
    torch.manual_seed(0)
    kinds = {"main": "camera", "tactile_left": "tactile"}
    streams = {role: StreamInput(kind=kinds[role], size=size) for role, size in SIZES.items()}
    made = WorldModel(ModelConfig(rate_hz=15, streams=streams, architecture=SMALL))
    for weight in made.transformer.parameters():
        torch.nn.init.normal_(weight, std=0.15)
    return made
