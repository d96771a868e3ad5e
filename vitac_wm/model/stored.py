"""Reads the versioned JSON files of checkpoints and policies. Needs no torch."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from vitac_wm.errors import VitacError
from vitac_wm.rig.faults import describe_fault

Stored = TypeVar("Stored", bound=BaseModel)


def read_stored(kind: type[Stored], path: Path, cure: str = "") -> Stored:
    """`cure` says how to make the file again."""
    try:
        return kind.model_validate_json(path.read_text("utf-8-sig", "replace"))
    except ValidationError as invalid:
        problem = f"is damaged: {describe_fault(kind, invalid)[1]}"
        if any(fault["loc"] == ("version",) for fault in invalid.errors()):
            problem = "is from a newer ViTac; upgrade to read it"
        raise VitacError(f"{path} {problem}{cure and f'; or else {cure}'}") from None
