"""Results from other rigs, and poses to and from easy_handeye2's `.calib` files."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pydantic import BaseModel, ValidationError

from vitac_bringup.rigs import load_rig
from vitac_calibration.frames import flange_frame
from vitac_calibration.report import Report, provenance
from vitac_calibration.results import (
    adopt,
    camera_role,
    check_flange_known,
    tool_definition,
)
from vitac_wm.episodes.steps import optical_frame
from vitac_wm.errors import VitacError, unknown
from vitac_wm.files import write_whole
from vitac_wm.geometry import poses
from vitac_wm.rig import Rig
from vitac_wm.rig.faults import describe_fault, read_json
from vitac_wm.rig.results import Result
from vitac_wm.rig.schema import Transform


class _Parameters(BaseModel):
    name: str = ""
    calibration_type: str
    robot_base_frame: str
    robot_effector_frame: str
    tracking_base_frame: str
    tracking_marker_frame: str = "board"
    freehand_robot_movement: bool = True
    move_group_namespace: str = "/"
    move_group: str = "manipulator"


class _File(BaseModel):
    parameters: _Parameters
    transform: dict[str, dict[str, float]]


def use_file(path: str | Path, rig: str | Path, role: str | None = None) -> Report:
    path, loaded = Path(path), load_rig(rig)
    is_ours = path.suffix.lower() == ".json"
    result = read_json(Result, path) if is_ours else read_calib(path, loaded, role)
    stream = loaded.streams.get(role or str(result.stream))
    if result.quantity == "latency" and stream and stream.driver == "twin":
        raise VitacError("the twin has its own delays; measure them with `vitac calibrate latency`")
    return adopt(Report(result), rig, role)


def read_calib(path: Path, rig: Rig, role: str | None) -> Result:
    try:
        file = _File.model_validate(yaml.safe_load(path.read_bytes()))
        shift, turn = file.transform["translation"], file.transform["rotation"]
        given = Transform(
            translation=[shift[a] for a in "xyz"], quaternion=[turn[a] for a in "xyzw"]
        )
    except ValidationError as invalid:
        raise VitacError(f"{path}: {describe_fault(_File, invalid)[1]}") from None
    except (yaml.YAMLError, KeyError):
        raise VitacError(f"{path} is neither a result (.json) nor an easy_handeye2 file") from None
    told, on_tool = file.parameters, file.parameters.calibration_type == "eye_in_hand"
    role = camera_role(rig, role, "tool" if on_tool else "base")
    parents = {rig.arm.base_frame: np.eye(4)}
    if on_tool:
        tool_T_flange = poses.invert(rig.arm.flange_T_tool.matrix)
        parents = {flange_frame(rig): tool_T_flange, rig.arm.tool_frame: np.eye(4)}
    parent = told.robot_effector_frame if on_tool else told.robot_base_frame
    if on_tool and parent == flange_frame(rig) != rig.arm.tool_frame:
        check_flange_known(rig)
    if parent not in parents:
        raise unknown(f"robot frame in {path}", parent, parents)
    pose, root = parents[parent] @ given.matrix, rig.streams[role].root
    if root and told.tracking_base_frame == root.frame:
        pose = pose @ root.root_T_camera.matrix
    elif "optical" not in told.tracking_base_frame:
        raise VitacError(
            f"{path} places {told.tracking_base_frame!r}, which is not named as an optical frame; "
            f"say where the camera is in it under streams.{role}.root"
        )
    return Result(
        stream=role,
        provenance=provenance("easy_handeye2", {}),
        parent=rig.streams[role].parent,
        parent_T_camera=Transform.of(pose),
        flange_T_tool=tool_definition(rig),
    )


def write_calib(path: str | Path, rig: Rig | str | Path, role: str | None = None) -> None:
    """It names the driver's root frame where the rig gives one, and the flange for the tool."""
    path, rig = Path(path), load_rig(rig)
    role = camera_role(rig, role)
    stream, effector, camera = rig.streams[role], rig.arm.tool_frame, optical_frame(role)
    if not stream.parent_T_camera:
        raise VitacError(f"{role} has no pose yet; calibrate it first")
    pose = stream.parent_T_camera.matrix
    if stream.root:
        camera, pose = stream.root.frame, pose @ poses.invert(stream.root.root_T_camera.matrix)
    if tool := tool_definition(rig):
        effector = flange_frame(rig)
        pose = tool.matrix @ pose if stream.parent == "tool" else pose
    parameters = _Parameters(
        name=path.stem,
        calibration_type="eye_in_hand" if stream.parent == "tool" else "eye_on_base",
        robot_base_frame=rig.arm.base_frame,
        robot_effector_frame=effector,
        tracking_base_frame=camera,
    )
    placed = Transform.of(pose)
    transform: dict[str, Any] = {
        "translation": dict(zip("xyz", placed.translation, strict=True)),
        "rotation": dict(zip("xyzw", placed.quaternion, strict=True)),
    }
    file = _File(parameters=parameters, transform=transform)
    write_whole(path, yaml.safe_dump(file.model_dump(), sort_keys=False).encode())
