"""A recorded episode's commands as a policy."""

from itertools import islice

from vitac_wm.episodes import Episode, Observation
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import Action

CHUNK_STEPS = 12


class ReplayPolicy:
    def __init__(self, episode: Episode) -> None:
        actions = [episode.action(step) for step in islice(episode.steps(roles=()), 1, None)]
        self._actions = [action for action in actions if action]
        if not self._actions:
            raise VitacError(f"{episode.path} holds no commands to replay")

    def act(self, observation: Observation) -> list[Action]:
        return self._actions[observation.step : observation.step + CHUNK_STEPS]
