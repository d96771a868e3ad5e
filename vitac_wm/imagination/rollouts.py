"""A policy's rollouts in the model, from real starts, each with the judge's verdict."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vitac_wm.episodes import Episode, Observation, Step
from vitac_wm.episodes.labels import Verdict
from vitac_wm.geometry.actions import Action
from vitac_wm.imagination.environment import Imagination, execute_together
from vitac_wm.imagination.judge import Judge
from vitac_wm.imagination.noise import Wander
from vitac_wm.imagination.steering import Steering
from vitac_wm.model.config import ModelConfig
from vitac_wm.model.world_model import WorldModel
from vitac_wm.rig import Rig
from vitac_wm.rollout import Policy, Turn, roll_out_together

ROLLOUTS = 3
MOST_IN_A_BATCH = 24
BATCH_BYTES = 300e6

OnStep = Callable[[int, Step], None]


@dataclass(frozen=True)
class Start:
    """All that imagination is told of a trial."""

    observation: Observation
    rig: Rig
    task: str
    applied: Action | None = None  # the command in force
    executed_steps: int | None = None
    pause_steps: int = 0


@dataclass(frozen=True)
class Rollout:
    steps: list[Step]  # the first is the real start
    verdict: Verdict


def start_of(episode: Episode, config: ModelConfig) -> Start | None:
    """None if its first second has no whole step: a later one would give the outcome away."""
    roles = config.check_fits(episode.rig, episode.roles, episode.path)
    for step in episode.steps(roles):
        seen = step.observation
        if seen.step > episode.rig.rate_hz:
            break
        if seen.state and len(seen.images) == len(roles):
            return Start(seen, episode.rig, episode.header.task, step.applied)
    return None


def seed_for(*parts: object) -> int:
    """A rollout's seed follows from what it is, and not from its place in a batch."""
    return zlib.crc32(repr(parts).encode()) >> 1


def imagine_trial(
    model: WorldModel,
    judge: Judge,
    policy: Policy,
    start: Start,
    count: int = ROLLOUTS,
    *,
    seed: int = 0,
    on_step: OnStep | None = None,
) -> list[Rollout]:
    """`count` rollouts from one start. `on_step(rollout's index, step)` sees each step made."""
    jobs = [(start, seed_for(seed, n)) for n in range(count)]
    return imagine_together(model, judge, policy, jobs, on_step=on_step)


def imagine_together(
    model: WorldModel,
    judge: Judge,
    policy: Policy,
    jobs: Sequence[tuple[Start, int]],
    *,
    noise_m: float = 0.0,
    steer: bool = False,
    on_step: OnStep | None = None,
) -> list[Rollout]:
    """One rollout for each (start, seed), on shared model calls. They have one time limit."""
    if not jobs:
        return []
    starts = [start for start, _ in jobs]
    (max_steps,) = {start.rig.max_steps(start.task) for start in starts}
    trials, wanders, steerings = [], {}, {}
    for start, seed in jobs:
        judge.check_task(start.task)
        world = Imagination(
            model, start.observation, start.applied, start.rig.limits, rig=start.rig, seed=seed
        )
        trials.append((world, policy, start.observation))
        rng = np.random.default_rng(seed)
        wanders[world] = Wander(noise_m, start.rig, rng)
        if steer and model.layout and world.layout["is_known"][0]:
            touchdown = model.layout.base_T_touchdowns(world.layout)[0]
            steerings[world] = Steering(world.layout, touchdown, start.rig, rng)

    def changed(world: Imagination, chunk: Sequence[Action]) -> Sequence[Action]:
        chunk = wanders[world].added_to(chunk)
        return steerings[world].added_to(chunk) if world in steerings else chunk

    def execute_all(turns: Sequence[Turn[Imagination]]) -> list[list[Step]]:
        return execute_together([(w, changed(w, chunk[:n]), n) for w, chunk, n in turns])

    made: list[list[Step]] = [[] for _ in jobs]
    for index, step in roll_out_together(
        trials,
        max_steps,
        [start.executed_steps for start in starts],
        execute_all,
        [start.pause_steps for start in starts],
    ):
        made[index].append(step if made[index] else replace(step, applied=starts[index].applied))
        if on_step:
            on_step(index, step)
    return [
        Rollout(steps, judge.verdict(steps, start.task))
        for steps, start in zip(made, starts, strict=True)
    ]


def in_batches(
    episodes: Sequence[Episode], config: ModelConfig, rollouts_each: int
) -> Iterator[list[Episode]]:
    """Episodes with one time limit, as many as leave room in memory for their rollouts."""
    by_limit: dict[int, list[Episode]] = {}
    for episode in episodes:
        by_limit.setdefault(episode.rig.max_steps(episode.header.task), []).append(episode)
    step_bytes = sum(3 * stream.size[0] * stream.size[1] for stream in config.streams.values())
    for max_steps, group in by_limit.items():
        rollouts = min(MOST_IN_A_BATCH, int(BATCH_BYTES / (max_steps * step_bytes)))
        size = max(1, rollouts // rollouts_each)
        yield from (group[first : first + size] for first in range(0, len(group), size))
