"""Finds bags in a folder, and which files belong to each."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import yaml

from vitac_wm.files import visible_files

METADATA = "metadata.yaml"
_STORAGE_NAME = re.compile(r"(?P<bag>.+?)(_(?P<split>\d+))?\.(mcap|db3)(\.zstd)?")


class BagFiles(NamedTuple):
    path: Path  # its folder, or else its first file
    files: list[Path]
    missing: tuple[str, ...] = ()  # listed in its metadata, or skipped by the splits' numbers
    grouped_by_name: bool = False  # no metadata says that the files are one recording


def storage_files(place: Path) -> list[Path]:
    """MCAP and sqlite3 files. Playing a compressed one leaves a plain copy, which stands for it."""
    if place.is_file():
        place = place.parent if place.name == METADATA else place
    found = {path for path in visible_files(place, "*") if _STORAGE_NAME.fullmatch(path.name)}
    plain = (p for p in found if p.suffix != ".zstd" or p.with_suffix("") not in found)
    return sorted(
        plain, key=lambda path: (path.parent, _split_of(path)[0], _split_of(path)[1] or 0)
    )


def _split_of(path: Path) -> tuple[str, int | None]:
    match = _STORAGE_NAME.fullmatch(path.name)
    assert match
    return match["bag"], int(match["split"]) if match["split"] else None


def group_into_bags(files: list[Path], place: Path) -> list[BagFiles]:
    """`files` are from `storage_files(place)`. A file that is named alone is a bag by itself."""
    if files == [place]:
        return [BagFiles(place, files)]
    folders: dict[Path, list[Path]] = defaultdict(list)
    for path in files:
        folders[path.parent].append(path)
    return [bag for folder, inside in folders.items() for bag in _bags_in(folder, inside)]


def _bags_in(folder: Path, files: list[Path]) -> list[BagFiles]:
    listed = _listed_files(folder / METADATA)
    names = {path.name.removesuffix(".zstd"): path for path in files}
    described = [names[name] for name in listed if name in names]
    missing = tuple(name for name in listed if name not in names)
    bags = [BagFiles(folder, described, missing)] if described else []
    splits: dict[str, list[Path]] = defaultdict(list)
    for path in files:
        if path not in described:
            bag, split = _split_of(path)
            splits[path.name if split is None else bag].append(path)
    for name, group in splits.items():
        numbers = {_split_of(path)[1] or 0 for path in group}
        # rosbag2 numbers splits from 0; other numbers are someone's way to name recordings.
        if len(group) > 1 and 0 in numbers:
            skipped = tuple(f"{name}_{n}" for n in range(len(group)) if n not in numbers)
            bags.append(BagFiles(folder if group == files else group[0], group, skipped, True))
        else:
            bags += [BagFiles(path, [path]) for path in group]
    return bags


def _listed_files(metadata: Path) -> list[str]:
    """The storage files say all else themselves, so broken metadata is as good as none."""
    try:
        information = yaml.safe_load(metadata.read_bytes())["rosbag2_bagfile_information"]
        paths = information["relative_file_paths"]
        return list(dict.fromkeys(Path(path).name.removesuffix(".zstd") for path in paths))
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return []
