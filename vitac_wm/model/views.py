"""What is made ready for the transformer: pictures for the cameras on the hand, and the motion.

Where the layout is known, the mover gives the motion, and the pictures are painted along it. Else
they are reprojected from the first frames. The transformer says how much of each picture to take.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from vitac_wm.model import landmarks, motion, mover, reprojection
from vitac_wm.model.config import FRAMES_PER_LATENT, HORIZON, LATENT_STEPS, STATE, ModelConfig
from vitac_wm.model.context import Context
from vitac_wm.model.tokens import PATCH, to_tokens

if TYPE_CHECKING:
    from vitac_wm.model.world_model import WorldModel

PAINTINGS = 2
RELATIONS_IN_A_STEP = FRAMES_PER_LATENT * landmarks.RELATIONS_SIZE
MOTION_IN_A_STEP = FRAMES_PER_LATENT * motion.CHANGE_SIZE


def share_counts(config: ModelConfig) -> tuple[int, int]:
    """Of a token's outputs, those that choose among reprojections, and among paintings."""
    pixels, design = FRAMES_PER_LATENT * PATCH, config.design
    return pixels * len(design.planes_m), pixels * PAINTINGS * bool(design.layout)


def hint_sizes(config: ModelConfig, role: str) -> dict[str, int]:
    design, channels = config.design, config.architecture.latent_channels
    if role not in design.reprojected:
        return {}
    painted = {"unpainted": PATCH * channels, "painted": FRAMES_PER_LATENT * PATCH * channels}
    return {"views": share_counts(config)[0] * channels} | (painted if design.layout else {})


def aside_sizes(config: ModelConfig) -> dict[str, int]:
    sizes = {"relations": RELATIONS_IN_A_STEP, "motion": MOTION_IN_A_STEP}
    return sizes if config.design.layout else {}


class Views:
    """For one batch of windows."""

    @torch.no_grad()
    def __init__(self, model: "WorldModel", context: Context, commands: np.ndarray) -> None:
        self._model, self._context, now = model, context, context.now
        self._known = np.flatnonzero(context.layouts["is_known"])
        self.roles = [role for role in model.config.design.reprojected if role in now.latents]
        #: As tokens: by role and name, and by name.
        self.hints: dict[str, dict[str, Tensor]] = {}
        self.asides: dict[str, Tensor] = {}
        self._options: dict[str, list[Tensor]] = {}
        expected = model.expected_path(now.states, commands)
        for role in self.roles:
            views = self._reprojected(role, expected["base_T_tool"][:, 1:])
            standard = model.scales[f"context_{role}"].as_input(views)
            self.hints[role] = {"views": to_tokens(standard.flatten(-2))}
            self._options[role] = [views - now.latents[role][:, None, :, :, None]]
        if model.layout:
            self._add_paintings(commands, self._add_motion(commands, expected))

    def completed(
        self, clean: Mapping[str, Tensor], shares: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """The transformer's clean tokens, with its `shares` of the pictures, and the motion."""
        model, whole = self._model, dict(clean)
        for role, options in self._options.items():
            parts = shares[role].split(share_counts(model.config), dim=-1)
            for part, changes in zip(parts, options, strict=False):
                whole[role] = whole[role] + _taken(
                    part, changes / model.scales[f"change_{role}"].spread
                )
        if model.layout:
            whole[STATE] = self._motion.where(self._is_foreseen, whole[STATE])
        return whole

    def _add_motion(self, commands: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Returns the states of the rows whose layout is known, from now on."""
        model, rows = self._model, self._known
        assert model.layout
        layouts, now = self._context.layouts[rows], self._context.now.states[rows]
        changes = np.full((len(commands), HORIZON, motion.CHANGE_SIZE), np.nan, np.float32)
        relations = np.zeros((*commands.shape, landmarks.RELATIONS_SIZE), np.float32)
        states = now[:, None]
        if rows.size:
            foreseen = (
                model.layout.mover(layouts, now, commands[rows], expected[rows]).cpu().numpy()
            )
            changes[np.ix_(rows, np.arange(HORIZON), mover.FORESEEN)] = foreseen
            later = motion.apply_changes(now, commands[rows], np.nan_to_num(changes[rows]))
            states = np.concatenate([states, later], axis=1)
            relations[rows] = landmarks.relations(layouts, commands[rows], states)
        standard = to_tokens(model.scales[f"change_{STATE}"](model.tensor(changes)))
        self._motion, self._is_foreseen = standard.nan_to_num(), standard.isfinite()
        self.asides["motion"] = self._motion[:, :, 0].asinh()
        self.asides["relations"] = to_tokens(model.tensor(relations[:, 1:]))[:, :, 0]
        return states

    def _add_paintings(self, commands: np.ndarray, states: np.ndarray) -> None:
        model, context, rows, painted = self._model, self._context, self._known, {}
        if model.layout and rows.size:
            rigs = [context.rigs[row] for row in rows.tolist()]
            painted = model.layout.paint(context.layouts[rows], commands[rows], states, rigs)
        for role in self.roles:
            now = context.now.latents[role][:, None]
            changes = torch.zeros_like(now).repeat(1, 1 + HORIZON, 1, 1, 1)
            if painted:
                changes[rows] = model.scales[f"context_{role}"].restore(painted[role]) - now[rows]
            # What the painter has wrong already, such as a thing that has slipped or fallen.
            unpainted, later = -changes[:, :1], changes[:, 1:]
            self._options[role].append(torch.stack([later, later + unpainted], dim=-2))
            spread = model.scales[f"change_{role}"].spread
            tokens = to_tokens(unpainted / spread, steps=1)
            self.hints[role]["unpainted"] = tokens.expand(-1, LATENT_STEPS, -1, -1)
            self.hints[role]["painted"] = to_tokens(later / spread)

    def _reprojected(self, role: str, later: np.ndarray) -> Tensor:
        """(batch, HORIZON, h, w, planes, c). Where the layout is known, now stands in."""
        model, context, first = self._model, self._context, self._context.first
        planes_m, now = model.config.design.planes_m, context.now.latents[role]
        views = now[:, None, :, :, None].repeat(1, HORIZON, 1, 1, len(planes_m), 1)
        for row in np.setdiff1d(np.flatnonzero(context.present[role]), self._known).tolist():
            pictures = {
                camera: model.decode(latents[row, None, None])[0, 0]
                for camera, latents in first.latents.items()
                if model.config.streams[camera].kind == "camera" and context.present[camera][row]
            }
            where = context.rigs[row], role, first.states["base_T_tool"][row], later[row]
            warped = reprojection.reprojected(pictures, *where, planes_m)
            views[row] = model.encode(warped).movedim(1, -2)
        return views


def _taken(shares: Tensor, changes: Tensor) -> Tensor:
    """Tokens of the (batch, time, h, w, views, c) `changes`, each view by its share."""
    options = to_tokens(changes.flatten(-2)).unflatten(-1, (-1, *changes.shape[-2:]))
    return (shares.reshape(options.shape[:-1])[..., None] * options).sum(-2).flatten(-2)
