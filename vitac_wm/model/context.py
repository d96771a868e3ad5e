"""What a batch of windows starts from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vitac_wm.rig import Rig


@dataclass(frozen=True)
class Moment:
    latents: dict[str, Tensor]  # by role: (batch, h, w, c)
    states: np.ndarray  # (batch,)

    @staticmethod
    def join(moments: Sequence["Moment"]) -> "Moment":
        """A stream that some of them lack is zero there."""
        samples = {role: latents for moment in moments for role, latents in moment.latents.items()}

        def latents_of(moment: Moment, role: str) -> Tensor:
            if role in moment.latents:
                return moment.latents[role]
            return samples[role].new_zeros(len(moment.states), *samples[role].shape[1:])

        latents = {role: torch.cat([latents_of(m, role) for m in moments]) for role in samples}
        return Moment(latents, np.concatenate([moment.states for moment in moments]))


@dataclass(frozen=True)
class Context:
    now: Moment
    first: Moment  # the episode's, which a model with memory sees throughout
    present: dict[str, np.ndarray]  # by role: (batch,)
    rigs: Sequence[Rig | None]  # for their calibration
    pace: np.ndarray  # (batch,): the time between frames, over the model's own
    layouts: np.ndarray  # (batch,)

    @staticmethod
    def join(contexts: Sequence["Context"]) -> "Context":
        now = Moment.join([context.now for context in contexts])
        present = {
            role: np.concatenate([c.present.get(role, np.zeros(len(c), bool)) for c in contexts])
            for role in now.latents
        }
        first = Moment.join([context.first for context in contexts])
        rigs = [rig for context in contexts for rig in context.rigs]
        pace = np.concatenate([context.pace for context in contexts])
        layouts = np.concatenate([context.layouts for context in contexts])
        return Context(now, first, present, rigs, pace, layouts)

    def __len__(self) -> int:
        return len(self.pace)
