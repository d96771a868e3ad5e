"""Episodes into a LeRobot data set."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vitac_wm.episodes.contact.storage import stored_references
from vitac_wm.episodes.dataset import open_dataset
from vitac_wm.episodes.formats.destination import stable_id
from vitac_wm.episodes.formats.lerobot import layout, selection
from vitac_wm.episodes.formats.lerobot.originals import Original, StepValues, digest, write_original
from vitac_wm.episodes.formats.lerobot.pieces import Frame, pieces
from vitac_wm.episodes.formats.lerobot.selection import LeftOut
from vitac_wm.episodes.formats.lerobot.video_writing import VideoFormat
from vitac_wm.episodes.formats.lerobot.writing import DatasetWriter, Row
from vitac_wm.episodes.header import Header
from vitac_wm.episodes.policy_io import STATE_AND_ACTION_NAMES, ActionSpace, tile_touch
from vitac_wm.episodes.reader import Episode
from vitac_wm.errors import VitacError, unknown
from vitac_wm.files import Places, listed, locked_folder, sync_path
from vitac_wm.geometry.images import Size, fit_image, size_of
from vitac_wm.progress import say, track
from vitac_wm.rig.schema import MAX_IMAGE_SIDE


@dataclass
class Export:
    """What an export made. `episodes` counts LeRobot's, of which one of ours may give several."""

    path: Path
    episodes: int = 0
    frames: int = 0
    imagined: int = 0
    split_at_gaps: int = 0
    steps_left_out: int = 0
    measured_motion: int = 0  # episodes without commands
    left_out: list[LeftOut] = field(default_factory=list)


@dataclass(frozen=True)
class _Contents:
    actions: str
    roles: Sequence[str]
    tactile: Sequence[str]
    tiled: bool
    camera_size: Size | None

    def pieces(self, episode: Episode) -> Iterator[Iterator[Frame]]:
        return pieces(episode, self.roles, ActionSpace(self.actions, episode.rig).needs_joints)

    def images(self, frame: Frame) -> dict[str, np.ndarray]:
        taken = {role: frame.step.observation.images[role] for role in self.roles}
        if size := self.camera_size:
            taken |= {r: fit_image(i, size) for r, i in taken.items() if r not in self.tactile}
        tiled = {layout.TILED_TOUCH: tile_touch(taken, self.tactile)} if self.tiled else {}
        return {layout.IMAGES + role: image for role, image in taken.items()} | tiled


def export_lerobot(
    places: Places,
    out: str | Path,
    format: str = "lerobot-v3.0",
    *,
    actions: str = "pose",
    include: Collection[str] = (),
    streams: Sequence[str] = (),
    camera_size: Size | None = None,
    tiled_touch: bool | None = None,
) -> Export:
    """Exports the complete, successful demonstrations, and the kinds named in `include`.

    `tiled_touch` adds all tactile streams as one image; by default for v2.1, which openpi reads.
    """
    if format not in layout.VERSION_OF_FORMAT:
        raise unknown("format", format, layout.VERSION_OF_FORMAT)
    if camera_size and not all(0 < side <= MAX_IMAGE_SIDE for side in camera_size):
        raise VitacError(f"an image's sides must be from 1 to {MAX_IMAGE_SIDE} pixels")
    version, included = layout.VERSION_OF_FORMAT[format], selection.included_kinds(include)
    report = Export(Path(out))
    _refuse_if_taken(report.path)
    found = open_dataset(*listed(places), imagined=True)
    needs_joints = ActionSpace(actions, found[0].rig).needs_joints
    wanted = _without(found, (selection.unwanted(e, included) for e in found), report)
    roles = selection.chosen_roles(wanted, streams)
    fit = _without(wanted, (selection.unfit(e, roles, needs_joints) for e in wanted), report)
    fps = selection.shared_fps(fit)
    tactile = [role for role in roles if fit[0].rig.streams[role].kind == "tactile"]
    if tiled_touch and not tactile:
        raise VitacError(f"there is no touch to tile; the streams are {', '.join(roles) or 'none'}")
    tiled = bool(tactile) and (version == "v2.1" if tiled_touch is None else tiled_touch)
    contents = _Contents(actions, roles, tactile, tiled, camera_size)
    usable, sizes = _survey(fit, contents, report)

    lossless = {layout.TILED_TOUCH, *(layout.IMAGES + role for role in tactile)}
    videos = {key: VideoFormat(size, fps, key in lossless) for key, size in sizes.items()}
    state_names, action_names = STATE_AND_ACTION_NAMES[actions]
    vectors = {layout.STATE: state_names, layout.ACTION: action_names}
    with _appearing_whole(report.path) as root:
        writer = DatasetWriter(root, version, fps, videos, vectors)
        for episode in track(usable, "exporting", len(usable)):
            _export_episode(episode, contents, sizes, writer, report)
        writer.finish(robot_type=usable[0].rig.name)
    report.episodes, report.frames = writer.episodes, writer.frames
    others = set() if streams else {role for e in usable for role in e.roles} - set(roles)
    _tell(report, others)
    return report


