"""What the autoencoder and the transformer learn from a batch."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vitac_wm.model import motion, reprojection
from vitac_wm.model.config import STATE
from vitac_wm.model.context import Context, Moment
from vitac_wm.model.tokens import to_tokens
from vitac_wm.model.world_model import Inputs, WorldModel
from vitac_wm.training.windows import Batch

# Noise on the latents makes the decoder forgiving of the transformer's errors. Together with the
# penalty on their size, it also sets their scale.
LATENT_NOISE = 0.03
LATENT_PENALTY = 1e-4
# Gels change by far fewer grey levels than cameras do.
KIND_WEIGHTS = {"camera": 1.0, "tactile": 2.0}
STATE_WEIGHT = 0.5
# Policies steer by the camera on the hand.
REPROJECTED_WEIGHT = 2.0
# Of a stream's latent pixels. With less contact than this, its few pixels would swamp the batch.
LEAST_CONTACT_SHARE = 0.02


def autoencoder_loss(model: WorldModel, batch: Batch) -> Tensor:
    losses = []
    for role, frames in batch.frames.items():
        if batch.present[role].any():
            images = model.tensor(frames[batch.present[role], 0])
            with model.mixed_precision():
                latents = model.autoencoder.encode(images)
                decoded = model.autoencoder.decode(
                    latents + LATENT_NOISE * torch.randn_like(latents)
                )
            weight = KIND_WEIGHTS[model.config.streams[role].kind]
            error = ((decoded - images) / 64).square().mean() * weight
            losses.append(error + LATENT_PENALTY * latents.square().mean())
    return torch.stack(losses).mean()


@dataclass
class Examples:
    """A batch of windows as a model's context, and what followed."""

    context: Context
    commands: np.ndarray
    latents: dict[str, Tensor]
    states: np.ndarray
    contact: dict[str, np.ndarray]

    @classmethod
    def of(cls, model: WorldModel, batch: Batch) -> "Examples":
        """`batch` may hold pictures or latents."""

        def latents_of(batch: Batch) -> dict[str, Tensor]:
            return {role: model.latents_of(frames) for role, frames in batch.frames.items()}

        def start(latents: dict[str, Tensor], batch: Batch) -> Moment:
            return Moment(
                {r: v[:, 0].clone() for r, v in latents.items()}, batch.states[:, 0].copy()
            )

        latents = latents_of(batch)
        now = first = start(latents, batch)
        if model.config.design.memory:
            firsts = batch.first_steps()
            first = start(latents_of(firsts), firsts)
        pace = np.array([episode.pace for episode in batch.episodes])
        futures = {role: values[:, 1:] for role, values in latents.items()}
        contact = {role: shares[:, 1:] for role, shares in batch.contact.items()}
        context = Context(now, first, batch.present, batch.rigs, pace, batch.layouts.copy())
        return cls(context, batch.commands, futures, batch.states[:, 1:], contact)

    def futures(self, model: WorldModel) -> dict[str, Tensor]:
        states = np.concatenate([self.context.now.states[:, None], self.states], axis=1)
        changes = model.tensor(motion.state_changes(states, self.commands)).float()
        return self.latents | {STATE: changes}


def scale_samples(model: WorldModel, examples: Examples) -> dict[str, Tensor]:
    """By name, the values that each of the model's scales standardises."""
    inputs, samples = model.inputs(examples.context, examples.commands, with_views=False), {}
    for role, future in examples.futures(model).items():
        there, given = inputs.present[role], inputs.context[role]
        samples[f"context_{role}"] = examples.context.now.latents.get(role, given)[there]
        samples[f"change_{role}"] = (future if role == STATE else future - given[:, None])[there]
    states = np.concatenate([examples.context.now.states[:, None], examples.states], axis=1)
    samples["following"] = model.tensor(reprojection.fit_following(states, examples.commands)[None])
    return samples | {"actions": inputs.actions, **inputs.asides}


def fit_scales(model: WorldModel, samples: dict[str, Tensor], names: Collection[str]) -> None:
    for name in names:
        is_latent = name.partition("_")[2] in model.config.streams
        # Cosmos expects the Wan latents as they come.
        if len(samples[name]) and not (is_latent and model.config.architecture.caption):
            model.scales[name].fit(samples[name], together=is_latent)


def denoising_loss(
    model: WorldModel, examples: Examples, sigma: Tensor, contact_weight: float
) -> tuple[Tensor, Inputs, dict[str, Tensor]]:
    """Over future frames of present streams only. Also gives the inputs and the clean estimate.

    For touch it is a weighted mean of the plain error and the error where there is contact.
    """
    inputs, level = model.inputs(examples.context, examples.commands), sigma[:, None, None, None]
    clean, known, noisy = {}, {}, {}
    for role, future in examples.futures(model).items():
        tokens = model.recipe.clean(role, future, inputs.context[role])
        known[role] = tokens.isfinite() & inputs.present[role][:, None, None, None]
        clean[role] = tokens.nan_to_num() * known[role]
        noisy[role] = torch.lerp(clean[role], torch.randn_like(tokens), level)
    estimates, losses = model.denoise(inputs, noisy, sigma), []
    for role, estimate in estimates.items():
        errors = ((estimate - clean[role]) * known[role]).square()
        errors = errors * model.recipe.loss_weight(role, level)
        loss = errors.mean() * (STATE_WEIGHT if role == STATE else 1.0)
        loss = loss * (REPROJECTED_WEIGHT if role in model.config.design.reprojected else 1.0)
        if contact_weight and role in examples.contact:
            in_contact = _contact_error(model, errors, examples.contact[role])
            loss = (loss + contact_weight * in_contact) / (1 + contact_weight)
        losses.append(loss)
    return torch.stack(losses).mean(), inputs, estimates


def _contact_error(model: WorldModel, errors: Tensor, shares: np.ndarray) -> Tensor:
    """`errors` are tokens, and `shares` is (batch, HORIZON, h, w), of 255."""
    by_latent = model.tensor(shares).unflatten(1, (-1, model.autoencoder.frames_per_latent))
    touched = to_tokens(by_latent.float().mean(2)[..., None] / 255)
    by_pixel = errors.unflatten(-1, (touched.shape[-1], -1)).mean(-1)
    return (by_pixel * touched).mean() / touched.mean().clamp_min(LEAST_CONTACT_SHARE)
