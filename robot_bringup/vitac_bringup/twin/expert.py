"""The `scripted` policy. It reads the twin's true state, so it runs only there."""

from collections.abc import Callable
from itertools import islice

from vitac_bringup.twin.hand import Hand, Sites
from vitac_bringup.twin.start import random_for
from vitac_bringup.twin.tasks import task_named
from vitac_wm.episodes import Observation
from vitac_wm.geometry.actions import Action

CHUNK_STEPS = 12
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def is_chosen(seed: int, share: float, irrational: float = _GOLDEN_RATIO) -> bool:
    """True for that share of any run of seeds, even a short one."""
    return seed * irrational % 1 < share


class ScriptedPolicy:
    """One trial's expert. For the share `failures` of seeds, it makes a mistake of its task's."""

    def __init__(
        self, task: str, seed: int, failures: float, rate_hz: float, sites: Callable[[], Sites]
    ) -> None:
        self._task, self._rate_hz, self._sites = task_named(task)(), rate_hz, sites
        self._rng = random_for("script", task, seed)
        mistake = self._task.mistakes[self._rng.integers(len(self._task.mistakes))]
        self.mistake = mistake if is_chosen(seed, failures) else None
        self._plan: list[Action] = []

    def act(self, observation: Observation) -> list[Action]:
        if not self._plan:
            assert observation.state
            hand = Hand(self._sites, observation.state.hold(), self._rate_hz, self._rng)
            self._moves = self._task.script(hand, self.mistake)
        end = observation.step + CHUNK_STEPS
        self._plan += islice(self._moves, max(0, end - len(self._plan)))
        return self._plan[observation.step : end]
