"""From one frame of each stream and a window of commands, to the frames and states that follow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from vitac_wm.model import hardware, landmarks, motion, reprojection, sensor_pose
from vitac_wm.model.autoencoder import Autoencoder
from vitac_wm.model.config import (
    FRAMES_PER_LATENT,
    HORIZON,
    LATENT_PX,
    LATENT_STEPS,
    STATE,
    ModelConfig,
)
from vitac_wm.model.context import Context, Moment
from vitac_wm.model.layout import Layout
from vitac_wm.model.recipes import RECIPES
from vitac_wm.model.scales import Scales, Standardiser
from vitac_wm.model.tokens import PATCH, to_tokens
from vitac_wm.model.transformer import StreamShape, ViewAwareDiT
from vitac_wm.model.views import Views, aside_sizes, hint_sizes, share_counts
from vitac_wm.model.wan import WanAutoencoder
from vitac_wm.rig import Rig

# The autoencoder is fastest on a CPU while its work stays in the cache.
CPU_PIXELS_AT_ONCE = 24 * 96 * 64


@dataclass
class Inputs:
    """All that the model is told about a batch of windows."""

    context: dict[str, Tensor]  # by role: the first frame's latent, (batch, h, w, c), or the state
    present: dict[str, Tensor]  # by role: (batch,)
    actions: Tensor  # (batch, HORIZON, ACTION_SIZE)
    hints: dict[str, dict[str, Tensor]]  # by role and name, as tokens
    asides: dict[str, Tensor]  # by name, before scaling
    views: Views | None
    states: np.ndarray  # (batch,), at the first frame
    commands: np.ndarray


@dataclass
class Prediction:
    latents: dict[str, Tensor]  # by role: (batch, latent frames, h, w, c)
    states: np.ndarray  # (batch, HORIZON)


class WorldModel(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, shape, design = config, config.architecture, config.design
        codec = WanAutoencoder if shape.autoencoder == "wan" else Autoencoder
        self.autoencoder = codec(shape.latent_channels, shape.autoencoder_width)
        asides = {"travel": motion.TRAVEL_SIZE} if design.memory else {}
        asides |= {"pace": 1} if design.paced else {}
        sizes = {
            f"{kind}_{role}": shape.latent_channels
            for role in config.streams
            for kind in ("context", "change")
        }
        sizes |= {"context_state": motion.CONTEXT_SIZE, "change_state": motion.CHANGE_SIZE}
        sizes |= {"actions": motion.ACTION_SIZE, **asides}
        sizes |= {"following": reprojection.FOLLOWING_SIZE} if design.reprojected else {}
        asides |= aside_sizes(config)
        self.layout = Layout(config) if design.layout else None
        self.scales = Scales({name: Standardiser(size) for name, size in sizes.items()})
        frames = FRAMES_PER_LATENT // codec.frames_per_latent
        self.recipe = RECIPES[design.recipe](self.scales, shape.latent_channels, frames)
        grids = {r: (s.grid[0] // 2, s.grid[1] // 2) for r, s in config.streams.items()}
        self._shapes = {
            role: StreamShape(rows, columns, *self.recipe.token_values(role))
            for role, (rows, columns) in (grids | {STATE: (1, 1)}).items()
        }
        for role in design.reprojected:
            outputs = self._shapes[role].outputs + sum(share_counts(config))
            self._shapes[role] = self._shapes[role]._replace(outputs=outputs)
        self.transformer = ViewAwareDiT(
            streams=self._shapes,
            pictures=list(config.streams),
            hints={role: self._hint_sizes(role) for role in self._shapes},
            asides=asides,
            steps=self.recipe.steps,
            action_size=self.recipe.steering_size,
            cross_view=design.cross_view,
            **shape.model_dump(exclude={"autoencoder", "latent_channels", "autoencoder_width"}),
        )

    def _hint_sizes(self, role: str) -> dict[str, int]:
        design, stream, sizes = self.config.design, self.config.streams.get(role), {}
        if stream and design.memory:
            sizes["memory"] = PATCH * self.config.architecture.latent_channels
        if stream and stream.kind == "camera" and design.sensor_pose in sensor_pose.CHANNELS:
            sizes["pose"] = FRAMES_PER_LATENT * PATCH * sensor_pose.CHANNELS[design.sensor_pose]
        return sizes | hint_sizes(self.config, role)

    @property
    def device(self) -> torch.device:
        return self.scales["actions"].mean.device

    @property
    def encodes_frames_alone(self) -> bool:
        return self.autoencoder.frames_per_latent == 1

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.array(array)).to(self.device)

    def mixed_precision(self) -> torch.autocast:
        return hardware.mixed_precision(self.device)

    def marked(
        self, role: str, frames: np.ndarray, rig: Rig | None, states: np.ndarray
    ) -> np.ndarray:
        """One episode's (time, h, w, 3) frames as the model takes and draws them."""
        if self.config.design.sensor_pose == "drawn" and self.config.streams[role].kind == "camera":
            return sensor_pose.drawn(frames, rig, role, states)
        return frames

    @torch.no_grad()
    def encode(self, images: np.ndarray) -> Tensor:
        """(batch, time, h, w, 3) frames to latents."""
        with self.mixed_precision():
            parts = self._in_parts(self.tensor(images), images[0].size // 3)
            return torch.cat([self.autoencoder.encode(part) for part in parts])

    def latents_of(self, frames: np.ndarray) -> Tensor:
        """From pictures, or from latents as they are cached."""
        return self.encode(frames) if frames.dtype == np.uint8 else self.tensor(frames).float()

    @torch.no_grad()
    def decode(self, latents: Tensor) -> np.ndarray:
        with self.mixed_precision():
            pixels = LATENT_PX**2 * self.autoencoder.frames_per_latent * latents[0, ..., 0].numel()
            parts = self._in_parts(latents, pixels)
            levels = (self.autoencoder.decode(part).add_(0.5).clamp_(0, 255) for part in parts)
            return torch.cat([part.to(torch.uint8) for part in levels]).cpu().numpy()

    def _in_parts(self, batch: Tensor, pixels_each: int) -> Sequence[Tensor]:
        return batch.split(max(1, CPU_PIXELS_AT_ONCE * (1 if batch.is_cpu else 64) // pixels_each))

    def reconstruct(self, role: str, images: np.ndarray) -> np.ndarray:
        """(batch, time, h, w, 3) frames of one stream as the model would draw them, at best."""
        count = images.shape[1]
        spare = (1 - count) % self.autoencoder.frames_per_latent
        whole = images[:, np.arange(count + spare).clip(max=count - 1)] if spare else images
        return self.decode(self.encode(whole))[:, :count]

    def expected_path(self, now: np.ndarray, commands: np.ndarray) -> np.ndarray:
        """The commands, with the poses that they would lead to if nothing were in the way."""
        path, following = commands.copy(), self.scales["following"].mean.cpu().numpy()
        path["base_T_tool"][:, 0] = now["base_T_tool"]
        path["base_T_tool"][:, 1:] = reprojection.expected_poses(now, commands, following)
        return path

    def inputs(self, context: Context, commands: np.ndarray, with_views: bool = True) -> Inputs:
        """`commands` are as `action_features` takes them."""
        design, now, first = self.config.design, context.now, context.first
        given = {role: now.latents[role] for role in self.config.streams if role in now.latents}
        present = {role: self.tensor(context.present[role]) for role in given}
        hints: dict[str, dict[str, Tensor]] = {role: {} for role in (*given, STATE)}
        for role, latents in given.items():
            stream, wanted = self.config.streams[role], self._hint_sizes(role)
            if stream.kind == "tactile" and not design.touch_input:
                given[role] = self.scales[f"context_{role}"].mean.expand_as(latents)
            elif "memory" in wanted:
                hints[role]["memory"] = self.recipe.context_tokens(role, first.latents[role])
            if "pose" in wanted:
                where = context.rigs, context.present[role], commands[:, 1:]
                hints[role]["pose"] = to_tokens(
                    self.tensor(sensor_pose.maps(design, role, stream, *where)).float()
                )
        views = Views(self, context, commands) if design.reprojected and with_views else None
        for role, more in views.hints.items() if views else ():
            hints[role] |= more
        given[STATE] = self.tensor(motion.context_features(now.states)).float()
        present[STATE] = self.tensor(np.ones(len(context), bool))
        asides = (
            {"travel": motion.travel_features(first.states, now.states)} if design.memory else {}
        )
        asides |= {"pace": np.log2(context.pace)[:, None]} if design.paced else {}
        actions = self.tensor(motion.action_features(now.states, commands)).float()
        tensors = {name: self.tensor(values).float() for name, values in asides.items()}
        return Inputs(given, present, actions, hints, tensors, views, now.states, commands)

    @torch.no_grad()
    def misfits(
        self,
        layouts: np.ndarray,
        states: np.ndarray,
        latents: Mapping[str, Tensor],
        rigs: Sequence[Rig | None],
    ) -> np.ndarray:
        """How far each episode's first frames are from their paintings."""
        assert self.layout
        painted = self.layout.paint(layouts, states[:, None], states[:, None], rigs)
        errors = [p[:, 0] - self.scales[f"context_{r}"](latents[r]) for r, p in painted.items()]
        return torch.cat([e.flatten(1) for e in errors], dim=1).square().mean(1).cpu().numpy()

    def if_familiar(
        self, layout: np.ndarray, state: np.ndarray, latents: Mapping[str, Tensor], rig: Rig | None
    ) -> np.ndarray:
        """One episode's layout, or an unknown one if its first frames show some other scene."""
        assert self.layout
        fits = state["gripper_m"][0] > 0 and (
            self.misfits(layout, state, latents, [rig])[0] <= float(self.layout.worst_misfit)
        )
        return layout if fits else landmarks.unknown_layouts(1)

    def denoise(
        self, inputs: Inputs, noisy: Mapping[str, Tensor], sigma: Tensor
    ) -> dict[str, Tensor]:
        """The clean tokens, from noisy ones at level `sigma`."""
        recipe, context, level = self.recipe, inputs.context, sigma[:, None, None, None]
        tokens = {role: recipe.tokens(role, context[role], noisy[role], level) for role in context}
        steering = recipe.steering(inputs.actions, context[STATE])
        asides = {name: self.scales[name].as_input(v) for name, v in inputs.asides.items()}
        asides |= inputs.views.asides if inputs.views else {}
        with self.mixed_precision():
            outputs = self.transformer(
                tokens, inputs.present, steering, sigma, inputs.hints, asides
            )
        shares = {}
        for role in inputs.views.roles if inputs.views else ():
            last = [-sum(share_counts(self.config))]
            outputs[role], shares[role] = outputs[role].tensor_split(last, dim=-1)
        clean = {
            role: recipe.estimate(role, output, context[role], noisy[role], level)
            for role, output in outputs.items()
        }
        return inputs.views.completed(clean, shares) if inputs.views else clean

    @torch.no_grad()
    def predict(
        self,
        context: Context,
        commands: np.ndarray,
        seeds: Sequence[int] | None = None,
        sampling_steps: int | None = None,
    ) -> Prediction:
        """The expected future or, with a seed for each window, a sample."""
        inputs, batch, recipe = self.inputs(context, commands), len(context), self.recipe
        shapes = {
            role: (LATENT_STEPS, shape.rows * shape.columns, recipe.denoised_values(role))
            for role, shape in self._shapes.items()
            if role in inputs.context
        }
        counts = [int(np.prod(shape)) for shape in shapes.values()]

        def by_role(flat: Tensor) -> dict[str, Tensor]:
            parts = zip(shapes.items(), flat.split(counts, dim=1), strict=True)
            return {role: part.unflatten(1, shape) for (role, shape), part in parts}

        def denoise(flat: Tensor, sigma: float) -> Tensor:
            clean = self.denoise(inputs, by_role(flat), flat.new_full((batch,), sigma))
            return torch.cat([tokens.flatten(1) for tokens in clean.values()], dim=1)

        # A generator each, so that a sample does not depend on what shares its batch.
        generators = (torch.Generator().manual_seed(seed) for seed in seeds or [0] * batch)
        noise = torch.stack([torch.randn(sum(counts), generator=one) for one in generators])
        steps = sampling_steps or (recipe.sample_steps if seeds else recipe.expected_steps)
        clean = by_role(recipe.sample(denoise, noise.to(self.device), steps))
        return self.prediction(inputs, clean)

    def prediction(self, inputs: Inputs, clean: Mapping[str, Tensor]) -> Prediction:
        futures = {r: self.recipe.future(r, clean[r].detach(), inputs.context[r]) for r in clean}
        changes = futures.pop(STATE).cpu().numpy()
        return Prediction(futures, motion.apply_changes(inputs.states, inputs.commands, changes))

    def frames(
        self, context: Context, prediction: Prediction, count: int = HORIZON
    ) -> dict[str, np.ndarray]:
        """By role, the first `count` predicted pictures: (batch, count, h, w, 3)."""
        if self.encodes_frames_alone:
            return {r: self.decode(latents[:, :count]) for r, latents in prediction.latents.items()}
        return {
            r: self.decode(torch.cat([context.now.latents[r][:, None], latents], 1))[
                :, 1 : 1 + count
            ]
            for r, latents in prediction.latents.items()
        }

    def moment(
        self, prediction: Prediction, frames: Mapping[str, np.ndarray], row: int, step: int
    ) -> Moment:
        """One predicted step of one window, in the streams of `frames`, to go on from."""
        if self.encodes_frames_alone:
            # It stays a latent; decoding and encoding it again would blur it.
            latents = {role: prediction.latents[role][row, step][None].clone() for role in frames}
        else:
            latents = {r: self.encode(f[row, step][None, None])[:, 0] for r, f in frames.items()}
        return Moment(latents, prediction.states[row, step : step + 1])
