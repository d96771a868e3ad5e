"""Draws each step's windows. Some go on from the model's own last prediction, as rollouts do."""

from typing import Any

import numpy as np
from torch import Tensor

from vitac_wm.model.config import HORIZON
from vitac_wm.model.context import Moment
from vitac_wm.model.world_model import Prediction, WorldModel
from vitac_wm.training.losses import Examples, denoising_loss
from vitac_wm.training.windows import Windows

#: Steps after which all rollouts start afresh, so that a run saved there needs none of them.
LAP = 8
# Imagination may also start with no earlier frame to remember.
FORGETFUL_SHARE = 0.15
# Or in a scene whose layout the model does not know.
UNFAMILIAR_SHARE = 0.07
WHOLE_WINDOW_SHARE = 0.75


class Lessons:
    """A loss for `optimise`. The rollouts cost nothing: each step predicts the next one's start."""

    def __init__(
        self,
        model: WorldModel,
        windows: Windows,
        batch: int,
        contact_weight: float,
        own_share: float,
    ) -> None:
        self._model, self._windows, self._batch = model, windows, batch
        self._contact_weight, self._steps = contact_weight, 0
        # Only these give, from pure noise and in one step, a latent that can be a context.
        can_go_on = model.recipe.expected_steps == 1 and model.encodes_frames_alone
        self._rolling = round(own_share * batch) if can_go_on else 0
        self._last: tuple[np.ndarray, Prediction] | None = None

    def __call__(self, rng: np.random.Generator) -> Tensor:
        model, indices = self._model, self._windows.draw(self._batch, rng)
        rows = ahead = np.zeros(0, int)
        if self._last and self._steps % LAP:
            ahead = rng.integers(1, HORIZON + 1, self._rolling)
            ahead[rng.random(self._rolling) < WHOLE_WINDOW_SHARE] = HORIZON
            later = self._windows.later(self._last[0], ahead)
            rows = np.flatnonzero(later >= 0)
            indices[rows] = later[rows]
        examples = Examples.of(model, self._windows.read(indices))
        now, first = examples.context.now, examples.context.first
        forgetful = np.flatnonzero(rng.random(self._batch) < FORGETFUL_SHARE)
        forgetful = forgetful[forgetful >= self._rolling]
        _overwrite(first, forgetful, now, forgetful)
        layouts = examples.context.layouts
        layouts["is_known"][forgetful] = False
        layouts["is_known"][rng.random(self._batch) < UNFAMILIAR_SHARE] = False
        if self._last and rows.size:
            _overwrite(now, rows, self._last[1], (rows, ahead[rows] - 1))
        sigma = model.recipe.draw_levels(self._batch).to(model.device)
        sigma[: self._rolling] = 1.0
        loss, inputs, clean = denoising_loss(model, examples, sigma, self._contact_weight)
        self._steps, self._last = self._steps + 1, None
        if self._rolling and loss.isfinite():
            prediction = model.prediction(inputs, clean)
            self._last = indices[: self._rolling], prediction
        return loss


def _overwrite(moment: Moment, rows: np.ndarray, source: Moment | Prediction, at: Any) -> None:
    moment.states[rows] = source.states[at]
    for role, latents in source.latents.items():
        moment.latents[role][rows] = latents[at]
