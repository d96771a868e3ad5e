"""What is said about an episode after it is finished. It goes in a small file beside it."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from vitac_wm.episodes.header import Outcome
from vitac_wm.episodes.writer import sync_folder
from vitac_wm.errors import VitacError
from vitac_wm.files import write_whole
from vitac_wm.rig.results import Result

TRASH = ".trash"


class Labels(BaseModel):
    """A field that is set, even to null, replaces what the episode says."""

    version: Literal[1] = 1
    outcome: Outcome | None = None
    calibration: list[Result] = []
    steps: int | None = None  # a corrected latency can add or take one at either end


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


def update_labels(episode: Path, **changes: Any) -> None:
    """Keeps the fields that it is not given."""
    labels = read_labels(episode).model_copy(update=changes)
    text = labels.model_dump_json(indent=2, include={"version", *labels.model_fields_set})
    write_whole(labels_path(episode), text.encode())
    sync_folder(episode.parent)


def set_outcome(episode: Path, outcome: Outcome | None) -> None:
    update_labels(episode, outcome=outcome)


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
