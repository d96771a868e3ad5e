"""A checkpoint is a folder of one JSON file and one safetensors file. Neither can run code."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from vitac_wm.errors import VitacError
from vitac_wm.files import write_whole
from vitac_wm.model import hardware
from vitac_wm.model.config import CONFIG_FILE, ModelConfig, checkpoint_folder, read_config
from vitac_wm.model.world_model import WorldModel

WEIGHTS_FILE = "weights.safetensors"


def save_model(model: WorldModel, folder: Path) -> None:
    save_weights(model.config, model.state_dict(), folder)


def save_weights(config: ModelConfig, weights: Mapping[str, Tensor], folder: Path) -> None:
    # Half precision is finer than the bfloat16 that the matrices run in, and halves the file.
    halved = {k: (v.half() if v.ndim > 1 else v).cpu().contiguous() for k, v in weights.items()}
    write_whole(folder / WEIGHTS_FILE, save(halved))
    # Last, since it is what makes the folder a checkpoint.
    write_whole(folder / CONFIG_FILE, config.model_dump_json(indent=1).encode())


def load_model(model: str | Path, trainable: bool = False) -> WorldModel:
    """A checkpoint folder, or `pretrained`, on the GPU if there is one."""
    config, path = read_config(model), checkpoint_folder(model) / WEIGHTS_FILE
    with hardware.best_device():
        loaded = WorldModel(config)
    try:
        loaded.load_state_dict(load_file(path))
    except (SafetensorError, RuntimeError, FileNotFoundError):
        raise VitacError(
            f"{path} is missing, damaged, or not the one for its {CONFIG_FILE}"
        ) from None
    return loaded if trainable else for_inference(loaded)


def for_inference(model: WorldModel) -> WorldModel:
    """Rounds once the matrices that mixed precision would round at every call."""
    if hardware.has_bfloat16(model.device):
        for name, layer in model.transformer.transformer_blocks.named_modules():
            if isinstance(layer, nn.Linear) and ".norm" not in name:
                layer.to(torch.bfloat16)
    return model.eval()
