"""What the autoencoder and the transformer learn from a batch."""

import torch
from torch import Tensor

from vitac_wm.model import motion
from vitac_wm.model.world_model import STATE, Inputs, WorldModel, to_tokens
from vitac_wm.training.windows import Batch

# Noise on the latents makes the decoder forgiving of the transformer's errors. Together with the
# penalty on their size, it also sets their scale.
LATENT_NOISE = 0.03
LATENT_PENALTY = 1e-4
# Gels change by far fewer grey levels than cameras do.
KIND_WEIGHTS = {"camera": 1.0, "tactile": 2.0}
STATE_WEIGHT = 0.2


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
            error = ((decoded - images) / 64).square().mean() * KIND_WEIGHTS[
                model.config.streams[role].kind
            ]
            losses.append(error + LATENT_PENALTY * latents.square().mean())
    return torch.stack(losses).mean()


def inputs_and_changes(model: WorldModel, batch: Batch) -> tuple[Inputs, dict[str, Tensor]]:
    """A batch of latent windows as the model's inputs, and what follows as changes from them."""
    latents = {role: model.tensor(frames).float() for role, frames in batch.frames.items()}
    firsts = {role: frames[:, 0] for role, frames in latents.items()}
    inputs = model.inputs(firsts, batch.present, batch.states[:, 0], batch.commands)
    changes = {r: latents[r][:, 1:] - latents[r][:, :1] for r in latents if r in inputs.context}
    changes[STATE] = model.tensor(motion.state_changes(batch.states, batch.commands)).float()
    return inputs, changes


def fit_scales(model: WorldModel, batch: Batch) -> None:
    inputs, changes = inputs_and_changes(model, batch)
    model.scale("actions").fit(inputs.actions)
    for role, there in inputs.present.items():
        model.scale(f"context_{role}").fit(inputs.context[role][there], together=role != STATE)
        model.scale(f"change_{role}").fit(changes[role][there], together=role != STATE)


def denoising_loss(model: WorldModel, batch: Batch) -> Tensor:
    """On the clean change, over future frames of present streams only."""
    inputs, changes = inputs_and_changes(model, batch)
    sigma = torch.rand(len(batch.states), device=model.device)
    # One sampling step starts from pure noise, so half of the batch trains exactly that.
    sigma[::2] = 1.0
    clean, known, noisy = {}, {}, {}
    for role, change in changes.items():
        tokens = to_tokens(model.scale(f"change_{role}")(change))
        known[role] = tokens.isfinite() & inputs.present[role][:, None, None, None]
        clean[role] = tokens.nan_to_num()
        noisy[role] = torch.lerp(clean[role], torch.randn_like(tokens), sigma[:, None, None, None])
    losses = [
        ((tokens - clean[role]) * known[role]).square().sum()
        / known[role].sum()
        * (STATE_WEIGHT if role == STATE else 1.0)
        for role, tokens in model.denoise(inputs, noisy, sigma).items()
    ]
    return torch.stack(losses).mean()