def _without(
    episodes: Sequence[Episode], reasons: Iterable[str | None], report: Export
) -> list[Episode]:
    judged = list(zip(episodes, reasons, strict=True))
    report.left_out += [LeftOut(episode.path, reason) for episode, reason in judged if reason]
    if not (kept := [episode for episode, reason in judged if not reason]):
        left_out = "; ".join(selection.reasons(report.left_out))
        raise VitacError(f"nothing to export: left out {left_out}")
    return kept


def _survey(
    episodes: Sequence[Episode], contents: _Contents, report: Export
) -> tuple[list[Episode], dict[str, Size]]:
    """Reads each episode's first frame, so that a misfit is refused before any encoding."""
    sizes: dict[str, Size] = {}
    reasons = []
    for episode in track(episodes, "checking", len(episodes)):
        piece = next(contents.pieces(episode), None)
        reasons.append(None if piece else "no two steps in a row have every stream and an action")
        if piece:
            _check_sizes(contents.images(next(piece)), sizes, episode)
    return _without(episodes, reasons, report), sizes


def _check_sizes(images: dict[str, np.ndarray], sizes: dict[str, Size], episode: Episode) -> None:
    for key, image in images.items():
        if (size := size_of(image)) != (known := sizes.setdefault(key, size)):
            raise VitacError(
                f"{episode.path} has {key} at {size[0]}x{size[1]}, after {known[0]}x{known[1]}; "
                "give cameras one size with --camera-size, or export these episodes separately"
            )


def _export_episode(
    episode: Episode,
    contents: _Contents,
    sizes: dict[str, Size],
    writer: DatasetWriter,
    report: Export,
) -> None:
    header, space = episode.header, ActionSpace(contents.actions, episode.rig)
    imagined = header.source == "imagined"
    references = {
        r: found for r, found in stored_references(episode).items() if r in contents.roles
    }
    values: list[StepValues] = []
    ends: list[Frame] = []

    def rows(piece: Iterator[Frame]) -> Iterator[Row]:
        for frame in piece:
            values.append(StepValues.of(frame.step))
            ends[1:] = [frame]
            _check_sizes(images := contents.images(frame), sizes, episode)
            state = space.state_vector(frame.state)
            action = space.action_vector(frame.action, frame.state)
            yield Row(images, {layout.STATE: state, layout.ACTION: action})

    episodes_before, frames_before = writer.episodes, writer.frames
    for piece in contents.pieces(episode):
        values.clear()
        ends.clear()
        columns = writer.add_episode(rows(piece), header.instruction or header.task, imagined)
        first_step, reaches_end = ends[0].step.observation.step, ends[-1].is_last
        original = Original(
            digest=digest(columns),
            header=header if first_step == 0 and reaches_end else _part_of(header, first_step),
            # A piece that stops early does not show how the episode ended.
            outcome=episode.outcome if reaches_end else None,
            complete=episode.summary.complete,
            steps=values,
        )
        write_original(writer.root, writer.episodes - 1, original, references)
    written = writer.episodes - episodes_before
    report.imagined += written * imagined
    report.split_at_gaps += written > 1
    report.steps_left_out += episode.summary.steps - (writer.frames - frames_before)
    report.measured_motion += episode.action_source == "measured"


def _part_of(header: Header, first_step: int) -> Header:
    changes = {"id": stable_id(header.id, str(first_step)), "parent": header.parent or header.id}
    return header.model_copy(update=changes | ({"initial_state": None} if first_step else {}))


def _tell(report: Export, other_roles: Collection[str]) -> None:
    for reason in selection.reasons(report.left_out):
        say(f"left out {reason}")
    if other_roles:
        say(f"left out {', '.join(sorted(other_roles))}, which most episodes lack; see --streams")
    counts = {
        "steps left out for want of a stream, state or action": report.steps_left_out,
        "episodes split at gaps": report.split_at_gaps,
        "episodes without commands, whose actions are measured motion": report.measured_motion,
        f"episodes marked as imagined, in {layout.IMAGINED}": report.imagined,
    }
    for what, count in counts.items():
        if count:
            say(f"{what}: {count}")
    plural = "s" * (report.episodes != 1)
    say(f"exported {report.episodes} episode{plural}, {report.frames} frames, to {report.path}")


def _refuse_if_taken(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise VitacError(f"{out} exists, and is never overwritten; give a new or empty folder")
    if os.path.ismount(out.resolve()):
        raise VitacError(f"{out} is a mount point, which cannot be replaced; give a folder in it")


@contextmanager
def _appearing_whole(out: Path) -> Iterator[Path]:
    """A hidden folder that becomes `out` on success. What a killed export left there is cleared."""
    out = out.resolve()
    work = out.with_name(f".{out.name}.exporting")
    work.mkdir(parents=True, exist_ok=True)

    def refuse() -> None:
        raise VitacError(f"another export is writing {out}; wait, or give another folder")

    with locked_folder(work, refuse):
        try:
            draft = work / "draft"
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            yield draft
            for path in (*draft.rglob("*"), draft):
                sync_path(path)
            _refuse_if_taken(out)
            draft.rename(out)
            sync_path(out.parent)
        finally:
            shutil.rmtree(work, ignore_errors=True)
