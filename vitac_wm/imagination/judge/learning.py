"""Trains the judge's network on examples."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vitac_wm.imagination.judge import plausibility
from vitac_wm.imagination.judge.examples import Example
from vitac_wm.imagination.judge.footage import MOTION_GRAIN
from vitac_wm.imagination.judge.network import Batch, JudgeNetwork, both_there
from vitac_wm.imagination.judge.verdicts import Judge, JudgeConfig
from vitac_wm.progress import track

FEWEST_STEPS, MOST_STEPS = 300, 1000
ENDINGS, PASSING = 32, 12  # in a batch
LEARNING_RATE, WEIGHT_DECAY = 3e-3, 0.05
SHIFT_PX = 2
LOST_STREAM_SHARE, HIDDEN_PATCH_SHARE = 0.1, 0.3
MOTION_NOISE_GRAINS = 0.4
# Keeps the odds finite, and so the probabilities apart, when a label is wrong.
LABEL_DOUBT = 0.01
MISMATCHES = 4


def learn(config: JudgeConfig, examples: Sequence[Example], steps: int | None, seed: int) -> Judge:
    steps = steps or int(np.clip(2 * len(examples), FEWEST_STEPS, MOST_STEPS))
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    network = JudgeNetwork(config.streams, len(config.tasks))
    by_task = [[e for e in examples if e.task == task] for task in config.tasks]
    for index, of_task in enumerate(by_task):
        network.centre_on(index, [e.real for e in of_task if e.succeeded])
    # Both outcomes of each task are drawn alike, so the judge cannot lean on the usual one.
    kinds = [[e for e in of if e.succeeded == s] for of in by_task for s in (False, True)]
    passing = [moment for example in examples for moment in example.passing]
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, total_steps=steps)
    for _ in track(range(steps), "Fitting the judge", steps):
        drawn = rng.integers(len(kinds), size=ENDINGS)
        chosen = [kinds[n][rng.integers(len(kinds[n]))] for n in drawn]
        moments = [[e.real, *e.rendered][rng.integers(1 + len(e.rendered))] for e in chosen]
        moments += [passing[n] for n in rng.integers(len(passing), size=PASSING)]
        batch = network.batch(moments, [*(drawn // 2).tolist(), *[0] * PASSING])
        optimiser.zero_grad()
        _loss(network, _disturbed(batch, rng), torch.tensor(drawn % 2).float()).backward()
        optimiser.step()
        schedule.step()
    familiar = passing + [m for e in examples for m in (e.real, *e.rendered, *(e.whole or ()))]
    colours = [[example.colours for example in of_task] for of_task in by_task]
    return Judge(config, network.eval(), plausibility.fit_tables(config.streams, familiar, colours))


def _loss(network: JudgeNetwork, batch: Batch, succeeded: Tensor) -> Tensor:
    senses, there = network.senses(batch)
    labels = succeeded * (1 - 2 * LABEL_DOUBT) + LABEL_DOUBT
    loss = F.binary_cross_entropy_with_logits(network.success(batch, senses)[:ENDINGS], labels)
    # Mixed, so that a row's neighbours are as often passing moments as endings.
    order = torch.randperm(len(batch.tasks))
    senses, there = ({s: rows[order] for s, rows in part.items()} for part in (senses, there))
    loss = loss + (F.softplus(-network.agreement(senses)) * both_there(there)).mean()
    for shift in range(1, MISMATCHES + 1):
        mismatched = F.softplus(network.agreement(senses, shift)) * both_there(there, shift)
        loss = loss + mismatched.mean() / MISMATCHES
    return loss


def _disturbed(batch: Batch, rng: np.random.Generator) -> Batch:
    count = len(batch.tasks)
    for role, images in batch.images.items():
        height, width = images.shape[2:]
        images = images.roll(rng.integers(-SHIFT_PX, SHIFT_PX + 1, 2).tolist(), (2, 3))
        images *= 1 + 0.03 * torch.randn(count, 3, 1, 1)
        for row in np.flatnonzero(rng.random(count) < HIDDEN_PATCH_SHARE):
            (top, left), side = rng.integers((height, width)), rng.integers(2, height // 3)
            patch = images[
                row, :, max(0, top - side) : top + side, max(0, left - side) : left + side
            ]
            patch[:] = 255 * torch.rand(3, 1, 1)
        batch.images[role] = images.contiguous(memory_format=torch.channels_last)
        batch.present[role] &= torch.rand(count) > LOST_STREAM_SHARE
    grain = torch.tensor(MOTION_GRAIN, dtype=torch.float32)
    batch.motion += MOTION_NOISE_GRAINS * grain * torch.randn_like(batch.motion)
    return batch
