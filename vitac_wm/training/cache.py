"""Each episode's steps at a model's sizes, as one file to memory-map. It is safe to delete."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from vitac_wm.episodes import Episode
from vitac_wm.files import replacing, write_whole
from vitac_wm.geometry.images import Size, fit_image
from vitac_wm.model import motion
from vitac_wm.model.commands import commanded_steps
from vitac_wm.progress import track
from vitac_wm.rig import Rig

# Raise it when the same episode would give other steps.
CACHE_VERSION = 2

#: Records of consecutive steps, and for each whether it has no gap.
Piece = tuple[np.ndarray, Sequence[bool]]


@dataclass(frozen=True)
class CachedEpisode:
    """`path` holds one record for each step: `state`, `command`, and `frames` by role."""

    path: Path
    dtype: np.dtype
    present: dict[str, bool]  # a stream that the whole episode lacks is masked
    usable: np.ndarray  # for each step: it has no gap
    rig: Rig
    pace: float = 1.0  # the time between its steps, over the model's own
    layouts: np.ndarray | None = None  # for each step, if a model has found them

    def read(self, first: int = 0, count: int | None = None) -> np.ndarray:
        """Mapped only while the result lives, so memory and open files do not add up."""
        shape = (len(self.usable) - first if count is None else count,)
        return np.memmap(self.path, self.dtype, "r", first * self.dtype.itemsize, shape)


def step_fields(shapes: Mapping[str, tuple[int, ...]], item: type) -> list[tuple]:
    frames = [(role, item, shape) for role, shape in shapes.items()]
    return [("state", motion.STATE), ("command", motion.COMMAND), ("frames", frames)]


def picture_dtype(sizes: Mapping[str, Size]) -> np.dtype:
    return np.dtype(step_fields({role: (h, w, 3) for role, (w, h) in sizes.items()}, np.uint8))


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vitac"
    return Path(os.environ.get("VITAC_CACHE") or usual)


def cache_episodes(episodes: Sequence[Episode], sizes: Mapping[str, Size]) -> list[CachedEpisode]:
    dtype, cached = picture_dtype(sizes), []
    for episode in track(episodes, "Reading episodes", len(episodes)):
        roles = [role for role in sizes if role in episode.roles]
        path = cache_folder() / cache_name(episode, dtype)
        usable = write_once(path, pictures(episode, sizes, roles))
        cached.append(
            CachedEpisode(path, dtype, {r: r in roles for r in sizes}, usable, episode.rig)
        )
    return cached


def cache_name(episode: Episode, settings: object) -> str:
    file = episode.path.stat()
    content = CACHE_VERSION, episode.header.model_dump_json(), file.st_size, file.st_mtime_ns
    return f"{hashlib.sha256(repr((content, settings)).encode()).hexdigest()[:32]}.steps"


def write_once(path: Path, pieces: Iterable[Piece]) -> np.ndarray:
    """Returns which steps are usable. `pieces` is left unread if the file is there."""
    flags = path.with_suffix(".usable")
    if not (path.exists() and flags.exists()):
        usable = bytearray()
        with replacing(path) as file:
            for records, whole in pieces:
                file.write(records.data)
                usable.extend(whole)
        write_whole(flags, bytes(usable))
    return np.fromfile(flags, bool)


def pictures(
    episode: Episode, sizes: Mapping[str, Size], roles: Sequence[str], stride: int = 1
) -> Iterator[Piece]:
    """Every `stride`th step, a few at a time."""
    steps, dtype, has_begun = (
        islice(commanded_steps(episode, roles), 0, None, stride),
        picture_dtype(sizes),
        False,
    )
    while True:
        records, usable = np.zeros(24, dtype), []
        for record, (seen, given) in zip(records, steps, strict=False):
            # Before the first command, the arm holds where it is.
            action = given or (seen.state.hold() if seen.state else None)
            record["state"] = motion.pack([seen.state], motion.STATE)[0]
            record["command"] = motion.pack([action], motion.COMMAND)[0]
            for role, image in seen.images.items():
                record["frames"][role] = fit_image(image, sizes[role])
            commanded = given is not None or not has_begun
            usable.append(bool(seen.state and len(seen.images) == len(roles) and commanded))
            has_begun |= usable[-1]
        if not usable:
            return
        yield records[: len(usable)], usable
