"""The optimisation loop. It saves itself as it goes, and the same call carries on from there."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from vitac_wm.errors import VitacError
from vitac_wm.files import replacing
from vitac_wm.progress import progress, say
from vitac_wm.training import together

SAVE_EVERY_S = 60.0
# A model that takes longer than this to save does it less often.
QUICK_SAVE_S = 3.0
WARM_UP_STEPS = 20
DECAY_SHARE = 0.6
# The average reaches back over about this share of the steps so far.
AVERAGE_SHARE = 0.03
MOST_BAD_STEPS_IN_A_ROW = 20
# Muon suits matrices between hidden layers; a narrow one is an input or an output.
NARROWEST_HIDDEN = 48

LossOf = Callable[[np.random.Generator], Tensor]
#: Is told the step, the share of the stage that is done, and the loss.
Watcher = Callable[[int, float, float], None]


@dataclass(frozen=True)
class Stage:
    title: str
    learning_rate: float
    seconds: float | None
    steps: int | None
    seed: int
    muon: bool = True
    #: Ends with a running average of the weights.
    averages: bool = False
    #: Saves only at multiples of this, for a loss that remembers so many steps.
    lap: int = 1

    def share_done(self, step: int, elapsed_s: float) -> float:
        by_time = elapsed_s / self.seconds if self.seconds else 0.0
        return max(by_time, step / self.steps if self.steps else 0.0)


class _Learner:
    """A network's weights, their average and their optimisers, as one thing to step and to save."""

    def __init__(self, network: nn.Module, stage: Stage) -> None:
        self.network, self.call = network, together.prepare(network)
        self.weights = [weight for weight in network.parameters() if weight.requires_grad]
        self.average = [w.detach().clone() for w in self.weights] if stage.averages else []
        self.optimisers = _optimisers(network, stage.muon)

    def step(self, number: int, learning_rate: float) -> bool:
        """False, with nothing changed, if the gradient is not finite."""
        if not together.whole(nn.utils.clip_grad_norm_(self.weights, 1.0)).isfinite():
            return False
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = learning_rate
            optimiser.step()
        for average, weight in zip(self.average, self.weights, strict=False):
            average.lerp_(weight.detach(), 1 / (1 + AVERAGE_SHARE * number))
        return True

    def state(self) -> Any:
        moments = [[o.state.get(weight, {}) for weight in self.weights] for o in self.optimisers]
        return tree_map(together.for_first, (self.network.state_dict(), self.average, moments))

    def restore(self, state: Any) -> None:
        values, averages, moments = state
        for name, own in self.network.state_dict().items():
            own.copy_(together.laid_out_as(values[name], own))
        for own, average in zip(self.average, averages, strict=True):
            own.copy_(together.laid_out_as(average, own))
        for optimiser, kept in zip(self.optimisers, moments, strict=True):
            for weight, moment in zip(self.weights, kept, strict=True):
                for name, value in moment.items():
                    optimiser.state[weight][name] = together.laid_out_as(
                        value.to(weight.device, copy=True), weight
                    )

    def finish(self) -> None:
        self.network.zero_grad()
        for average, weight in zip(self.average, self.weights, strict=False):
            weight.detach().copy_(average)


def optimise(
    network: nn.Module,
    loss_of: LossOf | Sequence[LossOf],
    stage: Stage,
    saved: Path | None,
    watch: Watcher | None = None,
) -> int:
    """Runs until the stage's time or steps are spent, and returns the steps taken.

    Several losses are parts of one batch, as are those of the other processes.
    """
    learner, parts = _Learner(network, stage), [loss_of] if callable(loss_of) else loss_of
    step, elapsed_s = 0, 0.0
    if saved and together.agreed(saved.exists()):
        if not saved.exists():
            raise VitacError(f"to resume, every host must see the same {saved.parent}")
        # Mapped, so that a host's processes share one copy.
        step, elapsed_s, state = torch.load(saved, "cpu", weights_only=True, mmap=True)
        learner.restore(state)
        del state
        say(f"{stage.title}: going on from step {step}")

    def save() -> float:
        """Returns when the next one is due."""
        if not saved:
            return np.inf
        started, state = time.monotonic(), learner.state()
        if together.rank() == 0:
            with replacing(saved) as file:
                torch.save((step, elapsed_s, state), file)
        took_s = time.monotonic() - started
        return together.agreed(elapsed_s + SAVE_EVERY_S * max(1.0, took_s / QUICK_SAVE_S))

    began, save_at_s, bad_steps = time.monotonic() - elapsed_s, elapsed_s + SAVE_EVERY_S, 0
    recent: deque[float] = deque(maxlen=50)
    with progress(stage.title) as show:
        while (done := stage.share_done(step, elapsed_s)) < 1:
            network.zero_grad()
            loss = 0.0
            for piece, part in enumerate(parts, together.rank() * len(parts)):
                # Seeded by the step, so that a resumed run draws what an unbroken one would.
                rng = np.random.default_rng([stage.seed, step, piece])
                torch.manual_seed(rng.integers(2**63))
                share = learner.call(part, rng) / len(parts)
                share.backward()
                loss += share.item()
            factor = min((step + 1) / WARM_UP_STEPS, 1.0, (1 - done) / DECAY_SHARE)
            if learner.step(step, stage.learning_rate * factor):
                bad_steps = 0
                recent.append(loss)
                show(done, f"step {step}, loss {np.mean(recent):.4g}")
            elif (bad_steps := bad_steps + 1) >= MOST_BAD_STEPS_IN_A_ROW:
                raise VitacError("the loss stays infinite; check the data with `vitac inspect`")
            if watch:
                watch(step, done, loss)
            step, elapsed_s = step + 1, together.agreed(time.monotonic() - began)
            if elapsed_s >= save_at_s and step % stage.lap == 0:
                save_at_s = save()
    save()
    learner.finish()
    return step


def _optimisers(network: nn.Module, muon: bool) -> list[torch.optim.Optimizer]:
    hidden: list[Tensor] = []
    others: list[Tensor] = []
    for name, weight in network.named_parameters():
        is_hidden = (
            weight.ndim == 2 and min(weight.shape) >= NARROWEST_HIDDEN and "ends." not in name
        )
        (hidden if muon and is_hidden else others).append(weight)
    adam = torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.0, fused=True)
    if not hidden:
        return [adam]
    return [torch.optim.Muon(hidden, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"), adam]
