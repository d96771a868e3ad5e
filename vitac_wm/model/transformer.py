"""The view-aware DiT: attention inside each stream, then across streams, steered through AdaLN.

With a caption it is laid out as Cosmos-Predict2.5 is, so that those weights fit: all pictures
share one way in and out, places are rotary, and each block also reads the caption.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, cast

import torch
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from diffusers.models.attention import FeedForward
from diffusers.models.attention_processor import Attention
from diffusers.models.embeddings import apply_rotary_emb
from diffusers.models.transformers.transformer_cosmos import (
    CosmosAdaLayerNorm,
    CosmosAdaLayerNormZero,
    CosmosEmbedding,
    CosmosRotaryPosEmbed,
)
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

IDENTITY_SIZE = 32
# Finite, so that a token with no one to read gets no NaN; its result is zeroed anyway.
MASKED = -1e4
QK_EPS = 1e-6  # NVIDIA's; diffusers' Cosmos has 1e-5
ROPE_SCALE = (1.0, 3.0, 3.0)
# Up to here, plain products train about twice as fast as the fused CPU kernel.
MOST_PLAIN_TOKENS = 256
# From here, a third more time is traded for most of the memory that a backward pass needs.
RECOMPUTE_FROM_WEIGHTS = 1e9

Rotation = tuple[Tensor, Tensor]
Condition = tuple[Tensor, Tensor]


class StreamShape(NamedTuple):
    """Tokens down and across in one step, and the values into and out of each."""

    rows: int
    columns: int
    inputs: int
    outputs: int


def _attention(width: int, heads: int, qk_norm: bool, source: int | None = None) -> Attention:
    norm = "rms_norm" if qk_norm else None
    return Attention(
        width, source, heads, dim_head=width // heads, out_bias=False, qk_norm=norm, eps=QK_EPS
    )


def _attend(
    attention: Attention,
    x: Tensor,
    source: Tensor,
    bias: Tensor | None = None,
    rotation: Rotation | None = None,
) -> Tensor:
    query, key, value = (
        values.unflatten(-1, (attention.heads, -1)).transpose(1, 2)
        for values in (attention.to_q(x), attention.to_k(source), attention.to_v(source))
    )
    if attention.norm_q:
        query, key = attention.norm_q(query.float()), attention.norm_k(key.float())
    if rotation:
        query, key = (apply_rotary_emb(v, rotation, use_real_unbind_dim=-2) for v in (query, key))
    if x.is_cpu and x.shape[1] <= MOST_PLAIN_TOKENS:
        scores = (query * attention.scale) @ key.transpose(-1, -2)
        mixed = (scores if bias is None else scores + bias.to(scores.dtype)).softmax(-1) @ value
    else:
        mixed = F.scaled_dot_product_attention(query, key, value, bias)
    return attention.to_out[0](mixed.transpose(1, 2).flatten(2))


def _modulation_precision(x: Tensor, is_cosmos: bool) -> AbstractContextManager:
    """Cosmos was trained with its modulation in full precision."""
    return torch.autocast(x.device.type, enabled=False) if is_cosmos else nullcontext()


def _starting_at_zero(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


class Block(nn.Module):
    """A stream is (batch × latent steps, tokens, width), so each step has its own modulation."""

    def __init__(
        self,
        width: int,
        heads: int,
        mlp_ratio: int,
        modulation_rank: int,
        qk_norm: bool,
        cross_view: bool,
        caption_width: int | None,
    ) -> None:
        super().__init__()
        self.norm1 = CosmosAdaLayerNormZero(width, modulation_rank)
        self.attn1 = _attention(width, heads, qk_norm)
        if cross_view:
            self.view_norm = nn.LayerNorm(width)
            self.view_attn = _attention(width, heads, qk_norm)
            nn.init.zeros_(self.view_attn.to_out[0].weight)
        if caption_width:
            self.norm2 = CosmosAdaLayerNormZero(width, modulation_rank)
            self.attn2 = _attention(width, heads, qk_norm, caption_width)
        self.norm3 = CosmosAdaLayerNormZero(width, modulation_rank)
        self.ff = FeedForward(width, mult=mlp_ratio, activation_fn="gelu", bias=False)

    def forward(
        self,
        streams: Sequence[Tensor],
        conditions: Sequence[Condition],
        rotations: Sequence[Rotation | None],
        view_bias: Tensor | None,
        caption: Tensor | None,
        batch: int,
    ) -> list[Tensor]:
        def modulated(norm: nn.Module, x: Tensor, condition: Condition) -> tuple[Tensor, Tensor]:
            with _modulation_precision(x, caption is not None):
                return norm(x, *condition)

        within = []
        for x, condition, rotation in zip(streams, conditions, rotations, strict=True):
            normed, gate = modulated(self.norm1, x, condition)
            normed = normed.reshape(batch, -1, x.shape[-1])
            within.append(x + gate * _attend(self.attn1, normed, normed, None, rotation).view_as(x))
        across: Sequence[Tensor] = within
        if view_bias is not None:
            x = torch.cat(within, dim=1)
            normed, has_others = self.view_norm(x), (view_bias[:, 0] == 0).any(-1, keepdim=True)
            x = x + has_others * _attend(self.view_attn, normed, normed, view_bias)
            across = x.split([stream.shape[1] for stream in streams], dim=1)
        results = []
        for x, condition in zip(across, conditions, strict=True):
            if caption is not None:
                normed, gate = modulated(self.norm2, x, condition)
                # Everyone reads the same caption, so its keys and values are made once.
                x = x + gate * _attend(self.attn2, normed.flatten(0, 1)[None], caption).view_as(x)
            normed, gate = modulated(self.norm3, x, condition)
            results.append(x + gate * self.ff(normed))
        return results


class StreamEnds(nn.Module):
    """What is one stream's own: its identity and, unless shared, its places and ways in and out."""

    def __init__(self, steps: int, shape: StreamShape, width: int, shared: bool) -> None:
        super().__init__()
        self.identity, self.shape, self.shared = (
            nn.Parameter(torch.randn(IDENTITY_SIZE)),
            shape,
            shared,
        )
        if not shared:
            self.places = nn.Parameter(0.5 * torch.randn(shape.rows * shape.columns, width))
            self.times = nn.Parameter(0.2 * torch.randn(steps, 1, width))
            self.patch_embed = nn.Linear(shape.inputs, width)
            self.proj_out = nn.Linear(width, shape.outputs)
            nn.init.zeros_(self.proj_out.weight)
            nn.init.zeros_(self.proj_out.bias)
        self.hints = nn.ModuleDict()


