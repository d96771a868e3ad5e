"""A judge is two files in its world model's folder. Neither can run code."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import torch
from pydantic import ValidationError
from safetensors.torch import load, save

from vitac_wm.errors import VitacError
from vitac_wm.files import write_whole
from vitac_wm.imagination.judge.network import JudgeNetwork
from vitac_wm.imagination.judge.verdicts import Judge, JudgeConfig
from vitac_wm.model.config import checkpoint_folder

JUDGE_FILE, JUDGE_WEIGHTS_FILE = "judge.json", "judge.safetensors"
_TABLE = "table."


def _digest(blocks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()[:16]


def model_digest(model: str | Path) -> str:
    """Tells two world models apart, wherever their folders lie."""

    def blocks() -> Iterable[bytes]:
        for path in sorted(checkpoint_folder(model).glob("*.safetensors")):
            if path.name != JUDGE_WEIGHTS_FILE:
                with path.open("rb") as file:
                    while block := file.read(2**20):
                        yield block

    return _digest(blocks())


def model_label(model: str | Path) -> str:
    """What an imagined episode says of its model: the name, `@`, and `model_digest`."""
    return f"{model}@{model_digest(model)}"


def save_judge(judge: Judge, folder: Path) -> None:
    tensors = dict(judge.network.named_buffers())
    tensors |= {name: weight.detach().half() for name, weight in judge.network.named_parameters()}
    tensors |= {_TABLE + name: torch.from_numpy(table) for name, table in judge.tables.items()}
    content = save({name: tensor.contiguous() for name, tensor in tensors.items()})
    judge.config.digest = _digest([content])
    write_whole(folder / JUDGE_WEIGHTS_FILE, content)
    write_whole(folder / JUDGE_FILE, judge.config.model_dump_json(indent=1).encode())


def load_judge(model: str | Path) -> Judge:
    """The judge of a checkpoint folder, or of `pretrained`. One for other weights is refused."""
    folder, refit = checkpoint_folder(model), f"run `vitac judge {model} DIR...`"
    path, weights = folder / JUDGE_FILE, folder / JUDGE_WEIGHTS_FILE
    if not (path.is_file() and weights.is_file()):
        raise VitacError(f"{model} has no judge; {refit} on labelled episodes")
    try:
        config = JudgeConfig.model_validate_json(path.read_text("utf-8-sig", "replace"))
    except ValidationError as invalid:
        if invalid.errors()[0]["loc"] == ("version",):
            raise VitacError(f"{path} is from a newer ViTac; upgrade, or {refit}") from None
        raise VitacError(f"{path} is damaged; {refit}") from None
    if config.model_digest != model_digest(model):
        raise VitacError(f"the judge in {model} was fitted to other weights; {refit}")
    if config.digest != _digest([content := weights.read_bytes()]):
        raise VitacError(f"{weights} is damaged, or not the one for its {JUDGE_FILE}; {refit}")
    tensors, network = load(content), JudgeNetwork(config.streams, len(config.tasks))
    names = [name for name in tensors if name.startswith(_TABLE)]
    tables = {name.removeprefix(_TABLE): tensors.pop(name).numpy() for name in names}
    try:
        network.load_state_dict(tensors)
    except RuntimeError:
        raise VitacError(f"{path} is damaged; {refit}") from None
    return Judge(config, network.eval(), tables)
