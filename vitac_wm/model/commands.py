"""The commands that drive a model: as the gate applied them, but for its force limit.

That limit halts the target when the arm jams. A model that saw it would read the outcome from its
input, and in imagination, where nothing halts, would take every push for one that went in.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from vitac_wm.episodes import Episode, Observation
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.geometry.limits import Limits, limit

#: An observation, and the command that led to it, or None in a gap.
Commanded = tuple[Observation, Action | None]


def unforced(requested: Action, before: Action, state: RobotState, limits: Limits) -> Action:
    return limit(requested, replace(state.sent_to(before), wrench=None), limits)


def commanded_steps(episode: Episode, roles: Sequence[str]) -> Iterator[Commanded]:
    limits, before, was_pressing = episode.rig.limits, None, False
    for step in episode.steps(roles):
        command, state = episode.action(step), step.observation.state
        force_n = 0 if not state or state.wrench is None else np.linalg.norm(state.wrench[:3])
        is_pressing = bool(force_n > limits.force_n)
        if (is_pressing or was_pressing) and command and step.requested and before and state:
            command = unforced(step.requested, before, state, limits)
        yield step.observation, command
        before, was_pressing = command, is_pressing
