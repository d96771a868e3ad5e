"""Puts results in force for a rig."""

from pathlib import Path

from vitac_bringup.rigs import load_rig, rig_file
from vitac_calibration.report import Report
from vitac_wm.errors import VitacError, unknown
from vitac_wm.rig import Rig
from vitac_wm.rig.results import read_results, save_result
from vitac_wm.rig.schema import Transform


def own_rig(rig: str | Path) -> Rig:
    """A rig that results can be saved beside."""
    if rig == "twin":
        raise VitacError("results are saved beside a rig file, so give a copy of the twin's")
    return load_rig(rig)


def camera_role(rig: Rig, role: str | None, parent: str | None = None) -> str:
    """The camera that is named, or else the only one on `parent`."""
    cameras = [name for name, stream in rig.streams.items() if stream.kind == "camera"]
    fitting = [name for name in cameras if parent in (None, rig.streams[name].parent)]
    if role is None and len(fitting) != 1:
        raise VitacError(f"say which camera with --camera; valid: {', '.join(cameras) or 'none'}")
    if role is not None and role not in cameras:
        raise unknown("camera", role, cameras)
    if role is not None and role not in fitting:
        actual = rig.streams[role].parent
        raise VitacError(f"wrong mount: the rig's {role} is on the {actual}, not the {parent}")
    return role or fitting[0]


def tool_definition(rig: Rig) -> Transform | None:
    """None where someone else's driver says what the tool is."""
    return rig.arm.flange_T_tool if rig.arm.driver or not rig.arm.pose else None


def check_flange_known(rig: Rig) -> None:
    """For a camera that is placed from the flange, which the default would take for the tool."""
    if not (tool_definition(rig) or "flange_T_tool" in rig.arm.model_fields_set):
        raise VitacError(
            "the camera is placed from the flange, but the rig does not say where the tool on "
            "arm.pose is from there; give arm.flange_T_tool"
        )


def parent_frame(rig: Rig, parent: str | None) -> str:
    return rig.arm.tool_frame if parent == "tool" else rig.arm.base_frame


def adopt(report: Report, rig: str | Path, role: str | None = None) -> Report:
    """Saves the result beside the rig file, where it is in force from now on."""
    loaded, result = own_rig(rig), report.result
    role = role or result.stream
    if result.parent:
        role = camera_role(loaded, role, result.parent)
    elif role not in loaded.streams:
        raise unknown("stream", str(role), loaded.streams)
    if result.parent == "tool" and result.flange_T_tool:
        check_flange_known(loaded)
    # Kept with it, so that the camera stays put when the rig's tool is redefined.
    tool = result.flange_T_tool or (tool_definition(loaded) if result.parent == "tool" else None)
    report.result = result.model_copy(update={"stream": role, "flange_T_tool": tool})
    report.parent_frame = parent_frame(loaded, result.parent)
    report.path = save_result(Path(rig), report.result)
    return report


def in_force(rig: str | Path) -> list[Report]:
    loaded = load_rig(rig)
    results = [result for result in read_results(rig_file(rig)) if result.stream in loaded.streams]
    return [Report(result, parent_frame=parent_frame(loaded, result.parent)) for result in results]
