"""UniVTAC's simulated episodes: `TASK/CONFIG/hdf5/SEED.hdf5`, with results in `metadata.json`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from vitac_wm.episodes import codec
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.formats.destination import Planned, import_each, stable_id
from vitac_wm.episodes.header import MAX_EPISODE_S, Header, Outcome
from vitac_wm.episodes.pixels import compressed_to_rgb
from vitac_wm.episodes.steps import Observation, StepCodec, optical_frame
from vitac_wm.episodes.writer import EpisodeWriter
from vitac_wm.errors import VitacError, unknown
from vitac_wm.geometry import kinematics, poses
from vitac_wm.geometry.actions import RobotState
from vitac_wm.geometry.images import size_of
from vitac_wm.rig import Rig, standard_rig
from vitac_wm.rig.schema import SECOND_NS

STEP_RATE_HZ = 15
# The shipped configs save every second step of a 120 Hz simulation. Files do not say so.
USUAL_STRIDE, USUAL_FRAME_HZ = 2, 60.0
CONFIG_NAMES = ("hdf5", "clean", "contact", "demo")
JOINTS, COUNTER = "embodiment/joint", "step"
# `panda_hand`, which is the frame of the files' `embodiment/ee`.
FLANGE_T_HAND = poses.from_rpy((0, 0, 0), (0, 0, -np.pi / 4))
# UniVTAC hands RGB to OpenCV's encoder. This is how image_transport labels the same.
JPEG_LABEL = "rgb8; jpeg compressed rgb8"
KEYS_OF_ROLE = {
    "main": ["observation/head/rgb"],
    "wrist": ["observation/wrist/rgb"],
    **{
        f"tactile_{side}": [
            f"tactile/{side}_{sensor}/{image}"
            for image in ("rgb_marker", "rgb")
            for sensor in ("tactile", "gsmini")
        ]
        for side in ("left", "right")
    },
}
OUTCOMES: dict[str, Outcome] = {"success": "success", "fail": "failure"}


def import_univtac(
    files: Sequence[Path], out: Path, task: str | None = None, frame_hz: float | None = None
) -> list[Path]:
    """Every frame is kept as its JPEG. There are no commands, so measured motion stands in."""
    if frame_hz is not None and not 1 <= frame_hz <= 1000:
        raise VitacError(f"a frame rate is 1 to 1000 Hz, not {frame_hz}")
    return import_each(out, files, partial(_plan, task=task, frame_hz=frame_hz))


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        raise VitacError(f"{path} is damaged or no HDF5 file ({error})") from None
    with file:
        try:
            yield file
        except VitacError as fault:
            raise VitacError(f"{path}: {fault}") from None


def _columns(file: h5py.File) -> dict[str, h5py.Dataset]:
    """By key. Links are not followed, since they may lead to other files."""
    found: dict[str, h5py.Dataset] = {}
    file.visititems(
        lambda key, item: found.update({key: item} if isinstance(item, h5py.Dataset) else {})
    )
    for key in (JOINTS, COUNTER):
        if key not in found:
            raise unknown("UniVTAC key", key, found)
    if len(shape := found[JOINTS].shape) != 2 or shape[1] != 9 or not shape[0]:
        raise VitacError(f"{JOINTS} must be rows of 7 arm and 2 finger joints, not {shape}")
    if shape[0] > MAX_EPISODE_S * 1000:
        raise VitacError(f"{shape[0]} rows are more than an episode of {MAX_EPISODE_S} s holds")
    return found


def _streams(columns: dict[str, h5py.Dataset]) -> dict[str, h5py.Dataset]:
    there = {role: [k for k in keys if k in columns] for role, keys in KEYS_OF_ROLE.items()}
    keys = {role: found[0] for role, found in there.items() if found}
    if not keys:
        raise unknown("UniVTAC key", KEYS_OF_ROLE["main"][0], columns)
    for key in (*keys.values(), COUNTER):
        if columns[key].shape != columns[JOINTS].shape[:1]:
            rows = len(columns[JOINTS])
            raise VitacError(
                f"{key} must hold one item for each of {rows} rows, not {columns[key].shape}"
            )
    return {role: columns[key] for role, key in keys.items()}


def _timing(counter: np.ndarray, frame_hz: float | None) -> tuple[np.ndarray, float]:
    """Each row's time from the first, and the frame rate. Steps that were not saved are gaps."""
    strides = np.diff(counter.astype(np.int64))
    if (strides <= 0).any():
        raise VitacError(f"`{COUNTER}` must rise from row to row")
    stride = int(strides.min()) if strides.size else USUAL_STRIDE
    if frame_hz is None and stride != USUAL_STRIDE:
        raise VitacError(
            f"it was saved every {stride} steps and not every {USUAL_STRIDE}, and holds no times; "
            "give its config's saving rate with --frame-hz"
        )
    frame_hz = frame_hz or USUAL_FRAME_HZ
    times_s = (counter - counter[0]) / stride / frame_hz
    if times_s[-1] > MAX_EPISODE_S:
        raise VitacError(f"it lasts {times_s[-1]:.0f} s, and an episode at most {MAX_EPISODE_S} s")
    # Rounded down, as the rig's step times are, so that a frame on a step is not late for it.
    return np.floor(times_s * SECOND_NS + 0.01).astype(np.int64), frame_hz


