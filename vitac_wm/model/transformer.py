"""The view-aware DiT: attention inside each stream, then across streams, steered through AdaLN."""

from collections.abc import Mapping, Sequence
from typing import cast

import torch
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from diffusers.models.attention import FeedForward
from diffusers.models.attention_processor import Attention
from diffusers.models.transformers.transformer_cosmos import (
    CosmosAdaLayerNorm,
    CosmosAdaLayerNormZero,
    CosmosEmbedding,
)
from torch import Tensor, nn
from torch.nn import functional as F

IDENTITY_SIZE = 32
# Finite, so that a token with no one to read gets no NaN; its result is zeroed anyway.
MASKED = -1e4


def _attend(attention: Attention, x: Tensor, bias: Tensor | None = None) -> Tensor:
    query, key, value = (
        project(x).unflatten(-1, (attention.heads, -1)).transpose(1, 2)
        for project in (attention.to_q, attention.to_k, attention.to_v)
    )
    if x.is_cpu:
        # At these sizes, plain products train about twice as fast as the fused CPU kernel.
        scores = (query * attention.scale) @ key.transpose(-1, -2)
        mixed = (scores if bias is None else scores + bias.to(scores.dtype)).softmax(-1) @ value
    else:
        mixed = F.scaled_dot_product_attention(query, key, value, bias)
    return attention.to_out[0](mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    """A stream is (batch × latent steps, tokens, width), so each step has its own modulation."""

    def __init__(self, width: int, heads: int, mlp_ratio: int, modulation_rank: int) -> None:
        super().__init__()
        self.norm1 = CosmosAdaLayerNormZero(width, modulation_rank)
        self.attn1 = Attention(width, heads=heads, dim_head=width // heads, out_bias=False)
        self.view_norm = nn.LayerNorm(width)
        self.view_attn = Attention(width, heads=heads, dim_head=width // heads, out_bias=False)
        nn.init.zeros_(self.view_attn.to_out[0].weight)
        self.norm3 = CosmosAdaLayerNormZero(width, modulation_rank)
        self.ff = FeedForward(width, mult=mlp_ratio, activation_fn="gelu", bias=False)

    def forward(
        self,
        streams: list[Tensor],
        conditions: Sequence[tuple[Tensor, Tensor]],
        view_bias: Tensor,
        batch: int,
    ) -> list[Tensor]:
        within = []
        for x, condition in zip(streams, conditions, strict=True):
            normed, gate = self.norm1(x, *condition)
            attended = _attend(self.attn1, normed.reshape(batch, -1, x.shape[-1]))
            within.append(x + gate * attended.view_as(x))
        x = torch.cat(within, dim=1)
        has_others = (view_bias[:, 0] == 0).any(-1, keepdim=True)
        x = x + has_others * _attend(self.view_attn, self.view_norm(x), view_bias)
        across = x.split([stream.shape[1] for stream in streams], dim=1)
        streams = []
        for x, condition in zip(across, conditions, strict=True):
            normed, gate = self.norm3(x, *condition)
            streams.append(x + gate * self.ff(normed))
        return streams


class StreamEnds(nn.Module):
    """What is one stream's own: its identity, its places, and the ways in and out."""

    def __init__(self, steps: int, tokens: int, inputs: int, outputs: int, width: int) -> None:
        super().__init__()
        self.identity = nn.Parameter(torch.randn(IDENTITY_SIZE))
        self.places = nn.Parameter(0.5 * torch.randn(tokens, width))
        self.times = nn.Parameter(0.2 * torch.randn(steps, 1, width))
        self.patch_embed = nn.Linear(inputs, width)
        self.proj_out = nn.Linear(width, outputs)
        nn.init.zeros_(self.proj_out.weight)
        nn.init.zeros_(self.proj_out.bias)


class ViewAwareDiT(ModelMixin, ConfigMixin):
    @register_to_config
    def __init__(
        self,
        streams: Mapping[str, tuple[int, int, int]],  # tokens a step, and values in and out of each
        steps: int,
        action_size: int,
        width: int,
        blocks: int,
        heads: int,
        mlp_ratio: int,
        modulation_rank: int,
    ) -> None:
        super().__init__()
        # Prefixed, since a role could be the name of a module's own attribute.
        self.ends = nn.ModuleDict(
            {f"of_{role}": StreamEnds(steps, *sizes, width) for role, sizes in streams.items()}
        )
        self.time_embed = CosmosEmbedding(width, width)
        self.action_embed = nn.Sequential(
            nn.Linear(action_size, 2 * width),
            nn.GELU(),
            nn.Linear(2 * width, 2 * width),
            nn.GELU(),
            nn.Linear(2 * width, 4 * width),
        )
        self.identity_embed = nn.Linear(IDENTITY_SIZE, 4 * width, bias=False)
        nn.init.zeros_(self.identity_embed.weight)
        self.transformer_blocks = nn.ModuleList(
            Block(width, heads, mlp_ratio, modulation_rank) for _ in range(blocks)
        )
        self.norm_out = CosmosAdaLayerNorm(width, modulation_rank)

    def forward(
        self,
        tokens: Mapping[str, Tensor],
        present: Mapping[str, Tensor],
        actions: Tensor,
        sigma: Tensor,
    ) -> dict[str, Tensor]:
        """`tokens`: (batch, steps, tokens, values) by role. `present`: (batch,) by role.

        `actions` is (batch, steps, action_size), and `sigma` the noise level, (batch,).
        """
        batch, steps = actions.shape[:2]
        ends = [cast(StreamEnds, self.ends[f"of_{role}"]) for role in tokens]
        temb, embedded = self.time_embed(actions, sigma.repeat_interleave(steps))
        shared = torch.cat([embedded, temb], dim=-1) + self.action_embed(actions).flatten(0, 1)
        streams, conditions = [], []
        for end, values in zip(ends, tokens.values(), strict=True):
            streams.append((end.patch_embed(values) + end.places + end.times).flatten(0, 1))
            condition = shared + self.identity_embed(end.identity)
            conditions.append(condition.tensor_split([embedded.shape[-1]], dim=-1))
        # A token reads the other streams of its own latent step, where they are present.
        owner = torch.cat(
            [torch.full((x.shape[1],), n, device=x.device) for n, x in enumerate(streams)]
        )
        readable = torch.stack([present[role] for role in tokens], dim=1)[:, owner]
        allowed = readable[:, None, None, :] & (owner[:, None] != owner)
        view_bias = torch.where(allowed, 0.0, MASKED).repeat_interleave(steps, dim=0)
        for block in self.transformer_blocks:
            streams = block(streams, conditions, view_bias, batch)
        return {
            role: end.proj_out(self.norm_out(x, *condition)).unflatten(0, (batch, steps)).float()
            for role, end, x, condition in zip(tokens, ends, streams, conditions, strict=True)
        }
