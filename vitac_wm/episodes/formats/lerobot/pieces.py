"""Cuts an episode into LeRobot's frames, and those into stretches without a gap."""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby, islice, pairwise
from typing import NamedTuple

from vitac_wm.episodes.reader import Episode
from vitac_wm.episodes.steps import Step
from vitac_wm.geometry.actions import Action, RobotState

# lerobot checks float32 timestamps to 0.1 ms, which they no longer meet after 1024 s.
MAX_PIECE_S = 1000
MIN_PIECE_FRAMES = 2


class Frame(NamedTuple):
    """An observation with the action issued after it."""

    step: Step
    state: RobotState
    action: Action
    is_last: bool  # of its episode


def pieces(episode: Episode, roles: Sequence[str], needs_joints: bool) -> Iterator[Iterator[Frame]]:
    """Each piece must be used up before the next is taken."""
    longest = round(MAX_PIECE_S * episode.rig.rate_hz)
    frames = _frames(episode, roles, needs_joints)
    for is_gap, stretch in groupby(frames, lambda frame: frame is None):
        usable = filter(None, stretch)
        while (
            not is_gap and len(start := list(islice(usable, MIN_PIECE_FRAMES))) == MIN_PIECE_FRAMES
        ):
            yield chain(start, islice(usable, longest - MIN_PIECE_FRAMES))


def _frames(episode: Episode, roles: Sequence[str], needs_joints: bool) -> Iterator[Frame | None]:
    measured = episode.action_source == "measured"
    for step, following in pairwise(chain(episode.steps(roles), [None])):
        assert step
        # A command stays in force until the next one, so it is also the last step's action.
        later = following or step
        state, action = step.observation.state, episode.action(later)
        if measured and action and (reached := later.observation.state):
            action = Action(action.base_T_tool, action.gripper_m, reached.joints)
        if (
            state
            and action
            and all(role in step.observation.images for role in roles)
            and not (needs_joints and (state.joints is None or action.joints is None))
        ):
            yield Frame(step, state, action, following is None)
        else:
            yield None
