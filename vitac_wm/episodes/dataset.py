"""A data set is a folder of episodes, at any depth."""

import os
from functools import cache
from pathlib import Path

from vitac_wm.episodes.labels import TRASH, labels_path
from vitac_wm.episodes.reader import Episode
from vitac_wm.episodes.salvage import salvage_folder
from vitac_wm.errors import VitacError
from vitac_wm.files import visible_files, visible_folders

HOW_TO_MAKE_EPISODES = "`vitac record`, `vitac simulate` and `vitac import` make them"


def episode_paths(*places: str | Path) -> list[Path]:
    """Each finished episode once, leaving out the trash and all else that is hidden."""
    found: dict[str, Path] = {}
    real_folder = cache(os.path.realpath)  # once a folder, since it looks at every part of a path
    for place in map(Path, places):
        if not place.exists():
            raise VitacError(f"no file or folder at {place}; give an episode or a folder of them")
        for path in visible_files(place, "*.mcap"):
            folder, name = os.path.split(os.path.realpath(path) if path.is_symlink() else path)
            found.setdefault(f"{real_folder(folder)}/{name}", path)
    return list(found.values())


def discarded_paths(folder: Path) -> list[Path]:
    """The episodes in the trash of this folder and of those in it."""
    trashes = (Path(parent, TRASH) for parent, _ in visible_folders(folder))
    return [path for trash in trashes for path in sorted(trash.glob("*.mcap"))]


def _worth(copy: Episode) -> tuple[bool, int]:
    """Of an episode's copies, a complete one counts, and of those the one labelled last."""
    labels = labels_path(copy.path)
    return copy.summary.complete, labels.stat().st_mtime_ns if labels.exists() else 0


def open_dataset(*places: str | Path, imagined: bool = False) -> list[Episode]:
    """The episodes in these files and folders, with any that a crash left, which are salvaged.

    Imagined ones come only when asked for.
    """
    for place in places:
        salvage_folder(place)
    where = ", ".join(map(str, places))
    episodes: dict[str, Episode] = {}
    for episode in map(Episode, episode_paths(*places)):
        # A copy of an episode must not count twice, or fall on both sides of a split.
        other = episodes.setdefault(episode.header.id, episode)
        if other is not episode and _worth(episode) > _worth(other):
            episodes[episode.header.id] = episode
    if not episodes:
        raise VitacError(f"no episodes (.mcap) in {where}; {HOW_TO_MAKE_EPISODES}")
    kept = [e for e in episodes.values() if imagined or e.header.source != "imagined"]
    if not kept:
        raise VitacError(f"{where} holds only imagined episodes; give recorded or simulated ones")
    return kept
