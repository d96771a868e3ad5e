"""Weights as safetensors. Needs no diffusers, so that a policy starts quickly."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from vitac_wm.errors import VitacError


def packed_weights(weights: Mapping[str, Tensor]) -> bytes:
    # Half precision is finer than the bfloat16 that the matrices run in, and halves the file.
    return save({k: (v.half() if v.ndim > 1 else v).cpu().contiguous() for k, v in weights.items()})


def load_weights(network: nn.Module, path: Path, config_file: str) -> None:
    try:
        network.load_state_dict(load_file(path))
    except (SafetensorError, RuntimeError, FileNotFoundError):
        raise VitacError(
            f"{path} is missing, damaged, or not the one for its {config_file}"
        ) from None
