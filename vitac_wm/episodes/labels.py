"""What is said about an episode after it is finished. It goes in a small file beside it."""

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from vitac_wm.episodes.header import Outcome, check_outcome
from vitac_wm.errors import VitacError
from vitac_wm.files import write_whole
from vitac_wm.rig.faults import read_json
from vitac_wm.rig.results import Result

TRASH = ".trash"
SUFFIX = ".labels.json"


class Verdict(BaseModel, frozen=True):
    """What a judge made of a rollout. A person overrules it by setting the outcome."""

    outcome: Outcome
    success_probability: float
    plausible: bool
    reason: str


class Labels(BaseModel):
    """A field that is set, even to null, replaces what the episode says."""

    model_config = ConfigDict(extra="forbid")  # a misspelt key must not leave the old outcome

    version: Literal[1] = 1
    outcome: Outcome | None = None
    verdict: Verdict | None = None
    calibration: list[Result] = []
    steps: int | None = None  # a corrected latency can add or take one at either end


def labels_path(episode: Path) -> Path:
    """A link to an episode shares that episode's labels, unless it has its own."""
    own = episode.with_suffix(SUFFIX)
    if episode.is_symlink() and not own.exists():
        shared = episode.resolve().with_suffix(SUFFIX)
        return shared if shared.exists() else own
    return own


def read_labels(episode: Path) -> Labels:
    path = labels_path(episode)
    return read_json(Labels, path) if path.exists() else Labels()


def update_labels(episode: Path, **changes: Any) -> None:
    """Keeps the fields that it is not given."""
    labels = read_labels(episode).model_copy(update=changes)
    text = labels.model_dump_json(indent=2, include={"version", *labels.model_fields_set})
    write_whole(labels_path(episode), text.encode())


def set_outcome(episode: str | Path, outcome: Outcome | None) -> None:
    check_outcome(outcome)
    update_labels(_existing(episode), outcome=outcome)


def _existing(episode: str | Path) -> Path:
    if not Path(episode).is_file():
        raise VitacError(f"no episode file at {episode}")
    return Path(episode)


def move_to_trash(path: Path) -> Path:
    trash = path.parent / TRASH
    trash.mkdir(exist_ok=True)
    target, copies = trash / path.name, 1
    while target.exists():
        copies += 1
        target = trash / f"{path.stem}-{copies}{path.suffix}"
    return path.rename(target)


def discard(episode: str | Path) -> Path:
    """Moves an episode and its labels to the folder's trash, which data sets leave out."""
    target = move_to_trash(_existing(episode))
    if (labels := Path(episode).with_suffix(SUFFIX)).exists():
        labels.rename(target.with_suffix(SUFFIX))
    return target


def restore(discarded: str | Path) -> Path:
    """Undoes `discard`: moves an episode and its labels out of the trash."""
    path = Path(discarded)
    if path.parent.name != TRASH or not os.path.lexists(path):
        raise VitacError(f"{path} is no episode in a {TRASH} folder")
    target = path.parent.parent / path.name
    for taken in filter(os.path.lexists, (target, target.with_suffix(SUFFIX))):
        raise VitacError(f"{taken} exists already; rename it, and restore again")
    path.rename(target)
    if (labels := path.with_suffix(SUFFIX)).exists():
        labels.rename(target.with_suffix(SUFFIX))
    return target
