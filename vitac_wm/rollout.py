"""The one loop that runs any policy: on the rig, in the twin and in the model."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from vitac_wm.episodes import Observation, Step
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action, RobotState

#: An action that depends on the state measured just before it, as DROID's joint steps do.
Deferred = Callable[[RobotState], Action]
Chunk = Sequence[Action | Deferred]


class Hold(Action):
    """In a reproduced pause: the command in force, and no request of the policy's."""


class Policy(Protocol):
    """One that keeps no state may also have `act_together(observations)`, a chunk for each."""

    def act(self, observation: Observation) -> Chunk:
        """A chunk of actions, one a step; an empty one ends the rollout.

        `observation.step` counts this rollout's executed actions, so it is 0 at each start.
        """


class Environment(Protocol):
    """How it starts is each environment's own business.

    One whose clock runs by itself also has `waited()`: the steps since the last that it returned.
    """

    def execute(self, chunk: Sequence[Action], count: int) -> list[Step]:
        """Applies the first `count` actions, and returns a step for each; none if it has ended."""


E = TypeVar("E", bound=Environment)
Turn = tuple[E, Sequence[Action], int]


@dataclass
class _Rollout(Generic[E]):
    index: int
    environment: E
    policy: Policy
    latest: Observation  # its step counts pauses too
    executed_steps: int | None
    pause_steps: int
    applied: Action | None = None
    actions: int = 0  # of the policy's, executed so far
    plan: list[Action | Deferred] = field(default_factory=list)
    holds: int = 0  # how many at the plan's start stand for a pause
    due: int = 0  # how many of the plan are to be executed before the policy is asked again
    ended: bool = False

    def adopt(self, chunk: Chunk) -> None:
        self.holds = self.pause_steps
        holding = [Hold(**vars(self.applied or self._state().hold())) for _ in range(self.holds)]
        self.plan, self.ended = [*holding, *chunk], not chunk
        self.due = self.holds + min(len(chunk), self.executed_steps or len(chunk))

    def turn(self, max_steps: int) -> Turn[E]:
        if callable(first := self.plan[0]):
            self.plan[0] = first(self._state())
        known: list[Any] = list(takewhile(lambda action: isinstance(action, Action), self.plan))
        return self.environment, known, min(len(known), self.due, max_steps - self.latest.step)

    def note(self, steps: Sequence[Step], planned: int) -> Iterator[tuple[int, Step]]:
        """`planned` of the steps come from the plan; in any others the arm was waiting."""
        held = min(self.holds, planned)
        self.holds, self.due = self.holds - held, self.due - planned
        self.actions += planned - held
        del self.plan[:planned]
        for number, step in enumerate(steps):
            self.latest = replace(
                step.observation, step=self.latest.step + 1, instruction=self.latest.instruction
            )
            self.applied = step.applied or self.applied
            yield (
                self.index,
                Step(self.latest, None if number < held else step.requested, step.applied),
            )

    def _state(self) -> RobotState:
        if not self.latest.state:
            raise VitacError(f"the robot's state is missing at step {self.latest.step}")
        return self.latest.state


def _one_by_one(turns: Sequence[Turn[Environment]]) -> list[list[Step]]:
    return [environment.execute(chunk, count) for environment, chunk, count in turns]


def roll_out_together(
    trials: Sequence[tuple[E, Policy, Observation]],
    max_steps: int,
    executed_steps: int | Sequence[int | None] | None = None,
    execute_all: Callable[[Sequence[Turn[E]]], list[list[Step]]] = _one_by_one,
    pause_steps: int | Sequence[int] = 0,
) -> Iterator[tuple[int, Step]]:
    """Yields (trial's index, step), starting with each trial's first observation.

    Every round's chunks go to `execute_all` at once, so that a model can batch them. Trials that
    share a policy share its `act_together`. A policy without one may keep state, so its trials
    run one after another.

    Before each chunk the arm holds its last command for `pause_steps`, as it does on a rig while
    the policy thinks. Those steps request nothing, and count towards `max_steps`. Both
    `executed_steps` and `pause_steps` are one for all trials, or one for each.
    """
    paces = (
        p if isinstance(p, Sequence) else [p] * len(trials) for p in (executed_steps, pause_steps)
    )
    lanes: dict[tuple[int, int], deque[_Rollout[E]]] = {}
    for index, (trial, executed, pause) in enumerate(zip(trials, *paces, strict=True)):
        check_pace(executed, pause)
        environment, policy, first = trial
        rollout = _Rollout(index, environment, policy, replace(first, step=0), executed, pause or 0)
        lane = id(policy), index if hasattr(policy, "act_together") else 0
        lanes.setdefault(lane, deque()).append(rollout)
        yield index, Step(rollout.latest)

    def is_running(rollout: _Rollout[E]) -> bool:
        return not rollout.ended and rollout.latest.step < max_steps

    while running := [r for lane in lanes.values() if (r := next(filter(is_running, lane), None))]:
        for rollout, chunk in _ask([rollout for rollout in running if not rollout.due]):
            rollout.adopt(chunk)
            yield from rollout.note(getattr(rollout.environment, "waited", list)(), 0)
        running = list(filter(is_running, running))
        turns = [rollout.turn(max_steps) for rollout in running]
        results = execute_all(turns) if turns else []
        for rollout, (_, _, count), steps in zip(running, turns, results, strict=True):
            rollout.ended = not steps
            yield from rollout.note(steps, min(count, len(steps)))


