"""A policy's success in the twin, and how many outcomes stay when its input is autoencoded.

python benchmarks/policy.py pretrained --model pretrained --episodes 50 --seed 600000
"""

from dataclasses import replace
from typing import Annotated

import numpy as np
import typer

from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.twin import Twin
from vitac_wm.episodes import Observation
from vitac_wm.geometry.actions import Action
from vitac_wm.model.checkpoint import load_model
from vitac_wm.policies.act.policy import ActPolicy, load_act
from vitac_wm.rollout import Policy, roll_out


class Autoencoded:
    """The policy, seeing every frame as the world model would draw it at best."""

    def __init__(self, policy: ActPolicy, model: str) -> None:
        self._policy, self._model = policy, load_model(model)

    def act(self, observation: Observation) -> list[Action]:
        images = {
            role: self._model.reconstruct(role, observation.images[role][None, None])[0, 0]
            for role in self._policy.config.streams
        }
        return self._policy.act(replace(observation, images=images))


def trials(
    twin: Twin, policy: Policy, seeds: range, other_noise: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """For each seed, whether it succeeded, and the steps that it took."""
    successes, lengths = [], []
    for seed in seeds:
        first = twin.reset(seed)
        # One more look shifts every later draw of the sensors' noise, and nothing else.
        first = twin.observe() if other_noise else first
        steps = roll_out(twin, policy, first, twin.rig.max_steps(twin.task_name))
        lengths.append(sum(1 for _ in steps) - 1)
        successes.append(twin.outcome() == "success")
    return np.array(successes), np.array(lengths)


def main(
    policy: str,
    model: Annotated[str | None, typer.Option(help="Also run through its autoencoder.")] = None,
    episodes: int = 50,
    seed: int = 600_000,
) -> None:
    rig, act, seeds = load_rig("twin"), load_act(policy), range(seed, seed + episodes)
    redrawn, same, ceiling = Autoencoded(act, model) if model else None, [], []
    for task in rig.tasks:
        twin = Twin(rig, task)
        real, lengths = trials(twin, act, seeds)
        line = f"{task:9} success {real.mean():4.0%}, {lengths.mean():3.0f} steps"
        line += f", {np.mean(lengths == rig.max_steps(task)):4.0%} reach the time limit"
        if redrawn:
            drawn, _ = trials(twin, redrawn, seeds)
            same += list(drawn == real)
            ceiling += list(trials(twin, act, seeds, other_noise=True)[0] == real)
            line += f"; autoencoded {drawn.mean():4.0%}, same outcome {np.mean(drawn == real):4.0%}"
        print(line, flush=True)
    if same:
        print(f"same outcome in {np.mean(same):.1%} of {len(same)} trials")
        print(f"with only the sensors' noise drawn again, the ceiling: {np.mean(ceiling):.1%}")


if __name__ == "__main__":
    typer.run(main)
