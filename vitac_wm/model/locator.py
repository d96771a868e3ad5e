"""Finds a task's landmarks in pictures. Each cell of a picture votes, from where its ray lands."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from vitac_wm.geometry.images import size_of
from vitac_wm.model import hardware, rays
from vitac_wm.model.autoencoder import Convolution, Residual
from vitac_wm.rig import Rig

CELL_PX, WIDTH = 8, 64
#: An estimate is x, y, and the tip of an arrow of this length along the heading.
ARROW_M = 0.03
BELOW_HAND_M = 0.03  # about where things are, when the hand is at a landmark
FINEST_M = 0.0001
SHALLOWEST_RAY = 0.15


@dataclass(frozen=True)
class View:
    picture: np.ndarray
    rays: np.ndarray  # for each pixel
    base_T_camera: np.ndarray

    @classmethod
    def of(cls, picture: np.ndarray, rig: Rig | None, role: str, base_T_tool: np.ndarray) -> "View":
        directions = rays.camera_rays(rig, role, size_of(picture))
        return cls(picture, directions, rays.base_T_camera(rig, role, base_T_tool))

    def shifted(self, down: int, across: int) -> "View":
        """One cell smaller. Each shift cuts things into other cells, and so errs differently."""
        part = np.s_[down : down - CELL_PX, across : across - CELL_PX]
        return View(self.picture[part], self.rays[part], self.base_T_camera)


@dataclass
class Sightings:
    """What each of some views says. The first two are (views, landmark, 4)."""

    estimates: Tensor
    errors: Tensor  # expected, in metres
    tasks: Tensor  # (views, tasks) logits


class Locator(nn.Module):
    heights: Tensor  # (tasks, landmark)

    def __init__(self, tasks: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.PixelUnshuffle(4),
            Convolution(48, WIDTH // 2),
            nn.SiLU(),
            Convolution(WIDTH // 2, WIDTH, side=4, stride=2),
        )
        self.geometry = nn.Linear(4, WIDTH)
        self.body = nn.Sequential(Residual(WIDTH), Residual(WIDTH), nn.SiLU())
        self.votes = nn.Linear(WIDTH, 2 * 10)
        self.tasks = nn.Linear(WIDTH, tasks)
        self.register_buffer("heights", torch.zeros(tasks, 2))

    def forward(self, views: Sequence[View]) -> Sightings:
        sizes = [view.picture.shape for view in views]
        groups = [
            [n for n, size in enumerate(sizes) if size == one] for one in dict.fromkeys(sizes)
        ]
        parts = zip(*(self._sight([views[n] for n in group]) for group in groups), strict=True)
        order = np.argsort(np.concatenate(groups))
        return Sightings(*(torch.cat(part)[order] for part in parts))

    def _sight(self, views: Sequence[View]) -> tuple[Tensor, Tensor, Tensor]:
        def stacked(arrays: Sequence[np.ndarray]) -> Tensor:
            return torch.from_numpy(np.stack(arrays)).to(self.heights)

        cameras = stacked([view.base_T_camera for view in views])
        ways = (
            stacked([rays.at_cells(view.rays, CELL_PX) for view in views]) @ cameras[:, :3, :3].mT
        )
        above = cameras[:, None, 2, 3:] - (self.heights.mean() - BELOW_HAND_M)
        reach = above / (-ways[..., 2:]).clamp_min(SHALLOWEST_RAY)
        landings = cameras[:, None, :2, 3] + reach * ways[..., :2]
        # It works in a level frame that turns with the camera, so a turn teaches it nothing new.
        right = nn.functional.normalize(cameras[:, :2, 0], dim=-1)
        base_from_level = torch.stack([right, right.flip(-1) * right.new_tensor([-1, 1])], dim=-1)
        geometry = ways[..., :2] @ base_from_level, ways[..., 2:], reach.clamp_min(0.01).log() + 2
        with hardware.mixed_precision(above.device):
            x = self.stem(stacked([view.picture for view in views]).permute(0, 3, 1, 2) / 64 - 2)
            told = self.geometry(2 * torch.cat(geometry, dim=-1)).mT.view_as(x)
            cells = self.body(x + told).flatten(2).mT.float()
        sure, doubts, votes = self.votes(cells).unflatten(-1, (2, -1)).split([2, 4, 4], dim=-1)
        votes = ARROW_M * (votes.reshape(len(views), -1, 2) @ base_from_level.mT).view_as(doubts)
        votes = votes + nn.functional.pad(landings, (0, 2))[:, :, None]
        weights = sure.softmax(1).repeat_interleave(2, dim=-1)
        errors = FINEST_M + 0.005 * (weights * doubts).sum(1).exp()
        return (weights * votes).sum(1), errors, self.tasks(cells.amax(1))


def fused(estimates: Tensor, errors: Tensor) -> Tensor:
    """Over the views, (..., views, landmark, 4). One with an infinite error is left out."""
    weights = errors.pow(-2)
    return (weights * estimates).sum(-3) / weights.sum(-3)