def roll_out(
    environment: Environment,
    policy: Policy,
    first: Observation,
    max_steps: int,
    executed_steps: int | None = None,
    pause_steps: int = 0,
) -> Iterator[Step]:
    trials = [(environment, policy, first)]
    steps = roll_out_together(trials, max_steps, executed_steps, pause_steps=pause_steps)
    return (step for _, step in steps)


def check_pace(executed_steps: int | None, pause_steps: int | None) -> None:
    if executed_steps is not None and executed_steps < 1:
        raise VitacError(f"at least 1 step of each chunk must be executed, not {executed_steps}")
    if pause_steps and pause_steps < 0:
        raise VitacError(f"a pause lasts 0 steps or more, not {pause_steps}")


def _ask(rollouts: Sequence[_Rollout[E]]) -> Iterator[tuple[_Rollout[E], Chunk]]:
    groups: dict[int, list[_Rollout[E]]] = {}
    for rollout in rollouts:
        groups.setdefault(id(rollout.policy), []).append(rollout)
    for group in groups.values():
        observations = [replace(rollout.latest, step=rollout.actions) for rollout in group]
        yield from zip(group, ask(group[0].policy, observations), strict=True)


def ask(policy: Policy, observations: Sequence[Observation]) -> list[Chunk]:
    """A policy can edit nothing that is ours, or it would rewrite earlier steps."""
    name = type(policy).__name__
    if not (act_together := getattr(policy, "act_together", None)):
        return [_checked(policy.act(deepcopy(one)), f"{name}.act") for one in observations]
    chunks = act_together([_read_only(one) for one in observations])
    if not isinstance(chunks, Sequence) or len(chunks) != len(observations):
        raise VitacError(
            f"{name}.act_together must return a list with a chunk for each observation"
        )
    return [_checked(chunk, f"{name}.act_together") for chunk in chunks]


def _read_only(observation: Observation) -> Observation:
    views = {
        role: np.broadcast_to(image, image.shape) for role, image in observation.images.items()
    }
    return replace(observation, images=views, state=deepcopy(observation.state))


def _checked(chunk: object, name: str) -> Chunk:
    if not isinstance(chunk, Sequence):
        raise VitacError(f"{name} must return a list of Action")

    def checked_later(deferred: Deferred) -> Deferred:
        return lambda state: _copied(deferred(deepcopy(state)), name)

    return [checked_later(one) if callable(one) else _copied(one, name) for one in chunk]


def _copied(action: object, name: str) -> Action:
    if not isinstance(action, Action):
        raise VitacError(f"{name} must return a list of Action")
    try:
        copy = Action(
            _numbers(action.base_T_tool, 4, 4),
            _numbers(action.gripper_m).item(),
            None if action.joints is None else _numbers(action.joints, 7),
        )
    except (TypeError, ValueError):
        raise VitacError(
            f"{name} must return each Action as a 4×4 pose, a width, and 7 joint angles or None"
        ) from None
    # libfranka's 16 numbers come by columns. Read by rows, they aim the tool at the arm's base.
    if copy.joints is None and copy.is_finite() and (why := poses.why_not_rigid(copy.base_T_tool)):
        raise VitacError(f"{name} returned a base_T_tool that is no pose: {why}")
    return copy


def _numbers(values: ArrayLike, *shape: int) -> np.ndarray:
    return np.asarray(values).astype(float, casting="same_kind").reshape(shape)
