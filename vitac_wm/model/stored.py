"""Reads the versioned JSON files of checkpoints and policies. Needs no torch."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from vitac_wm.errors import VitacError

Stored = TypeVar("Stored", bound=BaseModel)


def read_stored(kind: type[Stored], path: Path, cure: str = "") -> Stored:
    """`cure` says how to make the file again."""
    try:
        return kind.model_validate_json(path.read_text("utf-8-sig", "replace"))
    except ValidationError as invalid:
        fault = invalid.errors()[0]
        problem = f"is damaged: {'.'.join(map(str, fault['loc']))} {fault['msg']}"
        if fault["loc"] == ("version",):
            problem = "is from a newer ViTac; upgrade to read it"
        raise VitacError(f"{path} {problem}{cure and f'; or else {cure}'}") from None
