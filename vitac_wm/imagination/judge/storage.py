"""A judge is two files in its world model's folder. Neither can run code."""

import hashlib
from pathlib import Path

import torch
from safetensors.torch import load, save

from vitac_wm.errors import VitacError
from vitac_wm.files import write_whole
from vitac_wm.imagination.judge.network import JudgeNetwork
from vitac_wm.imagination.judge.verdicts import Judge, JudgeConfig
from vitac_wm.model.checkpoint import model_digest
from vitac_wm.model.config import checkpoint_folder
from vitac_wm.model.stored import read_stored

JUDGE_FILE, JUDGE_WEIGHTS_FILE = "judge.json", "judge.safetensors"
_TABLE = "table."


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def model_label(model: str | Path) -> str:
    """What an imagined episode says of its model: the name, `@`, and `model_digest`."""
    return f"{model}@{model_digest(model)}"


def save_judge(judge: Judge, folder: Path) -> None:
    tensors = dict(judge.network.named_buffers())
    tensors |= {name: weight.detach().half() for name, weight in judge.network.named_parameters()}
    tensors |= {_TABLE + name: torch.from_numpy(table) for name, table in judge.tables.items()}
    content = save({name: tensor.contiguous() for name, tensor in tensors.items()})
    judge.config.digest = _digest(content)
    write_whole(folder / JUDGE_WEIGHTS_FILE, content)
    write_whole(folder / JUDGE_FILE, judge.config.model_dump_json(indent=1).encode())


def load_judge(model: str | Path) -> Judge:
    """The judge of a checkpoint folder, or of `pretrained`. One for other weights is refused."""
    folder, refit = checkpoint_folder(model), f"run `vitac judge {model} DIR...`"
    path, weights = folder / JUDGE_FILE, folder / JUDGE_WEIGHTS_FILE
    if not (path.is_file() and weights.is_file()):
        raise VitacError(f"{model} has no judge; {refit} on labelled episodes")
    config = read_stored(JudgeConfig, path, refit)
    if config.model_digest != model_digest(model):
        raise VitacError(f"the judge in {model} was fitted to other weights; {refit}")
    if config.digest != _digest(content := weights.read_bytes()):
        raise VitacError(f"{weights} is damaged, or not the one for its {JUDGE_FILE}; {refit}")
    tensors, network = load(content), JudgeNetwork(config.streams, len(config.tasks))
    names = [name for name in tensors if name.startswith(_TABLE)]
    tables = {name.removeprefix(_TABLE): tensors.pop(name).numpy() for name in names}
    try:
        network.load_state_dict(tensors)
    except RuntimeError:
        raise VitacError(f"{path} is damaged; {refit}") from None
    return Judge(config, network.eval(), tables)
