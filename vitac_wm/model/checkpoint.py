"""A checkpoint is a folder of one JSON file and one safetensors file. Neither can run code."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from vitac_wm.errors import VitacError
from vitac_wm.files import write_whole
from vitac_wm.model.config import CONFIG_FILE, checkpoint_folder, read_config
from vitac_wm.model.world_model import WorldModel

WEIGHTS_FILE = "weights.safetensors"


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def save_model(model: WorldModel, folder: Path) -> None:
    # Half precision is finer than the bfloat16 that the matrices run in, and halves the file.
    weights = {k: (v.half() if v.ndim > 1 else v).cpu() for k, v in model.state_dict().items()}
    write_whole(folder / WEIGHTS_FILE, save(weights))
    # Last, since it is what makes the folder a checkpoint.
    write_whole(folder / CONFIG_FILE, model.config.model_dump_json(indent=1).encode())


def load_model(model: str | Path) -> WorldModel:
    """A checkpoint folder, or `pretrained`, on the GPU if there is one."""
    loaded, path = WorldModel(read_config(model)), checkpoint_folder(model) / WEIGHTS_FILE
    try:
        loaded.load_state_dict(load_file(path))
    except (SafetensorError, RuntimeError, FileNotFoundError):
        raise VitacError(
            f"{path} is missing, damaged, or not the one for its {CONFIG_FILE}"
        ) from None
    return loaded.to(best_device()).eval()