def _cosmos_mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU("tanh"), nn.Linear(hidden, outputs))


class ViewAwareDiT(ModelMixin, ConfigMixin):
    empty_caption: Tensor | None

    @register_to_config
    def __init__(
        self,
        streams: Mapping[str, StreamShape],
        pictures: Sequence[str],  # the streams that are not the state
        hints: Mapping[str, Mapping[str, int]],  # by stream and name: more values for each token
        asides: Mapping[str, int],  # by name: more values for the modulation
        steps: int,
        action_size: int,
        width: int,
        blocks: int,
        heads: int,
        mlp_ratio: int,
        modulation_rank: int,
        qk_norm: bool,
        cross_view: bool,
        caption: tuple[int, int] | None,
    ) -> None:
        """Hints and asides enter through layers that start at zero, so tuning can add them."""
        super().__init__()
        # Prefixed, since a role could be the name of a module's own attribute.
        self.ends = nn.ModuleDict()
        for role, shape in streams.items():
            end = StreamEnds(steps, shape, width, shared=bool(caption) and role in pictures)
            end.hints.update({n: _starting_at_zero(size, width) for n, size in hints[role].items()})
            self.ends[f"of_{role}"] = end
        self.time_embed = CosmosEmbedding(width, width)
        self.register_buffer("empty_caption", torch.zeros(1, *caption) if caption else None)
        if caption:
            shape = streams[pictures[0]]
            self.patch_embed = nn.Linear(shape.inputs, width, bias=False)
            self.proj_out = nn.Linear(width, shape.outputs, bias=False)
            self.rope = CosmosRotaryPosEmbed(
                width // heads, patch_size=(1, 1, 1), rope_scale=ROPE_SCALE
            )
            self.action_to_time = _cosmos_mlp(action_size, 4 * width, width)
            self.action_to_gates = _cosmos_mlp(action_size, 4 * width, 3 * width)
        else:
            self.action_embed = nn.Sequential(
                nn.Linear(action_size, 2 * width),
                nn.GELU(),
                nn.Linear(2 * width, 2 * width),
                nn.GELU(),
                nn.Linear(2 * width, 4 * width),
            )
        self.aside_embeds = nn.ModuleDict(
            {
                name: nn.Sequential(
                    nn.Linear(size, width), nn.GELU(), _starting_at_zero(width, 4 * width)
                )
                for name, size in asides.items()
            }
        )
        self.identity_embed = _starting_at_zero(IDENTITY_SIZE, 4 * width)
        sizes = width, heads, mlp_ratio, modulation_rank
        self.transformer_blocks = nn.ModuleList(
            Block(*sizes, qk_norm, cross_view, caption[1] if caption else None)
            for _ in range(blocks)
        )
        self.norm_out = CosmosAdaLayerNorm(width, modulation_rank)
        self.cross_view, self.width, self.steps = cross_view, width, steps
        self.recomputes = False

    def prepare_to_train(self, compiled: bool) -> None:
        self.recomputes = sum(w.numel() for w in self.parameters()) > RECOMPUTE_FROM_WEIGHTS
        for block in self.transformer_blocks if compiled else ():
            block.compile(dynamic=False)

    def forward(
        self,
        tokens: Mapping[str, Tensor],
        present: Mapping[str, Tensor],
        actions: Tensor,
        sigma: Tensor,
        hints: Mapping[str, Mapping[str, Tensor]],
        asides: Mapping[str, Tensor],
    ) -> dict[str, Tensor]:
        """`tokens`: (batch, steps, tokens, values) by role. `present`: (batch,) by role.

        `actions` is (batch, steps, action_size), and `sigma` the noise level, (batch,). Actions
        and hints leave out a first step that is given. An aside is (batch, values), or has
        values for each step.
        """
        batch, is_cosmos = len(sigma), self.empty_caption is not None
        ends = {role: cast(StreamEnds, self.ends[f"of_{role}"]) for role in tokens}
        with _modulation_precision(sigma, is_cosmos):
            shared = self._condition(actions, sigma, asides)
            conditions = [
                (shared + self.identity_embed(end.identity)).tensor_split([self.width], dim=-1)
                for end in ends.values()
            ]
        streams = [self._embed(end, tokens[role], hints[role]) for role, end in ends.items()]
        rotations = [self._rotation(end, sigma) for end in ends.values()]
        view_bias = (
            self._view_bias(streams, [present[r] for r in tokens]) if self.cross_view else None
        )
        for block in self.transformer_blocks:
            given = streams, conditions, rotations, view_bias, self.empty_caption, batch
            if self.recomputes and torch.is_grad_enabled():
                streams = checkpoint(block, *given, use_reentrant=False)
            else:
                streams = block(*given)
        outputs = {}
        for (role, end), x, condition in zip(ends.items(), streams, conditions, strict=True):
            with _modulation_precision(x, is_cosmos):
                normed = self.norm_out(x, *condition)
            way_out = self.proj_out if end.shared else end.proj_out
            outputs[role] = way_out(normed).unflatten(0, (batch, -1)).float()
        return outputs

    def _from_step_one(self, values: Tensor) -> Tensor:
        """(batch, steps or one fewer, ...), with zeros for a first step that it lacks."""
        return F.pad(values, (*[0, 0] * (values.ndim - 2), self.steps - values.shape[1], 0))

    def _condition(self, actions: Tensor, sigma: Tensor, asides: Mapping[str, Tensor]) -> Tensor:
        """(batch × steps, 4 × width): what each norm embeds, then what it adds to the result."""
        time = self.time_embed
        sinusoid = time.time_proj(sigma)[:, None]
        if self.empty_caption is None:
            plain = torch.cat([time.norm(sinusoid), time.t_embedder(sinusoid)], dim=-1)
            condition = plain + self._from_step_one(self.action_embed(actions))
        else:
            embedded = time.norm(sinusoid + self._from_step_one(self.action_to_time(actions)))
            gates = time.t_embedder(sinusoid) + self._from_step_one(self.action_to_gates(actions))
            condition = torch.cat([embedded, gates], dim=-1)
        for name, values in asides.items():
            embedded = self.aside_embeds[name](values)
            condition = condition + embedded.view(len(values), -1, embedded.shape[-1])
        return condition.flatten(0, 1)

    def _embed(self, end: StreamEnds, values: Tensor, hints: Mapping[str, Tensor]) -> Tensor:
        if end.shared:
            x = self.patch_embed(values).float()
        else:
            x = end.patch_embed(values) + end.places + end.times
        for name, hint in hints.items():
            x = x + self._from_step_one(end.hints[name](hint))
        return x.flatten(0, 1)

    def _rotation(self, end: StreamEnds, like: Tensor) -> Rotation | None:
        if not end.shared:
            return None
        return self.rope(like.new_empty(0, 0, self.steps, end.shape.rows, end.shape.columns))

    def _view_bias(self, streams: Sequence[Tensor], present: Sequence[Tensor]) -> Tensor:
        """A token reads the other streams of its own latent step, where they are present."""
        owner = torch.cat(
            [torch.full((x.shape[1],), n, device=x.device) for n, x in enumerate(streams)]
        )
        readable = torch.stack(list(present), dim=1)[:, owner]
        allowed = readable[:, None, None, :] & (owner[:, None] != owner)
        return torch.where(allowed, 0.0, MASKED).repeat_interleave(self.steps, dim=0)
