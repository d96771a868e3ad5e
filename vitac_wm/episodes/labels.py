"""What is said about an episode after it is finished. It goes in a small file beside it."""

import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from vitac_wm.episodes.header import Outcome
from vitac_wm.episodes.writer import sync_folder
from vitac_wm.errors import VitacError

TRASH = ".trash"


class Labels(BaseModel):
    """A field that is set, even to null, replaces what the episode says."""

    version: Literal[1] = 1
    outcome: Outcome | None = None


def labels_path(episode: Path) -> Path:
    return episode.with_suffix(".labels.json")


def read_labels(episode: Path) -> Labels:
    path = labels_path(episode)
    if not path.exists():
        return Labels()
    try:
        return Labels.model_validate_json(path.read_text("utf-8-sig", "replace"))
    except ValidationError as invalid:
        fault = invalid.errors()[0]
        place = "".join(f"{part}: " for part in fault["loc"])
        raise VitacError(f"{path}: {place}{fault['msg']}") from None


def set_outcome(episode: Path, outcome: Outcome | None) -> None:
    draft = labels_path(episode).with_suffix(".draft")
    with draft.open("w") as file:
        file.write(Labels(outcome=outcome).model_dump_json(indent=2))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(labels_path(episode))
    sync_folder(episode.parent)


def move_to_trash(path: Path) -> Path:
    trash = path.parent / TRASH
    trash.mkdir(exist_ok=True)
    target, copies = trash / path.name, 1
    while target.exists():
        copies += 1
        target = trash / f"{path.stem}-{copies}{path.suffix}"
    return path.rename(target)


def discard(episode: Path) -> Path:
    """Moves an episode and its labels to the folder's trash, which data sets leave out."""
    target = move_to_trash(episode)
    if labels_path(episode).exists():
        labels_path(episode).rename(labels_path(target))
    return target
