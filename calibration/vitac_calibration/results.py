"""Results into a rig, and from it into transforms and earlier episodes."""

import shlex
from collections import Counter
from pathlib import Path

import numpy as np

from vitac_bringup.rigs import load_rig, rig_file
from vitac_calibration.report import Report
from vitac_wm.episodes import Episode, open_dataset
from vitac_wm.episodes.labels import read_labels, update_labels
from vitac_wm.episodes.steps import optical_frame
from vitac_wm.episodes.writer import static_frames
from vitac_wm.errors import VitacError, unknown
from vitac_wm.geometry import poses
from vitac_wm.progress import say, track
from vitac_wm.rig import Rig
from vitac_wm.rig.results import Result, calibrated, read_results, save_result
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


def flange_frame(rig: Rig) -> str:
    """As Franka's descriptions name it."""
    return f"{rig.arm.base_frame.removesuffix('0')}8"


def static_transforms(rig: Rig) -> list[tuple[str, str, np.ndarray]]:
    """(parent, child, parent_T_child), with one parent for each frame."""
    frames = []
    if tool_definition(rig) and rig.arm.tool_frame == "tool":  # a name that no URDF provides
        frames.append((flange_frame(rig), rig.arm.tool_frame, rig.arm.flange_T_tool.matrix))
    frames += static_frames(rig)
    for role, stream in rig.streams.items():
        # Two eyes of one camera share a root, which the first places.
        if (
            stream.parent_T_camera
            and stream.root
            and all(stream.root.frame != f[1] for f in frames)
        ):
            camera_T_root = poses.invert(stream.root.root_T_camera.matrix)
            frames.append((optical_frame(role), stream.root.frame, camera_T_root))
    return frames


def publisher_commands(rig: str | Path) -> list[str]:
    commands = []
    for parent, child, pose in static_transforms(load_rig(rig)):
        values = zip(
            ["x", "y", "z", "qx", "qy", "qz", "qw"],
            (*pose[:3, 3], *poses.quaternion(pose)),
            strict=True,
        )
        words = [word for name, value in values for word in (f"--{name}", f"{value:.6f}")]
        frames = shlex.join(["--frame-id", parent, "--child-frame-id", child])
        commands.append(f"ros2 run tf2_ros static_transform_publisher {' '.join(words)} {frames}")
    return commands


def attach(rig: str | Path, *places: str | Path) -> list[Path]:
    """Gives earlier episodes the results in force. Returns those that changed."""
    loaded, results = load_rig(rig), [report.result for report in in_force(rig)]
    if not results:
        raise VitacError(f"{rig} has no calibration results beside it")
    changed, episodes = [], open_dataset(*places)
    for episode in track(episodes, "Attaching", len(episodes)):
        fitting = [result for result in results if _is_of(result, loaded, episode)]
        # An episode keeps its step delay, which decides what step each command belongs to.
        fitting = [
            result.model_copy(update={"landmarks": None, "step_delay_s": 0.0}) for result in fitting
        ]
        fitting = [result for result in fitting if _arrives_in_time(result, episode)]
        if not fitting:
            say(f"{episode.path}: left as it is; no result is for its rig's name and streams")
            continue
        earlier = read_labels(episode.path).calibration
        kept = list({(r.stream, r.quantity): r for r in earlier + fitting}.values())
        if kept != earlier:
            steps = _coverage(episode, kept)[""] if episode.summary.complete else None
            update_labels(episode.path, calibration=kept, steps=steps)
            changed.append(episode.path)
    return changed


def _is_of(result: Result, rig: Rig, episode: Episode) -> bool:
    role, recorded = str(result.stream), episode.recorded_rig
    if role not in episode.roles or recorded.name != rig.name:
        return False
    # A simulation's cameras are where it put them, and its steps were never aligned.
    return episode.header.source != "simulation"


def _arrives_in_time(result: Result, episode: Episode) -> bool:
    if result.quantity == "pose":
        return True
    before, after = (_coverage(episode, results) for results in ([], [result]))
    role = str(result.stream)
    if after[role] >= before[role] - 2 - 0.02 * before[""]:
        return True
    say(f"{episode.path}: {role} keeps its latency; with the new one, its steps closed too soon")
    return False


def _coverage(episode: Episode, results: list[Result]) -> Counter[str]:
    """With these results: the number of steps, under "", and of those that have each stream."""
    trial = Episode(episode.path)
    trial.rig = calibrated(trial.recorded_rig, results)
    return Counter(name for selection in trial.selections() for name in ("", *selection.samples))
