"""Each episode's steps at a model's sizes, as one file to memory-map. It is safe to delete."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vitac_wm.episodes import Episode
from vitac_wm.files import replacing, write_whole
from vitac_wm.geometry.images import Size, fit_image
from vitac_wm.model import motion
from vitac_wm.progress import track

# Raise it when the same episode would give other steps.
CACHE_VERSION = 1


@dataclass(frozen=True)
class CachedEpisode:
    """`path` holds one record for each step: `state`, `command`, and `frames` by role."""

    path: Path
    dtype: np.dtype
    present: dict[str, bool]  # a stream that the whole episode lacks is masked
    usable: np.ndarray  # for each step: it has no gap

    def read(self, first: int = 0, count: int | None = None) -> np.ndarray:
        """Mapped only while the result lives, so memory and open files do not add up."""
        shape = (len(self.usable) - first if count is None else count,)
        return np.memmap(self.path, self.dtype, "r", first * self.dtype.itemsize, shape)


def step_dtype(shapes: Mapping[str, tuple[int, ...]], item: type) -> np.dtype:
    frames = [(role, item, shape) for role, shape in shapes.items()]
    return np.dtype([("state", motion.STATE), ("command", motion.COMMAND), ("frames", frames)])


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vitac"
    return Path(os.environ.get("VITAC_CACHE") or usual)


def cache_episodes(episodes: Sequence[Episode], sizes: Mapping[str, Size]) -> list[CachedEpisode]:
    dtype = step_dtype(
        {role: (height, width, 3) for role, (width, height) in sizes.items()}, np.uint8
    )
    return [_cache(e, sizes, dtype) for e in track(episodes, "Reading episodes", len(episodes))]


def _cache(episode: Episode, sizes: Mapping[str, Size], dtype: np.dtype) -> CachedEpisode:
    file = episode.path.stat()
    content = CACHE_VERSION, episode.header.model_dump_json(), file.st_size, file.st_mtime_ns
    path = (
        cache_folder() / f"{hashlib.sha256(repr((content, dtype)).encode()).hexdigest()[:32]}.steps"
    )
    roles = [role for role in sizes if role in episode.roles]
    flags = path.with_suffix(".usable")
    if not (path.exists() and flags.exists()):
        usable = bytearray()
        with replacing(path) as steps_file:
            for step in episode.steps(roles):
                seen, given, record = step.observation, episode.action(step), np.zeros(1, dtype)
                # Before the first command, the arm holds where it is.
                action = given or (seen.state.hold() if seen.state else None)
                record["state"] = motion.pack([seen.state], motion.STATE)
                record["command"] = motion.pack([action], motion.COMMAND)
                for role, image in seen.images.items():
                    record["frames"][role] = fit_image(image, sizes[role])
                steps_file.write(record.data)
                commanded = given is not None or not any(usable)
                usable.append(bool(seen.state and len(seen.images) == len(roles) and commanded))
        write_whole(flags, bytes(usable))
    return CachedEpisode(
        path, dtype, {role: role in roles for role in sizes}, np.fromfile(flags, bool)
    )
