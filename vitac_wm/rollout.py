"""The one loop that runs any policy: on the rig, in the twin and in the model."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from vitac_wm.episodes import Observation, Step
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import Action


class Policy(Protocol):
    def act(self, observation: Observation) -> Sequence[Action]:
        """A chunk of actions, one a step; an empty one ends the rollout.

        `observation.step` is 0 at the start of each rollout.
        """


class Environment(Protocol):
    """How it starts is each environment's own business."""

    def execute(self, chunk: Sequence[Action], count: int) -> list[Step]:
        """Applies the first `count` actions, and returns a step for each; none if it has ended."""


E = TypeVar("E", bound=Environment)
Turn = tuple[E, Sequence[Action], int]


def _one_by_one(turns: Sequence[Turn[Environment]]) -> list[list[Step]]:
    return [environment.execute(chunk, count) for environment, chunk, count in turns]


def roll_out_together(
    trials: Sequence[tuple[E, Policy, Observation]],
    max_steps: int,
    executed_steps: int | None = None,
    execute_all: Callable[[Sequence[Turn[E]]], list[list[Step]]] = _one_by_one,
) -> Iterator[tuple[int, Step]]:
    """Yields (trial's index, step), starting with each trial's first observation.

    Every round's chunks go to `execute_all` at once, so that a model can batch them.
    """
    latest = {index: replace(first, step=0) for index, (_, _, first) in enumerate(trials)}
    yield from ((index, Step(observation)) for index, observation in latest.items())
    while latest:
        turns = {}
        for index, observation in latest.items():
            environment, policy, _ = trials[index]
            if observation.step < max_steps and (chunk := _ask(policy, observation)):
                count = min(len(chunk), executed_steps or len(chunk), max_steps - observation.step)
                turns[index] = environment, chunk, count
        results = execute_all(list(turns.values())) if turns else []
        previous, latest = latest, {}
        for index, steps in zip(turns, results, strict=True):
            for number, step in enumerate(steps, previous[index].step + 1):
                instruction = previous[index].instruction
                latest[index] = replace(step.observation, step=number, instruction=instruction)
                yield index, replace(step, observation=latest[index])


def roll_out(
    environment: Environment,
    policy: Policy,
    first: Observation,
    max_steps: int,
    executed_steps: int | None = None,
) -> Iterator[Step]:
    trial = environment, policy, first
    return (step for _, step in roll_out_together([trial], max_steps, executed_steps))


def _ask(policy: Policy, observation: Observation) -> Sequence[Action]:
    """Copies go both ways, or a policy that edits its arrays would rewrite earlier steps."""
    chunk, name = policy.act(deepcopy(observation)), f"{type(policy).__name__}.act"
    if not isinstance(chunk, Sequence) or not all(isinstance(action, Action) for action in chunk):
        raise VitacError(f"{name} must return a list of Action")
    try:
        return [
            Action(
                _numbers(action.base_T_tool, 4, 4),
                _numbers(action.gripper_m).item(),
                None if action.joints is None else _numbers(action.joints, 7),
            )
            for action in chunk
        ]
    except (TypeError, ValueError):
        raise VitacError(
            f"{name} must return each Action as a 4×4 pose, a width, and 7 joint angles or None"
        ) from None


def _numbers(values: ArrayLike, *shape: int) -> np.ndarray:
    return np.asarray(values).astype(float, casting="same_kind").reshape(shape)
