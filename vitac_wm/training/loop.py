"""The optimisation loop. It saves itself as it goes, and the same call carries on from there."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from vitac_wm.errors import VitacError
from vitac_wm.files import replacing
from vitac_wm.progress import progress

SAVE_EVERY_S = 60.0
WARM_UP_STEPS = 20
DECAY_SHARE = 0.6
MOST_BAD_STEPS_IN_A_ROW = 20
# Muon suits matrices between hidden layers; a narrow one is an input or an output.
NARROWEST_HIDDEN = 48


@dataclass(frozen=True)
class Stage:
    title: str
    learning_rate: float
    seconds: float | None
    steps: int | None
    seed: int

    def share_done(self, step: int, elapsed_s: float) -> float:
        by_time = elapsed_s / self.seconds if self.seconds else 0.0
        return max(by_time, step / self.steps if self.steps else 0.0)


def optimise(
    network: nn.Module, loss_of: Callable[[np.random.Generator], Tensor], stage: Stage, saved: Path
) -> int:
    """Runs until the stage's time or steps are spent, and returns the steps taken."""
    optimisers = _optimisers(network)
    parts: list[nn.Module | torch.optim.Optimizer] = [network, *optimisers]
    step, elapsed_s = 0, 0.0
    if saved.exists():
        step, elapsed_s, states = torch.load(saved, map_location="cpu", weights_only=True)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)

    def save() -> None:
        with replacing(saved) as file:
            torch.save((step, elapsed_s, [part.state_dict() for part in parts]), file)

    began, saved_at_s, bad_steps = time.monotonic() - elapsed_s, elapsed_s, 0
    recent: deque[float] = deque(maxlen=50)
    with progress(stage.title) as show:
        while (done := stage.share_done(step, elapsed_s)) < 1:
            # Seeded by the step, so that a resumed run draws what an unbroken one would.
            rng = np.random.default_rng([stage.seed, step])
            torch.manual_seed(rng.integers(2**63))
            loss = loss_of(rng)
            network.zero_grad()
            loss.backward()
            if nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
                factor = min((step + 1) / WARM_UP_STEPS, 1.0, (1 - done) / DECAY_SHARE)
                for optimiser in optimisers:
                    optimiser.param_groups[0]["lr"] = stage.learning_rate * factor
                    optimiser.step()
                bad_steps = 0
                recent.append(loss.item())
                show(done, f"step {step}, loss {np.mean(recent):.4g}")
            elif (bad_steps := bad_steps + 1) > MOST_BAD_STEPS_IN_A_ROW:
                raise VitacError("the loss stays infinite; check the data with `vitac inspect`")
            step, elapsed_s = step + 1, time.monotonic() - began
            if elapsed_s - saved_at_s > SAVE_EVERY_S:
                save()
                saved_at_s = elapsed_s
    save()
    return step


def _optimisers(network: nn.Module) -> list[torch.optim.Optimizer]:
    hidden: list[Tensor] = []
    others: list[Tensor] = []
    for name, weight in network.named_parameters():
        is_hidden = (
            weight.ndim == 2 and min(weight.shape) >= NARROWEST_HIDDEN and "ends." not in name
        )
        (hidden if is_hidden else others).append(weight)
    return [
        torch.optim.Muon(hidden, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.0, fused=True),
    ]
