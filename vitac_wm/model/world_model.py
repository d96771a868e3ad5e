"""From one frame of each stream and a window of commands, to the frames and states that follow."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from vitac_wm.model import motion
from vitac_wm.model.autoencoder import Autoencoder
from vitac_wm.model.config import FRAMES_PER_LATENT, HORIZON, TOKEN_PX, ModelConfig
from vitac_wm.model.transformer import ViewAwareDiT

#: The robot's state is one more stream, of one token. A rig cannot use this role.
STATE = "state"
LATENT_STEPS = HORIZON // FRAMES_PER_LATENT
PATCH = 4  # latent pixels in a token
ERASERS = FRAMES_PER_LATENT * PATCH
# Keeps a dimension that never moved in training from exploding when it does.
SMALLEST_SPREAD = 1e-3
LARGEST_STANDARD_VALUE = 10.0


class Standardiser(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("spread", torch.ones(size))

    def fit(self, values: Tensor, together: bool = False) -> None:
        """`together` gives all dimensions one spread, which keeps their relative weight."""
        rows = values.flatten(0, -2)
        self.mean.copy_(rows.nanmean(0).nan_to_num())
        squares = (rows - self.mean).square()
        variance = squares.nanmean() if together else squares.nanmean(0)
        self.spread.copy_(variance.sqrt().nan_to_num(1.0).clamp_min(SMALLEST_SPREAD))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.spread

    def as_input(self, values: Tensor) -> Tensor:
        return self(values).nan_to_num().clamp(-LARGEST_STANDARD_VALUE, LARGEST_STANDARD_VALUE)

    def restore(self, standard: Tensor) -> Tensor:
        return standard * self.spread + self.mean


@dataclass
class Inputs:
    """All that the model is told about a batch of windows."""

    context: dict[str, Tensor]  # by role: the first frame's latent, (batch, h, w, c), or the state
    present: dict[str, Tensor]  # by role: (batch,)
    actions: Tensor  # (batch, HORIZON, ACTION_SIZE)


@dataclass
class Prediction:
    latents: dict[str, Tensor]  # by role: (batch, HORIZON, h, w, c)
    states: np.ndarray  # (batch, HORIZON)


class WorldModel(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, shape = config, config.architecture
        self.autoencoder = Autoencoder(shape.latent_channels, shape.autoencoder_width)
        changes = FRAMES_PER_LATENT * PATCH * shape.latent_channels
        inputs = PATCH * shape.latent_channels + changes
        # For each stream: tokens a latent step, and the values in a token's change.
        self._tokens = {
            r: (s.size[0] * s.size[1] // TOKEN_PX**2, changes) for r, s in config.streams.items()
        }
        streams = {r: (n, inputs, changes + ERASERS) for r, (n, _) in self._tokens.items()}
        state_changes = FRAMES_PER_LATENT * motion.CHANGE_SIZE
        self._tokens[STATE] = 1, state_changes
        self.transformer = ViewAwareDiT(
            streams=streams | {STATE: (1, motion.CONTEXT_SIZE + state_changes, state_changes)},
            steps=LATENT_STEPS,
            action_size=FRAMES_PER_LATENT * motion.ACTION_SIZE + motion.CONTEXT_SIZE,
            **shape.model_dump(exclude={"latent_channels", "autoencoder_width"}),
        )
        sizes = {
            f"{kind}_{r}": shape.latent_channels for r in streams for kind in ("context", "change")
        }
        sizes |= {"context_state": motion.CONTEXT_SIZE, "change_state": motion.CHANGE_SIZE}
        sizes |= {"actions": motion.ACTION_SIZE}
        self.scales = nn.ModuleDict({name: Standardiser(size) for name, size in sizes.items()})

    def scale(self, name: str) -> Standardiser:
        scale = self.scales[name]
        assert isinstance(scale, Standardiser)
        return scale

    @property
    def device(self) -> torch.device:
        return self.scale("actions").mean.device

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.array(array)).to(self.device)

    def mixed_precision(self) -> torch.autocast:
        """bfloat16 where the hardware has it. A CPU that emulates it is slower than in float32."""
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        return torch.autocast(self.device.type, torch.bfloat16, enabled=native)

    @torch.no_grad()
    def encode(self, images: np.ndarray) -> Tensor:
        with self.mixed_precision():
            return self.autoencoder.encode(self.tensor(images))

    @torch.no_grad()
    def decode(self, latents: Tensor) -> np.ndarray:
        with self.mixed_precision():
            levels = self.autoencoder.decode(latents)
        return levels.add_(0.5).clamp_(0, 255).to(torch.uint8).cpu().numpy()

    def reconstruct(self, role: str, images: np.ndarray) -> np.ndarray:
        """(batch, time, h, w, 3) frames of one stream as the model would draw them, at best."""
        return self.decode(self.encode(images))

    def inputs(
        self,
        latents: Mapping[str, Tensor],
        present: Mapping[str, np.ndarray],
        first: np.ndarray,
        commands: np.ndarray,
    ) -> Inputs:
        """From the first frame's latents and state, and the commands: see `action_features`."""
        there = {role: self.tensor(present[role]) for role in latents if present[role].any()}
        context = {role: latents[role] for role in there}
        context[STATE] = self.tensor(motion.context_features(first)).float()
        there[STATE] = self.tensor(np.ones(len(first), bool))
        return Inputs(context, there, self.tensor(motion.action_features(first, commands)).float())

    def denoise(
        self, inputs: Inputs, noisy: Mapping[str, Tensor], sigma: Tensor
    ) -> dict[str, Tensor]:
        """The clean change from the context, as tokens, from a noisy one at level `sigma`."""
        tokens, contexts = {}, {}
        for role, values in inputs.context.items():
            standard = self.scale(f"context_{role}").as_input(values)[:, None]
            contexts[role] = to_tokens(standard, frames=1).expand(-1, LATENT_STEPS, -1, -1)
            # Pure noise says nothing, so the network need not learn to ignore it.
            faded = noisy[role] * (1 - sigma)[:, None, None, None]
            tokens[role] = torch.cat([contexts[role], faded], dim=-1)
        actions = to_tokens(self.scale("actions").as_input(inputs.actions))
        steering = torch.cat([actions, contexts[STATE]], dim=-1)[:, :, 0]
        with self.mixed_precision():
            outputs = self.transformer(tokens, inputs.present, steering, sigma)
        return {
            role: output if role == STATE else self._erasing(role, output, contexts[role])
            for role, output in outputs.items()
        }

    def _erasing(self, role: str, output: Tensor, context: Tensor) -> Tensor:
        """One number for each latent pixel says how much of the context to take away.

        Where a thing has moved on, the network then need not redraw it in negative.
        """
        drawn, erased = output.tensor_split([output.shape[-1] - ERASERS], dim=-1)
        units = self.scale(f"context_{role}").spread / self.scale(f"change_{role}").spread
        before = context.unflatten(-1, (1, PATCH, -1)) * units
        return drawn - (erased.unflatten(-1, (FRAMES_PER_LATENT, PATCH, 1)) * before).flatten(-3)

    @torch.no_grad()
    def predict(
        self,
        latents: Mapping[str, Tensor],
        present: Mapping[str, np.ndarray],
        first: np.ndarray,
        commands: np.ndarray,
        sampling_steps: int = 1,
    ) -> Prediction:
        """One sampling step gives the expected future; more give a sample of it."""
        inputs, batch = self.inputs(latents, present, first, commands), len(first)
        noisy = {
            r: torch.randn(batch, LATENT_STEPS, *self._tokens[r], device=self.device)
            for r in inputs.context
        }
        for sigma, lower in pairwise(np.linspace(1, 0, sampling_steps + 1).tolist()):
            clean = self.denoise(inputs, noisy, torch.full((batch,), sigma, device=self.device))
            noisy = {role: torch.lerp(clean[role], noisy[role], lower / sigma) for role in clean}
        changes = {
            role: self.scale(f"change_{role}").restore(
                from_tokens(tokens, inputs.context[role].shape[1:-1])
            )
            for role, tokens in noisy.items()
        }
        states = motion.apply_changes(first, commands, changes.pop(STATE).cpu().numpy())
        return Prediction(
            {r: latents[r][:, None] + change for r, change in changes.items()}, states
        )


def to_tokens(values: Tensor, frames: int = FRAMES_PER_LATENT) -> Tensor:
    """(batch, time, h, w, c), or (batch, time, c), to (batch, time / frames, tokens, values)."""
    batch, time = values.shape[:2]
    if values.ndim == 3:
        return values.reshape(batch, time // frames, 1, -1)
    height, width, channels = values.shape[2:]
    patches = values.reshape(batch, time // frames, frames, height // 2, 2, width // 2, 2, channels)
    return patches.permute(0, 1, 3, 5, 2, 4, 6, 7).flatten(4).flatten(2, 3)


def from_tokens(tokens: Tensor, grid: tuple[int, ...]) -> Tensor:
    """The inverse of `to_tokens`. `grid` is (h, w), or empty for the state."""
    batch, steps = tokens.shape[:2]
    if grid:
        tokens = tokens.reshape(
            batch, steps, grid[0] // 2, grid[1] // 2, FRAMES_PER_LATENT, 2, 2, -1
        )
        tokens = tokens.permute(0, 1, 4, 2, 5, 3, 6, 7)
    return tokens.reshape(batch, steps * FRAMES_PER_LATENT, *grid, -1)
