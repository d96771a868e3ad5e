"""Recognises what a source is, and imports it."""

from pathlib import Path

from vitac_wm.episodes.formats import droid
from vitac_wm.errors import VitacError
from vitac_wm.rig import Rig


def import_episodes(
    source: str | Path, out: str | Path, rig: Rig | None = None, task: str | None = None
) -> list[Path]:
    """Returns the source's episodes in `out`. Run again, it adds only those that are missing."""
    source, out = Path(source), Path(out)
    if not source.exists():
        raise VitacError(f"no file or folder at {source}")
    if droid.annotations_in(source):
        return droid.import_droid(source, out, task)
    if (source / "meta" / "info.json").is_file():
        from vitac_wm.episodes.formats.lerobot.importing import import_lerobot

        return import_lerobot(source, out, rig)
    raise VitacError(f"{source} is in no layout that ViTac imports; valid: DROID, LeRobot")
