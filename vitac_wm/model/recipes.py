"""What the transformer denoises, and how: our few-step way, and the published one."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional as F

from vitac_wm.model import motion
from vitac_wm.model.config import FRAMES_PER_LATENT, LATENT_STEPS, STATE
from vitac_wm.model.scales import Scales
from vitac_wm.model.tokens import PATCH, from_tokens, to_tokens

Denoiser = Callable[[Tensor, float], Tensor]
STATE_CHANGES = FRAMES_PER_LATENT * motion.CHANGE_SIZE


class Fast:
    """The clean change from the context frame, which each token is given beside its noise."""

    steps = LATENT_STEPS
    steering_size = FRAMES_PER_LATENT * motion.ACTION_SIZE + motion.CONTEXT_SIZE
    #: Sampling steps for the expected future, and for a sample of it.
    expected_steps, sample_steps = 1, 2
    #: Which future it is gets decided at high noise, so the levels crowd there.
    shift = 3.0
    noisy_share = 0.25

    def __init__(self, scales: Scales, channels: int, frames: int) -> None:
        """`frames` is how many latent frames one of the transformer's steps holds."""
        self.scales, self.channels, self.frames = scales, channels, frames

    def denoised_values(self, role: str) -> int:
        return STATE_CHANGES if role == STATE else self.frames * PATCH * self.channels

    def token_values(self, role: str) -> tuple[int, int]:
        """Into the transformer, and out of it."""
        values = self.denoised_values(role)
        if role == STATE:
            return motion.CONTEXT_SIZE + values, values
        return PATCH * self.channels + values, values + self.frames * PATCH

    def clean(self, role: str, future: Tensor, context: Tensor) -> Tensor:
        """The tokens to denoise. The state's future is given as changes already."""
        change = future if role == STATE else future - context[:, None]
        return to_tokens(self.scales[f"change_{role}"](change))

    def future(self, role: str, clean: Tensor, context: Tensor) -> Tensor:
        """The inverse of `clean`."""
        scale = self.scales[f"change_{role}"]
        change = scale.restore(from_tokens(clean, context.shape[1:-1], len(scale.mean)))
        return change if role == STATE else context[:, None] + change

    def context_tokens(self, role: str, context: Tensor) -> Tensor:
        standard = self.scales[f"context_{role}"].as_input(context)[:, None]
        return to_tokens(standard, steps=1).expand(-1, LATENT_STEPS, -1, -1)

    def steering(self, actions: Tensor, state: Tensor) -> Tensor:
        tokens = to_tokens(self.scales["actions"].as_input(actions))
        return torch.cat([tokens, self.context_tokens(STATE, state)], dim=-1)[:, :, 0]

    def tokens(self, role: str, context: Tensor, noisy: Tensor, sigma: Tensor) -> Tensor:
        # Pure noise says nothing, so the network need not learn to ignore it.
        faded = noisy * (1 - sigma.square()).sqrt()
        return torch.cat([self.context_tokens(role, context), faded], dim=-1)

    def estimate(
        self, role: str, output: Tensor, context: Tensor, noisy: Tensor, sigma: Tensor
    ) -> Tensor:
        """The clean tokens. One output for each latent pixel says how much context to take away.

        Where a thing has moved on, the network then need not redraw it in negative.
        """
        if role == STATE:
            return output
        drawn, erased = output.tensor_split([noisy.shape[-1]], dim=-1)
        units = self.scales[f"context_{role}"].spread / self.scales[f"change_{role}"].spread
        before = self.context_tokens(role, context).unflatten(-1, (1, PATCH, -1)) * units
        return drawn - (erased.unflatten(-1, (self.frames, PATCH, 1)) * before).flatten(-3)

    def draw_levels(self, batch: int) -> Tensor:
        """One sampling step starts from pure noise, so most of a batch trains exactly that."""
        return self._shifted(torch.rand(batch)).where(torch.rand(batch) < self.noisy_share, 1.0)

    def loss_weight(self, role: str, sigma: Tensor) -> Tensor:
        """On the squared error of the clean tokens."""
        return torch.ones_like(sigma)

    def sample(self, denoise: Denoiser, noisy: Tensor, steps: int) -> Tensor:
        for sigma, lower in pairwise(self._shifted(torch.linspace(1, 0, steps + 1)).tolist()):
            noisy = torch.lerp(denoise(noisy, sigma), noisy, lower / sigma)
        return noisy

    def _shifted(self, level: Tensor) -> Tensor:
        return self.shift * level / (1 + (self.shift - 1) * level)


class FewStep(Fast):
    """Cosmos's layout: the context is a step of its own, and the network gives noise less clean.

    Its loss is on the clean latents, which is what lets few sampling steps do. The state is no
    part of Cosmos, and stays as in `Fast`.
    """

    steps = 1 + LATENT_STEPS
    steering_size = FRAMES_PER_LATENT * 7
    expected_steps = sample_steps = 4
    shift = 5.0
    # Cosmos takes relative motion times 20, and a gripper that is open at 1.
    ACTION_UNITS = (*[20.0] * 6, 1 / 0.085)

    def token_values(self, role: str) -> tuple[int, int]:
        values = self.denoised_values(role)
        return super().token_values(role) if role == STATE else (values + PATCH, values)

    def clean(self, role: str, future: Tensor, context: Tensor) -> Tensor:
        if role == STATE:
            return super().clean(role, future, context)
        return to_tokens(self.scales[f"context_{role}"](future))

    def future(self, role: str, clean: Tensor, context: Tensor) -> Tensor:
        if role == STATE:
            return super().future(role, clean, context)
        standard = from_tokens(clean, context.shape[1:-1], self.channels)
        return self.scales[f"context_{role}"].restore(standard)

    def steering(self, actions: Tensor, state: Tensor) -> Tensor:
        return to_tokens(actions[..., :7] * actions.new_tensor(self.ACTION_UNITS))[:, :, 0]

    def tokens(self, role: str, context: Tensor, noisy: Tensor, sigma: Tensor) -> Tensor:
        if role == STATE:
            return F.pad(super().tokens(role, context, noisy, sigma), (0, 0, 0, 0, 1, 0))
        given = self.context_tokens(role, context)[:, :1].repeat(1, 1, 1, self.frames)
        # The last values mark the step that is given.
        return torch.cat([F.pad(given, (0, PATCH), value=1.0), F.pad(noisy, (0, PATCH))], dim=1)

    def estimate(
        self, role: str, output: Tensor, context: Tensor, noisy: Tensor, sigma: Tensor
    ) -> Tensor:
        return output[:, 1:] if role == STATE else noisy - sigma * output[:, 1:]

    def draw_levels(self, batch: int) -> Tensor:
        return self._shifted(torch.randn(batch).sigmoid())


class Published(FewStep):
    """The loss is on the velocity, and sampling takes 35 UniPC steps."""

    expected_steps = sample_steps = 35

    def loss_weight(self, role: str, sigma: Tensor) -> Tensor:
        return torch.ones_like(sigma) if role == STATE else sigma.pow(-2)

    def sample(self, denoise: Denoiser, noisy: Tensor, steps: int) -> Tensor:
        from diffusers import UniPCMultistepScheduler

        solver = UniPCMultistepScheduler(
            prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=self.shift
        )
        solver.set_timesteps(steps)
        for timestep, sigma in zip(solver.timesteps, solver.sigmas[:-1].tolist(), strict=True):
            velocity = (noisy - denoise(noisy, sigma)) / sigma
            noisy = solver.step(velocity, timestep, noisy).prev_sample
        return noisy


RECIPES = {"fast": Fast, "few-step": FewStep, "published": Published}