def _jpeg(column: h5py.Dataset, row: int) -> np.ndarray:
    try:
        return np.frombuffer(column[row], np.uint8)
    except (OSError, TypeError) as error:
        raise VitacError(f"row {row} of {column.name} is damaged or no JPEG ({error})") from None


def _outcome(path: Path) -> Outcome | None:
    beside = (folder / "metadata.json" for folder in path.resolve().parents[:2])
    if not (metadata := next((file for file in beside if file.is_file()), None)):
        return None
    try:
        return OUTCOMES.get(json.loads(metadata.read_bytes()).get(path.stem, {}).get("result"))
    except (ValueError, AttributeError, TypeError) as error:
        raise VitacError(f"{metadata} is not UniVTAC's JSON of results by seed ({error})") from None


def _rig(streams: dict[str, h5py.Dataset], frame_hz: float) -> Rig:
    first = {r: compressed_to_rgb(_jpeg(c, 0), JPEG_LABEL, c.name) for r, c in streams.items()}
    rate = {"rate_hz": frame_hz}
    hand = {"quaternion": poses.quaternion(FLANGE_T_HAND).tolist()}
    return standard_rig(
        "univtac",
        min(STEP_RATE_HZ, frame_hz),
        {},
        arm={"joints": {"topic": "joint_states", **rate}, "flange_T_tool": hand},
        gripper={"state": {"topic": "gripper/joint_states", **rate}, "max_width_m": 0.08},
        commands={},
        streams={
            role: {"topic": f"{role}/image_raw/compressed", "size": size_of(image), **rate}
            for role, image in first.items()
        },
    )


def _plan(path: Path, task: str | None, frame_hz: float | None) -> Planned:
    with _opened(path) as file:
        columns = _columns(file)
        streams = _streams(columns)
        times_ns, frame_hz = _timing(columns[COUNTER][()], frame_hz)
        rig = _rig(streams, frame_hz)
    folders = (folder.name for folder in path.resolve().parents)
    named = next(name for name in folders if name not in CONFIG_NAMES) or "univtac"
    header = Header(
        id=stable_id(path),
        rig=rig,
        task=task or named,
        source="import",
        origin=f"UniVTAC seed {path.stem}",
    )
    outcome = _outcome(path)
    write = partial(_write, path, header, times_ns, outcome)
    return Planned(header, f"{header.task}-{path.stem}", write, outcome=outcome)


def _write(
    path: Path,
    header: Header,
    times_ns: np.ndarray,
    outcome: Outcome | None,
    folder: Path,
    name: str,
) -> Path:
    rig, step_codec = header.rig, StepCodec(header.rig)
    start_ns = int(header.created.timestamp()) * SECOND_NS
    with _opened(path) as file, EpisodeWriter(folder, header, name) as writer:
        columns = _columns(file)
        streams, joints = _streams(columns), columns[JOINTS][()].astype(float)
        for row, time_ns in enumerate((start_ns + times_ns).tolist()):
            arm, width_m = joints[row, :7], joints[row, 7:].sum()
            state = RobotState(kinematics.forward(arm) @ FLANGE_T_HAND, width_m, arm)
            for message in step_codec.encode_observation(Observation({}, state), time_ns):
                writer.write(message)
            for role, column in streams.items():
                stamp = codec.header(time_ns, optical_frame(role))
                data = codec.serialise(
                    codec.COMPRESSED_IMAGE, stamp, JPEG_LABEL, _jpeg(column, row)
                )
                topic = rig.resolve(rig.streams[role].topic)
                writer.write(Message(topic, codec.COMPRESSED_IMAGE, data, time_ns))
        return writer.finish(outcome)
