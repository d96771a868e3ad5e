"""A checkpoint is a folder of one JSON file and one safetensors file. Neither can run code."""

import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from vitac_wm.errors import VitacError
from vitac_wm.files import write_whole
from vitac_wm.model import hardware
from vitac_wm.model.config import CONFIG_FILE, PRETRAINED, checkpoint_folder, read_config
from vitac_wm.model.weights import load_weights, packed_weights
from vitac_wm.model.world_model import WorldModel

WEIGHTS_FILE = "weights.safetensors"


def save_model(
    model: WorldModel, folder: Path, weights: Mapping[str, Tensor] | None = None
) -> None:
    """`weights` stand in for the model's own, where those are spread over several processes."""
    write_whole(folder / WEIGHTS_FILE, packed_weights(weights or model.state_dict()))
    # Last, since it is what makes the folder a checkpoint.
    write_whole(folder / CONFIG_FILE, model.config.model_dump_json(indent=1).encode())


def load_model(model: str | Path, trainable: bool = False) -> WorldModel:
    """A checkpoint folder, or `pretrained`, on the GPU if there is one."""
    with hardware.best_device():
        loaded = WorldModel(read_config(model))
    load_weights(loaded, checkpoint_folder(model) / WEIGHTS_FILE, CONFIG_FILE)
    return loaded if trainable else for_inference(loaded)


def model_digest(model: str | Path) -> str:
    """Tells two world models apart, wherever their folders lie."""
    digest = hashlib.sha256()
    with (checkpoint_folder(model) / WEIGHTS_FILE).open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()[:16]


def folder_to_add_to(model: str | Path, out: str | Path | None) -> Path:
    """Where something that was fitted to a model goes: its own folder, or a copy's at `out`."""
    folder = Path(out or checkpoint_folder(model))
    if folder == Path("pretrained") or folder.resolve() == PRETRAINED.resolve():
        raise VitacError("the shipped model is never changed; give --out a new folder for a copy")
    if (folder / CONFIG_FILE).exists() and model_digest(folder) != model_digest(model):
        raise VitacError(f"{folder} holds another checkpoint; choose another folder with --out")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def copy_checkpoint(model: str | Path, folder: Path) -> None:
    """Unless it is there. Files lose their modes, since an installed package may be read-only."""
    if not (folder / CONFIG_FILE).exists():
        files = filter(Path.is_file, checkpoint_folder(model).iterdir())
        for path in sorted(files, key=lambda path: path.name == CONFIG_FILE):
            shutil.copyfile(path, folder / path.name)


def for_inference(model: WorldModel) -> WorldModel:
    """Rounds once the matrices that mixed precision would round at every call."""
    if hardware.has_bfloat16(model.device):
        for name, layer in model.transformer.transformer_blocks.named_modules():
            if isinstance(layer, nn.Linear) and ".norm" not in name:
                layer.to(torch.bfloat16)
    return model.eval()
