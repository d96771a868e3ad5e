"""Calibration results: dated files beside a rig file, and how they change the rig."""

from collections.abc import Iterable
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, model_validator

from vitac_wm.files import write_whole
from vitac_wm.geometry import poses
from vitac_wm.geometry.images import fit_intrinsics
from vitac_wm.progress import say
from vitac_wm.rig.faults import read_json
from vitac_wm.rig.schema import Intrinsics, Provenance, Rig, Role, Section, Side, Stream, Transform
from vitac_wm.rig.yaml_file import read_rig


class Landmarks(Section):
    """Edges that stood still in a camera's picture while it was calibrated."""

    edges: list[tuple[float, float, float]]  # x, y, and the normal's angle
    gripper_m: float | None = None  # where they are the gripper's own


class Result(Section):
    """One stream's pose, or its latency."""

    version: Literal[1] = 1
    stream: Role | None = None  # unknown until it is given to a rig
    provenance: Provenance
    parent: Literal["base", "tool"] | None = None
    parent_T_camera: Transform | None = None
    flange_T_tool: Transform | None = None  # what `tool` meant then, if the rig file defined it
    size: tuple[Side, Side] | None = None
    intrinsics: Intrinsics | None = None
    landmarks: Landmarks | None = None
    latency_s: float | None = Field(None, ge=-1, le=1)
    step_delay_s: float = Field(0.0, ge=0, le=5)  # the least that lets its pictures arrive

    @model_validator(mode="after")
    def _pose_or_latency(self) -> "Result":
        if bool(self.parent and self.parent_T_camera) == (self.latency_s is not None):
            raise ValueError("a result holds either parent and parent_T_camera, or latency_s")
        return self

    @property
    def quantity(self) -> Literal["pose", "latency"]:
        return "pose" if self.latency_s is None else "latency"


def results_folder(rig_file: Path) -> Path:
    return rig_file.with_suffix(".calibration")


def read_results(rig_file: Path) -> list[Result]:
    """Those in force: for each stream and quantity, the last by its dated name."""
    paths = sorted(results_folder(rig_file).glob("[!.]*.json"))
    results = [read_json(Result, path) for path in paths]
    return list({(result.stream, result.quantity): result for result in results}.values())


def read_calibrated_rig(rig_file: Path) -> Rig:
    return calibrated(read_rig(rig_file), read_results(rig_file))


def save_result(rig_file: Path, result: Result) -> Path:
    date = datetime.now(timezone.utc)
    name = f"{date:%Y-%m-%dT%H%M%S.%f}Z-{result.stream}-{result.quantity}.json"
    write_whole(results_folder(rig_file) / name, result.model_dump_json(exclude_none=True).encode())
    return results_folder(rig_file) / name


def calibrated(rig: Rig, results: Iterable[Result]) -> Rig:
    """The rig with these results in place of its own values. Others' streams are passed over."""
    streams, step_delay_s = dict(rig.streams), rig.step_delay_s
    for result in results:
        if result.stream and (stream := streams.get(result.stream)):
            changes = {"latency_s": result.latency_s}
            if result.quantity == "pose":
                changes = _placed(rig, stream, result)
            sources = {**stream.calibrated, result.quantity: result.provenance}
            streams[result.stream] = stream.model_copy(update={**changes, "calibrated": sources})
            step_delay_s = max(step_delay_s, result.step_delay_s)
    return rig.model_copy(update={"streams": streams, "step_delay_s": step_delay_s})


def _placed(rig: Rig, stream: Stream, result: Result) -> dict[str, Any]:
    pose, lens = result.parent_T_camera, result.intrinsics
    assert pose
    if result.parent != stream.parent:
        say(f"{result.stream} was calibrated on the {result.parent}; that overrides its `parent`")
    if result.parent == "tool" and result.flange_T_tool:
        flange_T_camera = result.flange_T_tool.matrix @ pose.matrix
        pose = Transform.of(poses.invert(rig.arm.flange_T_tool.matrix) @ flange_T_camera)
    if lens and stream.size not in (None, result.size):
        # A real camera's other modes may crop its sensor in any way.
        if stream.driver == "twin" and result.size and stream.size:
            k = fit_intrinsics(lens.matrix, result.size, stream.size)
            lens = Intrinsics.of(k, lens.distortion)
        else:
            lens = None
    return {
        "parent": result.parent,
        "parent_T_camera": pose,
        "intrinsics": lens or stream.intrinsics,
    }
