"""A baseline: a judge that sees a rollout's commands, and neither pictures nor measured state."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from vitac_wm.episodes import Episode, Step
from vitac_wm.files import replacing

SPREAD_STEPS, LAST_STEPS = 16, 12
TRAINING_STEPS, MEMBERS = 200, 3


def features(steps: Sequence[Step]) -> np.ndarray:
    """The whole path, the path and its last steps as seen from its end, and its length."""
    # As requested: the gate halts applied ones in a jam, which imagined ones never show.
    commands = [step.requested for step in steps if step.requested] or [steps[0].observation.state]
    path = np.array([[*c.base_T_tool[:3, 3], *c.base_T_tool[:2, 0], c.gripper_m] for c in commands])
    spread = path[np.linspace(0, len(path) - 1, SPREAD_STEPS).round().astype(int)]
    last = path[np.arange(len(path) - LAST_STEPS, len(path)).clip(0)]
    parts = spread, spread - path[-1], last - path[-1], path.min(0), path.max(0), len(path)
    return np.concatenate([np.ravel(part) for part in parts]).astype(np.float32)


class ActionJudge:
    """For one task. What it reads of the episodes is kept in `saved`."""

    def __init__(self, episodes: Sequence[Episode], saved: Path) -> None:
        if not saved.exists():
            rows = [[e.outcome == "success", *features(list(e.steps(())))] for e in episodes]
            with replacing(saved) as file:
                np.save(file, np.array(rows, np.float32))
        table = torch.from_numpy(np.load(saved))
        truth, inputs = table[:, :1], table[:, 1:]
        self._mean, self._spread = inputs.mean(0), inputs.std(0) + 1e-4
        inputs = (inputs - self._mean) / self._spread
        torch.manual_seed(0)
        self._members = nn.ModuleList(
            nn.Sequential(
                nn.Dropout(0.2), nn.Linear(inputs.shape[1], 48), nn.SiLU(), nn.Linear(48, 1)
            )
            for _ in range(MEMBERS)
        )
        optimiser = torch.optim.AdamW(self._members.parameters(), 3e-3, weight_decay=0.3)
        for _ in range(TRAINING_STEPS):
            odds = torch.cat([member(inputs) for member in self._members], dim=1)
            optimiser.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(odds, truth.expand_as(odds)).backward()
            optimiser.step()
        self._members.eval()

    @torch.no_grad()
    def succeeds(self, steps: Sequence[Step]) -> bool:
        inputs = (torch.from_numpy(features(steps)) - self._mean) / self._spread
        return bool(sum(member(inputs) for member in self._members) > 0)
