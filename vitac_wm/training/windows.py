"""Windows of consecutive steps from cached episodes. None spans a gap."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vitac_wm.episodes import Episode
from vitac_wm.errors import VitacError
from vitac_wm.model.config import HORIZON
from vitac_wm.model.landmarks import unknown_layouts
from vitac_wm.progress import say
from vitac_wm.rig import Rig
from vitac_wm.training.cache import CachedEpisode

WINDOW = 1 + HORIZON


@dataclass
class Batch:
    frames: dict[str, np.ndarray]  # by role: (batch, length, ...)
    present: dict[str, np.ndarray]  # by role: (batch,)
    states: np.ndarray  # (batch, length)
    commands: np.ndarray  # (batch, length): each led to the state beside it
    contact: dict[str, np.ndarray]  # by tactile role, where the cache has it
    episodes: list[CachedEpisode]
    layouts: np.ndarray  # (batch,)

    @property
    def rigs(self) -> list[Rig]:
        return [episode.rig for episode in self.episodes]

    def first_steps(self) -> "Batch":
        """Of each window's episode, the first step without a gap, as a window of one."""
        return _read(self.episodes, [int(e.usable.argmax()) for e in self.episodes], 1)


@dataclass(frozen=True)
class Mix:
    """Each data set gives a share of the windows by its weight, whatever its size."""

    set_of: Sequence[int]  # for each episode
    weights: Sequence[float]


class Windows:
    def __init__(
        self,
        episodes: Sequence[CachedEpisode],
        length: int = WINDOW,
        stride: int = 1,
        mix: Mix | None = None,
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
        self._odds = None
        if mix:
            sets = np.asarray(mix.set_of)[self.episode_of]
            odds = (np.asarray(mix.weights)[sets] / np.bincount(sets)[sets]).cumsum()
            self._odds = odds / odds[-1]

    @classmethod
    def if_any(cls, episodes: Sequence[CachedEpisode]) -> "Windows | None":
        return cls(episodes) if any(_starts(e.usable, WINDOW).size for e in episodes) else None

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
        return _read(chosen, self.start_of[indices].tolist(), self.length)

    def motion(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These windows' states and commands, without their frames."""
        places = zip(self.episode_of[indices], self.start_of[indices].tolist(), strict=True)
        steps = [self.episodes[episode].read(start, self.length) for episode, start in places]
        return np.stack([s["state"] for s in steps]), np.stack([s["command"] for s in steps])

    def layouts(self, indices: np.ndarray) -> np.ndarray:
        return _layouts(
            [self.episodes[n] for n in self.episode_of[indices]], self.start_of[indices].tolist()
        )

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if self._odds is None:
            return rng.integers(len(self), size=count)
        return self._odds.searchsorted(rng.random(count), side="right")

    def sample(self, count: int, rng: np.random.Generator) -> Batch:
        return self.read(self.draw(count, rng))

    def later(self, indices: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The windows that start so many steps after these, or -1 where there is none."""
        found = (indices + steps).clip(max=len(self) - 1)
        same = self.episode_of[found] == self.episode_of[indices]
        return np.where(same & (self.start_of[found] == self.start_of[indices] + steps), found, -1)


def _read(episodes: list[CachedEpisode], starts: Sequence[int], length: int) -> Batch:
    steps = np.empty((len(episodes), length), episodes[0].dtype)
    for row, episode, start in zip(steps, episodes, starts, strict=True):
        row.view(np.uint8)[:] = episode.read(start, length).view(np.uint8)
    layouts = _layouts(episodes, starts)
    present = {role: np.array([e.present[role] for e in episodes]) for role in episodes[0].present}
    frames = {role: steps["frames"][role] for role in present}
    gels = steps["contact"].dtype.names if "contact" in (steps.dtype.names or ()) else None
    contact = {role: steps["contact"][role] for role in gels or ()}
    return Batch(frames, present, steps["state"], steps["command"], contact, episodes, layouts)


def _layouts(episodes: Sequence[CachedEpisode], starts: Sequence[int]) -> np.ndarray:
    layouts = unknown_layouts(len(episodes))
    for row, (episode, start) in enumerate(zip(episodes, starts, strict=True)):
        if episode.layouts is not None:
            layouts[row] = episode.layouts[start]
    return layouts


def _starts(usable: np.ndarray, length: int) -> np.ndarray:
    so_far = np.concatenate([[0], usable.cumsum()])
    return np.flatnonzero(so_far[length:] - so_far[:-length] == length)
