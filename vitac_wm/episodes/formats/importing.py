"""Recognises what a source is, and imports it."""

from collections.abc import Sequence
from pathlib import Path

from vitac_wm.episodes.formats import droid
from vitac_wm.episodes.formats.bags.finding import storage_files
from vitac_wm.episodes.formats.bags.importing import find_bags, import_bags
from vitac_wm.episodes.formats.cuts import Cut
from vitac_wm.episodes.header import Outcome, PolicyInfo
from vitac_wm.errors import VitacError
from vitac_wm.files import visible_files
from vitac_wm.rig import Rig
from vitac_wm.rig.results import read_calibrated_rig

LAYOUTS = (
    "ROS 2 bags (.mcap, .db3, .zstd), LeRobot (meta/info.json), "
    "DROID (annotation/SPLIT/ID.json), UniVTAC (.hdf5)"
)


def import_episodes(
    source: str | Path,
    out: str | Path,
    rig: Rig | str | Path | None = None,
    task: str | None = None,
    cuts: Sequence[Cut] = (),
    frame_hz: float | None = None,
    *,
    outcome: Outcome | None = None,
    policy: PolicyInfo | None = None,
) -> list[Path]:
    """Returns the source's episodes in `out`. Run again, it adds only those that are missing.

    Bags need `rig`, and take `cuts`, one `outcome` for all, and the `policy` that ran in them.
    `frame_hz` is for UniVTAC files saved at an unusual rate.
    """
    source, out = Path(source), Path(out)
    if not source.exists():
        raise VitacError(f"no file or folder at {source}")
    if isinstance(rig, str | Path):
        rig = read_calibrated_rig(Path(rig))
    given: dict[str, object] = {
        "--rig": rig,
        "--task": task,
        "--cut": cuts or None,
        "--frame-hz": frame_hz,
    }
    given |= {"--outcome": outcome, "--policy": policy}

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
    if bags := find_bags(source):
        allow_only("a ROS 2 bag", "--rig", "--task", "--cut", "--outcome", "--policy")
        return import_bags(bags, out, rig, task, cuts, outcome, policy)
    if files := [path for path in visible_files(source, "*") if path.suffix in (".hdf5", ".h5")]:
        from vitac_wm.episodes.formats.univtac import import_univtac

        allow_only("a UniVTAC set", "--task", "--frame-hz")
        return import_univtac(files, out, task, frame_hz)
    if storage_files(source):
        raise VitacError(f"{source} holds episodes already; every command takes it as it is")
    raise VitacError(f"{source} is in no layout that ViTac imports; valid: {LAYOUTS}")
