"""The judge's network: the odds of success at an ending, and whether the senses agree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from torch import Tensor, nn

from vitac_wm.imagination.judge.footage import GRIPPER, MOTION_GRAIN, Moment
from vitac_wm.model.config import StreamInput

#: The side of what the convolutions make one cell of. Sizes are multiples of it.
CELL_PX = 16
CHANNELS, FEATURES, HIDDEN = 48, 32, 96
# So few numbers cannot tell one scene from another, only holding from not.
GIST = 3
USUAL_GRIPPER_M = 0.04
SENSES = ("camera", "tactile", "gripper")
PAIRS = tuple(combinations(SENSES, 2))


@dataclass
class Batch:
    images: dict[str, Tensor]  # by role: (batch, 3, height, width), from 0 to 255
    present: dict[str, Tensor]  # by role: (batch,)
    motion: Tensor
    tasks: Tensor


class JudgeNetwork(nn.Module):
    centres: Tensor
    spreads: Tensor

    def __init__(self, streams: Mapping[str, StreamInput], tasks: int) -> None:
        super().__init__()
        self.streams = dict(streams)
        kinds = sorted({stream.kind for stream in streams.values()})
        self.trunks = nn.ModuleDict({kind: _trunk() for kind in kinds})
        cells = [stream.size[0] * stream.size[1] // CELL_PX**2 for stream in streams.values()]
        self.readers = nn.ModuleList(nn.Linear(n * CHANNELS, FEATURES) for n in cells)
        self.task = nn.Embedding(tasks, HIDDEN)
        nn.init.normal_(self.task.weight, std=0.3)
        self.join = nn.Linear(2 * FEATURES + len(MOTION_GRAIN), HIDDEN)
        self.odds = nn.Sequential(
            nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, 1)
        )
        self.gists = nn.ModuleList(nn.Linear(n, GIST) for n in (FEATURES, FEATURES, 1))
        self.matchers = nn.ModuleList(
            nn.Sequential(nn.Linear(2 * GIST, FEATURES), nn.SiLU(), nn.Linear(FEATURES, 1))
            for _ in PAIRS
        )
        self.register_buffer("centres", torch.zeros(tasks, len(MOTION_GRAIN)))
        self.register_buffer("spreads", torch.ones(tasks, len(MOTION_GRAIN)))

    def centre_on(self, task: int, successes: Sequence[Moment]) -> None:
        """Motion is measured from a task's successes, so it is finest where a millimetre counts."""
        motions = torch.tensor(np.array([moment.motion for moment in successes]))
        centre = motions.nanmedian(0).values
        spread = 1.5 * (motions - centre).abs().nanmedian(0).values
        self.centres[task] = centre  # NaN where the rig has no such sensor, which masks it
        self.spreads[task] = spread.fmax(torch.tensor(MOTION_GRAIN))

    def batch(self, moments: Sequence[Moment], tasks: Sequence[int]) -> Batch:
        images, present = {}, {}
        for role, stream in self.streams.items():
            blank = np.zeros((*stream.size[::-1], 3), np.uint8)
            frames = np.stack([moment.images.get(role, blank) for moment in moments])
            images[role] = torch.from_numpy(frames).permute(0, 3, 1, 2).float()
            present[role] = torch.tensor([role in moment.images for moment in moments])
        motion = torch.tensor(np.array([moment.motion for moment in moments]), dtype=torch.float32)
        return Batch(images, present, motion, torch.tensor(tasks))

    def senses(self, batch: Batch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """By sense: its features, and whether it is there."""
        count = len(batch.tasks)
        sums = {sense: torch.zeros(count, FEATURES) for sense in SENSES[:2]}
        streams = {sense: torch.zeros(count) for sense in SENSES[:2]}
        for (role, stream), reader in zip(self.streams.items(), self.readers, strict=True):
            seen = reader(self.trunks[stream.kind](batch.images[role] / 64 - 2))
            sums[stream.kind] = sums[stream.kind] + seen * batch.present[role][:, None]
            streams[stream.kind] += batch.present[role]
        features = {sense: sums[sense] / streams[sense].clamp_min(1)[:, None] for sense in sums}
        features["gripper"] = 4 * (batch.motion[:, GRIPPER, None] / USUAL_GRIPPER_M - 1)
        there = {sense: streams[sense] > 0 for sense in sums}
        return features, there | {"gripper": torch.ones(count, dtype=torch.bool)}

    def success(self, batch: Batch, senses: Mapping[str, Tensor]) -> Tensor:
        """Log odds."""
        motion = (batch.motion - self.centres[batch.tasks]) / self.spreads[batch.tasks]
        parts = senses["camera"], senses["tactile"], motion.nan_to_num().asinh()
        return self.odds(self.join(torch.cat(parts, dim=1)) + self.task(batch.tasks))[:, 0]

    def agreement(self, senses: Mapping[str, Tensor], shift: int = 0) -> Tensor:
        """(batch, PAIRS) log odds that two senses are of one moment, and not of two at random.

        With `shift`, they are of two: each pair's second sense is from another row.
        """
        gists = {s: gist(senses[s]) for s, gist in zip(SENSES, self.gists, strict=True)}
        odds = [
            matcher(torch.cat([gists[one], gists[other].roll(shift, 0)], dim=1))
            for (one, other), matcher in zip(PAIRS, self.matchers, strict=True)
        ]
        return torch.cat(odds, dim=1)

    @torch.no_grad()
    def read(self, moments: Sequence[Moment], task: int) -> tuple[np.ndarray, np.ndarray]:
        """For each moment: the probability of success, and `agreement`, NaN for a missing sense."""
        batch = self.batch(moments, [task] * len(moments))
        senses, there = self.senses(batch)
        agreement = self.agreement(senses).where(both_there(there), torch.nan)
        return self.success(batch, senses).sigmoid().numpy(), agreement.numpy()


def both_there(there: Mapping[str, Tensor], shift: int = 0) -> Tensor:
    return torch.stack([there[one] & there[other].roll(shift, 0) for one, other in PAIRS], dim=1)


def _trunk() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 24, 4, stride=4),
        nn.SiLU(),
        nn.Conv2d(24, 32, 3, stride=2, padding=1),
        nn.SiLU(),
        nn.Conv2d(32, CHANNELS, 3, stride=2, padding=1),
        nn.SiLU(),
        nn.Flatten(),
    )
