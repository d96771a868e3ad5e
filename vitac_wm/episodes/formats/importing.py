"""Recognises what a source is, and imports it."""

from collections.abc import Sequence
from pathlib import Path

from vitac_wm.episodes.formats import droid
from vitac_wm.episodes.formats.bags.finding import group_into_bags, storage_files
from vitac_wm.episodes.formats.bags.importing import import_bags
from vitac_wm.episodes.formats.cuts import Cut
from vitac_wm.episodes.reader import is_episode
from vitac_wm.errors import VitacError
from vitac_wm.files import visible_files
from vitac_wm.rig import Rig

LAYOUTS = (
    "ROS 2 bags (.mcap, .db3, .zstd), LeRobot (meta/info.json), "
    "DROID (annotation/SPLIT/ID.json), UniVTAC (.hdf5)"
)


def import_episodes(
    source: str | Path,
    out: str | Path,
    rig: Rig | None = None,
    task: str | None = None,
    cuts: Sequence[Cut] = (),
    frame_hz: float | None = None,
) -> list[Path]:
    """Returns the source's episodes in `out`. Run again, it adds only those that are missing.

    Bags need `rig` and take `cuts`; `frame_hz` is for UniVTAC files saved at an unusual rate.
    """
    source, out = Path(source), Path(out)
    if not source.exists():
        raise VitacError(f"no file or folder at {source}")
    given = {"--rig": rig, "--task": task, "--cut": cuts or None, "--frame-hz": frame_hz}

    def allow_only(layout: str, *options: str) -> None:
        for option, value in given.items():
            if value is not None and option not in options:
                raise VitacError(
                    f"{source} is {layout}, which takes {', '.join(options)} but no {option}"
                )

    if droid.annotations_in(source):
        allow_only("a DROID set", "--task")
        return droid.import_droid(source, out, task)
    if (source / "meta").is_dir():
        from vitac_wm.episodes.formats.lerobot.importing import import_lerobot, is_lerobot

        if is_lerobot(source):
            allow_only("a LeRobot set", "--rig", "--task")
            return import_lerobot(source, out, rig, task)
    # Earlier imports may lie inside the source, and are no bags to import again.
    files = [path for path in storage_files(source) if path == source or not is_episode(path)]
    if files:
        allow_only("a ROS 2 bag", "--rig", "--task", "--cut")
        return import_bags(group_into_bags(files, source), out, rig, task, cuts)
    if files := [path for path in visible_files(source, "*") if path.suffix in (".hdf5", ".h5")]:
        from vitac_wm.episodes.formats.univtac import import_univtac

        allow_only("a UniVTAC set", "--task", "--frame-hz")
        return import_univtac(files, out, task, frame_hz)
    if storage_files(source):
        raise VitacError(f"{source} holds episodes already; every command takes it as it is")
    raise VitacError(f"{source} is in no layout that ViTac imports; valid: {LAYOUTS}")
