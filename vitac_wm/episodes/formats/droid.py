"""DROID episodes as Ctrl-World lays them out: `annotation/SPLIT/ID.json` and three videos each."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from vitac_wm.episodes.formats.destination import Planned, import_each, planned_steps, stable_id
from vitac_wm.episodes.formats.video_reading import video_frames, video_size
from vitac_wm.episodes.header import Header, Outcome
from vitac_wm.episodes.steps import Observation, Step
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.rig import standard_rig

RATE_HZ = 5
RAW_ROWS_PER_STEP = 3
ROLES = ("main", "side", "wrist")
ROBOTIQ_WIDTH_M = 0.085

Rows6 = list[Annotated[list[float], Field(min_length=6, max_length=6)]]
Rows7 = list[Annotated[list[float], Field(min_length=7, max_length=7)]]
Rows8 = list[Annotated[list[float], Field(min_length=8, max_length=8)]]


class Video(BaseModel):
    video_path: str


class Annotation(BaseModel):
    """Poses are the flange's xyz, roll, pitch and yaw; a gripper is 0 open and 1 closed."""

    texts: list[str] = []
    success: bool | None = None
    videos: list[Video] = Field(min_length=len(ROLES), max_length=len(ROLES))
    states: Rows7 = Field(min_length=1)
    joints: Rows8 | None = None
    raw_joints: Rows7 | None = Field(None, alias="observation.state.joint_position")
    raw_target_poses: Rows6 | None = Field(None, alias="action.cartesian_position")
    raw_target_joints: Rows7 | None = Field(None, alias="action.joint_position")
    raw_target_grippers: list[float] | None = Field(None, alias="action.gripper_position")


def annotations_in(source: Path) -> list[Path]:
    """Of the set itself, or of those directly inside the folder."""
    patterns = "annotation/*/[!.]*.json", "*/annotation/*/[!.]*.json"
    return sorted(path for pattern in patterns for path in source.glob(pattern))


def import_droid(source: Path, out: Path, task: str | None = None) -> list[Path]:
    """Each split goes into a subfolder of its name."""
    return import_each(out, annotations_in(source), partial(_plan, task=task or "droid"))


def _plan(path: Path, task: str) -> Planned:
    try:
        annotation = Annotation.model_validate_json(
            path.read_bytes().decode("utf-8-sig", "replace")
        )
    except ValidationError as invalid:
        fault = invalid.errors()[0]
        raise VitacError(": ".join(map(str, (path, *fault["loc"], fault["msg"])))) from None
    root, split = path.parents[2], path.parent.name
    videos = {
        r: _inside(root, v.video_path, path) for r, v in zip(ROLES, annotation.videos, strict=True)
    }
    states, actions = _states(annotation, path), _actions(annotation, path)
    arm = {"pose": "tool_pose", "joints": None if states[0].joints is None else "joint_states"}
    sizes = {role: video_size(video) for role, video in videos.items()}
    header = Header(
        id=stable_id(annotation.model_dump_json(), *videos.values()),
        rig=standard_rig("droid", RATE_HZ, sizes, arm=arm),
        task=task,
        instruction=next(iter(annotation.texts), "").strip(),
        source="import",
        origin=f"DROID {split}/{path.stem}",
    )
    outcomes: dict[bool | None, Outcome] = {True: "success", False: "failure"}
    steps = _steps(videos, states, actions)
    return planned_steps(
        header, f"{task}-{path.stem}", steps, outcomes.get(annotation.success), split
    )


def _inside(root: Path, relative: str, annotation: Path) -> Path:
    if Path(relative).is_absolute() or ".." in Path(relative).parts:
        raise VitacError(f"{annotation}: the video {relative!r} must lie inside {root}")
    return root / relative


def _width_m(closed: float) -> float:
    return (1 - closed) * ROBOTIQ_WIDTH_M


def _at_steps(raw: list | None, steps: int, path: Path) -> list:
    """The raw 15 Hz rows that fall on the steps; None for each where the file has none."""
    if raw is None:
        return [None] * steps
    if len(rows := list(np.array(raw)[::RAW_ROWS_PER_STEP])) != steps:
        raise VitacError(f"{path}: {len(raw)} rows at 15 Hz do not make {steps} states at 5 Hz")
    return rows


def _states(annotation: Annotation, path: Path) -> list[RobotState]:
    states = np.array(annotation.states)
    joints = _at_steps(annotation.raw_joints, len(states), path)
    if annotation.joints:
        if len(annotation.joints) != len(states):
            raise VitacError(f"{path}: {len(annotation.joints)} joints for {len(states)} states")
        joints = list(np.array(annotation.joints)[:, :7])
    flanges = poses.from_rpy(states[:, :3], states[:, 3:6])
    return list(map(RobotState, flanges, map(_width_m, states[:, 6]), joints))


def _actions(annotation: Annotation, path: Path) -> list[Action | None]:
    """Action k is the command in the raw row of observation k, which DROID issued after it."""
    steps = len(annotation.states)
    if annotation.raw_target_poses is None or annotation.raw_target_grippers is None:
        return [None] * steps
    targets = np.array(_at_steps(annotation.raw_target_poses, steps, path))
    flanges = poses.from_rpy(targets[:, :3], targets[:, 3:])
    widths_m = map(_width_m, _at_steps(annotation.raw_target_grippers, steps, path))
    return list(
        map(Action, flanges, widths_m, _at_steps(annotation.raw_target_joints, steps, path))
    )


def _steps(
    videos: dict[str, Path], states: list[RobotState], actions: list[Action | None]
) -> Iterator[Step]:
    frames = {role: video_frames(video) for role, video in videos.items()}
    for index, (state, action) in enumerate(zip(states, [None, *actions], strict=False)):
        images = {}
        for role, video in videos.items():
            if (image := next(frames[role], None)) is None:
                raise VitacError(f"{video} has {index} frames for {len(states)} states")
            images[role] = image
        yield Step(Observation(images, state), applied=action)
    for role, video in videos.items():
        if next(frames[role], None) is not None:
            raise VitacError(f"{video} has more frames than the {len(states)} states")
