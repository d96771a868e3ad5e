"""A convolutional stem for each stream, and a transformer whose queries become the chunk."""

from collections.abc import Mapping
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vitac_wm.model.autoencoder import Convolution
from vitac_wm.policies.act.chunks import ACTION_SIZE, STATE_SIZE
from vitac_wm.policies.act.config import HORIZON, Architecture, PolicyConfig, PolicyInput

STEPS_PER_QUERY = 6
PATCH_PX = {"camera": 4, "tactile": 8}
LARGEST_GRID = 6
LEAST_STATE_SCALE = 0.003
LEVELS_PER_UNIT = {"camera": 48.0, "tactile": 16.0}


class Stem(nn.Module):
    """One picture to one token. The last grid is flattened, not pooled, to keep positions."""

    def __init__(self, taken: PolicyInput, shape: Architecture) -> None:
        super().__init__()
        self.kind, patch = taken.kind, PATCH_PX[taken.kind]
        self.usual = nn.Buffer(torch.zeros(taken.size[1], taken.size[0], 3))
        channels, grid = shape.stem_width, [side // patch for side in taken.size]
        self.patches = nn.Linear(3 * patch**2, channels)
        layers: list[nn.Module] = []
        while max(grid) > LARGEST_GRID:
            wider = 2 * shape.stem_width if taken.kind == "camera" else channels
            layers += [Convolution(channels, wider, stride=2), nn.ReLU()]
            channels, grid = wider, [(side + 1) // 2 for side in grid]
        self.convolutions = nn.Sequential(*layers)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.kaiming_normal_(layer.weight)
        self.token = nn.Linear(channels * grid[0] * grid[1], shape.width)

    def fit_usual(self, images: Tensor) -> None:
        """A gel is read against its usual picture, and a camera against its usual colour."""
        over = 0 if self.kind == "tactile" else (0, 1, 2)
        self.usual.copy_(images.float().mean(over).round())

    def forward(self, images: Tensor) -> Tensor:
        patch = PATCH_PX[self.kind]
        x = images.float().sub_(self.usual).div_(LEVELS_PER_UNIT[self.kind])
        x = x.flatten(2).unflatten(2, (-1, 3 * patch)).unflatten(1, (-1, patch)).transpose(2, 3)
        x = self.convolutions(self.patches(x.flatten(3)).relu().permute(0, 3, 1, 2))
        return self.token(x.permute(0, 2, 3, 1).flatten(1))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.gated = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width))
        self.out = nn.Linear(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).float()
        # For a dozen tokens, plain products in single precision are the fastest on a CPU.
        with torch.autocast(x.device.type, enabled=False):
            read = (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v
        x = x + self.mix(read.transpose(1, 2).flatten(2))
        gate, value = self.gated(x).chunk(2, -1)
        return x + self.out(F.silu(gate) * value)


class ActNetwork(nn.Module):
    def __init__(self, config: PolicyConfig) -> None:
        super().__init__()
        shape, self.roles = config.architecture, list(config.streams)
        width, queries = shape.width, HORIZON // STEPS_PER_QUERY
        self.stems = nn.ModuleList(Stem(taken, shape) for taken in config.streams.values())
        self.state_mean = nn.Buffer(torch.zeros(STATE_SIZE))
        self.state_scale = nn.Buffer(torch.ones(STATE_SIZE))
        self.state = nn.Sequential(nn.Linear(STATE_SIZE, width), nn.SiLU(), nn.Linear(width, width))
        self.skills = nn.Parameter(0.2 * torch.randn(len(config.skills), width))
        self.queries = nn.Parameter(0.2 * torch.randn(queries, width))
        self.summary = nn.Linear((len(self.roles) + 1) * width, width)
        self.blocks = nn.Sequential(*(Block(width, shape.heads) for _ in range(shape.blocks)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, STEPS_PER_QUERY * (ACTION_SIZE + 1))

    def fit_scales(self, images: Mapping[str, np.ndarray], states: np.ndarray) -> None:
        for role, stem in zip(self.roles, self.stems, strict=True):
            cast(Stem, stem).fit_usual(torch.as_tensor(images[role]))
        self.state_mean.copy_(torch.as_tensor(states.mean(0)))
        self.state_scale.copy_(torch.as_tensor(states.std(0) + LEAST_STATE_SCALE))

    def add_skills(self, count: int) -> None:
        new = 0.2 * torch.randn(count, self.skills.shape[1], device=self.skills.device)
        self.skills = nn.Parameter(torch.cat([self.skills.detach(), new]))

    def forward(
        self,
        images: Mapping[str, Tensor],
        state: Tensor,
        skill: Tensor,
        shown: Mapping[str, slice] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """(batch, HORIZON, ACTION_SIZE) chunks, and each step's logit of being past the end.

        In training, a stream in `shown` is seen only by those rows of the batch.
        """
        seen = state.new_zeros(len(state), len(self.roles), self.queries.shape[1])
        for place, (role, stem) in enumerate(zip(self.roles, self.stems, strict=True)):
            rows = (shown or {}).get(role, slice(None))
            seen[rows, place] = stem(images[role][rows])
        robot = self.state((state - self.state_mean) / self.state_scale) + self.skills[skill]
        context = torch.cat([seen, robot[:, None]], 1)
        # Queries that start from a summary learn in far fewer steps than blank ones.
        queries = self.queries + self.summary(context.flatten(1))[:, None]
        answers = self.blocks(torch.cat([context, queries], 1))[:, context.shape[1] :]
        with torch.autocast(state.device.type, enabled=False):
            steps = self.head(self.norm(answers)).reshape(len(state), HORIZON, -1)
        return steps[..., :-1], steps[..., -1]
