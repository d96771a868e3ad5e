"""What LeRobot has no place for, kept in `meta/vitac/` so that an export can come back whole."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from vitac_wm.episodes.contact import Reference, reference_attachments
from vitac_wm.episodes.contact.storage import parse_references
from vitac_wm.episodes.formats.lerobot.layout import ACTION, STATE
from vitac_wm.episodes.header import Header, Outcome
from vitac_wm.episodes.steps import Observation, Step
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.rig.faults import first_fault


class Values(BaseModel):
    """A state or an action, at full precision."""

    translation: tuple[float, float, float]
    quaternion: tuple[float, float, float, float]
    gripper_m: float
    joints: list[float] | None = None
    wrench: list[float] | None = None

    @classmethod
    def of(cls, given: RobotState | Action) -> "Values":
        pose = given.base_T_tool
        fields = {"translation": pose[:3, 3], "quaternion": poses.quaternion(pose), **vars(given)}
        return cls.model_validate({name: np.asarray(v).tolist() for name, v in fields.items()})

    def action(self) -> Action:
        pose = poses.from_quaternion(self.translation, self.quaternion)
        return Action(pose, self.gripper_m, np.array(self.joints) if self.joints else None)

    def state(self) -> RobotState:
        wrench = np.array(self.wrench) if self.wrench else None
        return RobotState(**vars(self.action()), wrench=wrench)


class StepValues(BaseModel):
    state: Values
    requested: Values | None = None
    applied: Values | None = None

    @classmethod
    def of(cls, step: Step) -> "StepValues":
        parts: dict[str, Any] = {"state": step.observation.state}
        parts |= {"requested": step.requested, "applied": step.applied}
        return cls(**{name: Values.of(part) for name, part in parts.items() if part})

    def step(self) -> Step:
        """Without its images."""
        requested, applied = (a.action() if a else None for a in (self.requested, self.applied))
        return Step(Observation({}, self.state.state()), requested, applied)


class Original(BaseModel):
    version: Literal[1] = 1
    digest: str
    header: Header
    outcome: Outcome | None = None
    complete: bool = True
    steps: list[StepValues]


def digest(columns: Mapping[str, np.ndarray]) -> str:
    """Tells whether someone has edited or reordered the rows since the export."""
    vectors: Iterable[np.ndarray] = (columns.get(key, np.empty(0)) for key in (STATE, ACTION))
    return hashlib.sha256(b"".join(v.astype("<f4").tobytes() for v in vectors)).hexdigest()


def _folder(root: Path, episode_index: int) -> Path:
    return root / "meta" / "vitac" / f"episode_{episode_index:06d}"


def write_original(
    root: Path, episode_index: int, original: Original, references: Mapping[str, Reference]
) -> None:
    folder = _folder(root, episode_index)
    folder.mkdir(parents=True)
    files = {"episode.json": original.model_dump_json(exclude_none=True).encode()}
    for name, data in (files | reference_attachments(references)).items():
        (folder / name).write_bytes(data)


def read_original(root: Path, episode_index: int) -> Original | None:
    path = _folder(root, episode_index) / "episode.json"
    if not path.exists():
        return None
    try:
        return Original.model_validate_json(path.read_bytes())
    except ValidationError as invalid:
        reason = first_fault(invalid)
        raise VitacError(f"{path} is damaged, or from a newer ViTac ({reason})") from None


def read_references(root: Path, episode_index: int) -> dict[str, Reference]:
    folder = _folder(root, episode_index)
    return parse_references({p.name: p.read_bytes() for p in folder.glob("tactile_*")}, folder)
