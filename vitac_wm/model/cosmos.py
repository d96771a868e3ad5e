"""Puts NVIDIA's Cosmos-Predict2.5 action-conditioned weights into a `cosmos-2b` model."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from vitac_wm.errors import VitacError
from vitac_wm.model.tokens import PATCH
from vitac_wm.model.transformer import ViewAwareDiT

#: As the files lie in the hub's `nvidia/Cosmos-Predict2.5-2B`.
WEIGHTS = "robot/action-cond/*_ema_bf16.pt"
EMPTY_CAPTION = "robot/action-cond/cr1_empty_string_text_embeddings.pt"
TOKENIZER = "tokenizer.pth"

_RENAMES = {
    r"^net\.": "",
    r"^x_embedder\.proj\.1\.": "patch_embed.",
    r"^t_embedder\.1\.": "time_embed.t_embedder.",
    r"^t_embedding_norm\.": "time_embed.norm.",
    r"^action_embedder_B_D\.": "action_to_time.",
    r"^action_embedder_B_3D\.": "action_to_gates.",
    r"^(action_to_\w+)\.fc1\.": r"\1.0.",
    r"^(action_to_\w+)\.fc2\.": r"\1.2.",
    r"^final_layer\.adaln_modulation\.": "norm_out.linear_",
    r"^final_layer\.linear\.": "proj_out.",
    r"^blocks\.": "transformer_blocks.",
    r"\.adaln_modulation_self_attn\.": ".norm1.linear_",
    r"\.adaln_modulation_cross_attn\.": ".norm2.linear_",
    r"\.adaln_modulation_mlp\.": ".norm3.linear_",
    r"\.self_attn\.": ".attn1.",
    r"\.cross_attn\.": ".attn2.",
    r"\.([qkv])_proj\.": r".to_\1.",
    r"\.output_proj\.": ".to_out.0.",
    r"\.([qk])_norm\.": r".norm_\1.",
    r"\.mlp\.layer1\.": ".ff.net.0.proj.",
    r"\.mlp\.layer2\.": ".ff.net.2.",
}
# Training's counters, and tables that are computed.
_NOT_WEIGHTS = re.compile(r"^accum_|^pos_embedder\.(seq|dim_\w+_range)$|_extra_state$")
# What several streams need, and Cosmos has no counterpart of.
_OURS = re.compile(r"^(ends|aside_embeds|identity_embed)\.|\.view_(norm|attn)\.")


def find(folder: str | Path, pattern: str) -> Path:
    found = sorted(Path(folder).glob(pattern))
    if len(found) != 1:
        raise VitacError(
            f"{folder} must hold one {pattern}, as nvidia/Cosmos-Predict2.5-2B does, "
            f"and it has {len(found)}"
        )
    return found[0]


def load_cosmos(transformer: ViewAwareDiT, folder: str | Path) -> None:
    weights, caption = (_read(find(folder, pattern)) for pattern in (WEIGHTS, EMPTY_CAPTION))
    if not (isinstance(weights, Mapping) and isinstance(caption, Tensor)):
        raise VitacError(
            f"{folder}: expected named weights in {WEIGHTS}, and one tensor as caption"
        )
    place_weights(transformer, weights, caption)


def _read(path: Path) -> object:
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError):
        raise VitacError(f"{path} is damaged, or holds more than tensors") from None


def place_weights(
    transformer: ViewAwareDiT, nvidia: Mapping[str, Tensor], caption_embedding: Tensor
) -> None:
    """All or nothing: the error names each key that has no place, and each place left empty."""
    names = {_renamed(key): key for key in nvidia if not _NOT_WEIGHTS.search(_renamed(key))}
    weights = {name: nvidia[key] for name, key in names.items()}
    matrix, bias = (weights.get(f"crossattn_proj.0.{part}") for part in ("weight", "bias"))
    if matrix is not None and bias is not None and matrix.shape[-1] == caption_embedding.shape[-1]:
        # The caption is always the empty one, so its projection is needed only now.
        rows = caption_embedding.float().flatten(0, -2)
        weights["empty_caption"] = F.gelu(F.linear(rows, matrix.float(), bias.float()))[None]
        del weights["crossattn_proj.0.weight"], weights["crossattn_proj.0.bias"]
    way_in = weights.get("patch_embed.weight")
    if way_in is not None and way_in.shape[-1] == transformer.patch_embed.in_features + PATCH:
        # By channel there, by pixel here; and the last channel is padding, which is always zero.
        by_channel = way_in.unflatten(1, (-1, PATCH))
        weights["patch_embed.weight"] = torch.cat(
            [by_channel[:, :-2].transpose(1, 2).flatten(1), by_channel[:, -2]], dim=1
        )
    places = {k: v.shape for k, v in transformer.state_dict().items() if not _OURS.search(k)}
    homeless = [
        f"{names.get(name, name)} {tuple(getattr(weight, 'shape', ()))}"
        for name, weight in weights.items()
        if getattr(weight, "shape", ()) != places.get(name)
    ]
    empty = [name for name in places if name not in weights]
    if homeless or empty:
        raise VitacError(
            "these are not the action-conditioned Cosmos-Predict2.5 2B weights. "
            f"No place for: {', '.join(homeless) or '(none)'}. "
            f"Missing: {', '.join(empty) or '(none)'}"
        )
    transformer.load_state_dict(weights, strict=False)


def _renamed(key: str) -> str:
    for pattern, replacement in _RENAMES.items():
        key = re.sub(pattern, replacement, key)
    return key
