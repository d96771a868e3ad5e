"""Ready-made pictures for the cameras on the hand. The transformer says how much of each to take.

They are painted where the layout is known, and else reprojected from the first frames.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from vitac_wm.model import landmarks, reprojection
from vitac_wm.model.config import FRAMES_PER_LATENT, HORIZON, LATENT_STEPS, STATE, ModelConfig
from vitac_wm.model.context import Context
from vitac_wm.model.tokens import PATCH, to_tokens

if TYPE_CHECKING:
    from vitac_wm.model.world_model import WorldModel

PAINTINGS = 2
RELATIONS_IN_A_STEP = FRAMES_PER_LATENT * landmarks.RELATIONS_SIZE


def share_counts(config: ModelConfig) -> tuple[int, int]:
    """Of a token's outputs, those that choose among reprojections, and among paintings."""
    pixels, design = FRAMES_PER_LATENT * PATCH, config.design
    return pixels * len(design.planes_m), pixels * PAINTINGS * bool(design.layout)


def hint_sizes(config: ModelConfig, role: str) -> dict[str, int]:
    design, channels = config.design, config.architecture.latent_channels
    if role in design.reprojected:
        painted = {"unpainted": PATCH * channels} if design.layout else {}
        return {"views": share_counts(config)[0] * channels} | painted
    return {"relations": RELATIONS_IN_A_STEP} if design.layout and role == STATE else {}


class Views:
    """For one batch of windows."""

    @torch.no_grad()
    def __init__(self, model: "WorldModel", context: Context, commands: np.ndarray) -> None:
        self._model, self._context, self._commands = model, context, commands
        self._known, now = np.flatnonzero(context.layouts["is_known"]), context.now
        self.roles = [role for role in model.config.design.reprojected if role in now.latents]
        following = model.scales["following"].mean.cpu().numpy()
        expected = commands.copy()
        expected["base_T_tool"][:, 0] = now.states["base_T_tool"]
        expected["base_T_tool"][:, 1:] = reprojection.expected_poses(
            now.states, commands, following
        )
        later = expected["base_T_tool"][:, 1:]
        self._reprojected = {role: self._reproject(role, later) for role in self.roles}
        #: By role and name, as tokens.
        self.hints = {
            role: {"views": to_tokens(model.scales[f"context_{role}"].as_input(views).flatten(-2))}
            for role, views in self._reprojected.items()
        }
        if not model.layout:
            return
        relations = np.zeros((*commands.shape, landmarks.RELATIONS_SIZE), np.float32)
        given = context.layouts[self._known], commands[self._known], expected[self._known]
        if self._known.size:
            relations[self._known] = landmarks.relations(*given, landmarks.anchors(*given))
        self.hints[STATE] = {"relations": to_tokens(model.tensor(relations[:, 1:]))}
        #: What the painter has wrong already, such as a thing that has slipped or fallen.
        self._unpainted = {
            r: -change for r, change in self._painted(now.states[:, None], 0).items()
        }
        for role, error in self._unpainted.items():
            tokens = to_tokens(error / model.scales[f"change_{role}"].spread, steps=1)
            self.hints[role]["unpainted"] = tokens.expand(-1, LATENT_STEPS, -1, -1)

    def changes(self, shares: Mapping[str, Tensor], states: np.ndarray) -> dict[str, Tensor]:
        """By role, as tokens: what these shares add to the context.

        `states` are the transformer's own prediction, so a jam that it foresees is painted too.
        """
        painted = self._painted(states, 1) if self._model.layout else {}
        found = {}
        for role, views in self._reprojected.items():
            options = [views - self._context.now.latents[role][:, None, :, :, None]]
            if role in painted:
                options += [torch.stack([painted[role], painted[role] + self._unpainted[role]], -2)]
            parts = shares[role].split(share_counts(self._model.config), dim=-1)
            spread = self._model.scales[f"change_{role}"].spread
            taken = [_taken(part, one / spread) for part, one in zip(parts, options, strict=False)]
            found[role] = torch.stack(taken).sum(0)
        return found

    @torch.no_grad()
    def _painted(self, states: np.ndarray, first: int) -> dict[str, Tensor]:
        """By role, (batch, time, h, w, c) changes from now, for steps from the window's `first`."""
        model, context, rows, count = self._model, self._context, self._known, states.shape[1]
        now = {role: context.now.latents[role][:, None] for role in self.roles}
        changes = {r: torch.zeros_like(now[r]).repeat(1, count, 1, 1, 1) for r in self.roles}
        if model.layout and rows.size:
            commands, rigs = (
                self._commands[rows, first : first + count],
                [context.rigs[n] for n in rows],
            )
            layouts = context.layouts[rows]
            for role, standard in model.layout.paint(layouts, commands, states[rows], rigs).items():
                changes[role][rows] = (
                    model.scales[f"context_{role}"].restore(standard) - now[role][rows]
                )
        return changes

    def _reproject(self, role: str, later: np.ndarray) -> Tensor:
        """(batch, HORIZON, h, w, planes, c). Where the layout is known, now stands in."""
        model, context, first = self._model, self._context, self._context.first
        planes_m = model.config.design.planes_m
        views = context.now.latents[role][:, None, :, :, None].repeat(
            1, HORIZON, 1, 1, len(planes_m), 1
        )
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
