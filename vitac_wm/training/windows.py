"""Windows of consecutive steps from cached episodes. None spans a gap."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vitac_wm.episodes import Episode
from vitac_wm.errors import VitacError
from vitac_wm.model.config import HORIZON
from vitac_wm.progress import say
from vitac_wm.training.cache import CachedEpisode

WINDOW = 1 + HORIZON


@dataclass
class Batch:
    frames: dict[str, np.ndarray]  # by role: (batch, length, ...)
    present: dict[str, np.ndarray]  # by role: (batch,)
    states: np.ndarray  # (batch, length)
    commands: np.ndarray  # (batch, length): each led to the state beside it


class Windows:
    def __init__(
        self, episodes: Sequence[CachedEpisode], length: int = WINDOW, stride: int = 1
    ) -> None:
        self.episodes, self.length = episodes, length
        starts = [_starts(episode.usable, length)[::stride] for episode in episodes]
        #: For each window, its episode's index and its first step.
        self.episode_of = np.repeat(np.arange(len(episodes)), [len(s) for s in starts])
        self.start_of = np.concatenate(starts)
        self._needed = (
            f"{length} steps in a row with robot state and all their streams; "
            "`vitac inspect` shows lengths and gaps"
        )
        if not len(self):
            raise VitacError(f"no episode has {self._needed}")

    def __len__(self) -> int:
        return len(self.start_of)

    @property
    def episodes_used(self) -> int:
        return len(np.unique(self.episode_of))

    def say_left_out(self, sources: Sequence[Episode]) -> None:
        unused = np.setdiff1d(range(len(sources)), self.episode_of)
        if unused.size:
            say(
                f"Leaving out {unused.size} of {len(sources)} episodes, such as "
                f"{sources[unused[0]].path}: they lack {self._needed}"
            )

    def read(self, indices: Sequence[int] | np.ndarray) -> Batch:
        chosen = [self.episodes[index] for index in self.episode_of[indices]]
        steps = np.empty((len(chosen), self.length), chosen[0].dtype)
        for row, episode, start in zip(steps, chosen, self.start_of[indices], strict=True):
            row.view(np.uint8)[:] = episode.read(int(start), self.length).view(np.uint8)
        present = {role: np.array([e.present[role] for e in chosen]) for role in chosen[0].present}
        frames = {role: steps["frames"][role] for role in present}
        return Batch(frames, present, steps["state"], steps["command"])

    def sample(self, count: int, rng: np.random.Generator) -> Batch:
        return self.read(rng.integers(len(self), size=count))


def _starts(usable: np.ndarray, length: int) -> np.ndarray:
    so_far = np.concatenate([[0], usable.cumsum()])
    return np.flatnonzero(so_far[length:] - so_far[:-length] == length)
