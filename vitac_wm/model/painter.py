"""Paints what a camera on the hand sees of a task's things, from where they and the hand are.

Each latent pixel is told where its ray passes through each thing's own frame. So it learns a
thing's shape once, for wherever that lies, and draws it sharp and turned as it really is.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vitac_wm.model import hardware
from vitac_wm.model.landmarks import RELATIONS_SIZE
from vitac_wm.model.locator import SHALLOWEST_RAY

WIDTH, BLOCKS = 160, 3
DEPTHS_M = (-0.005, 0.025, 0.05)  # below a landmark
WAVES_M = (0.12, 0.05, 0.022)
NEAR_M = 0.06
ANCHORS = 3


class Painter(nn.Module):
    def __init__(self, tasks: int, cells: int, channels: int) -> None:
        super().__init__()
        self.whole = nn.Sequential(
            nn.Linear(RELATIONS_SIZE, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH)
        )
        self.tasks = nn.Parameter(0.3 * torch.randn(tasks, 1, WIDTH))
        self.places = nn.Parameter(0.3 * torch.randn(cells, 1, WIDTH))
        self.passes = nn.Linear(ANCHORS * len(DEPTHS_M) * (1 + 4 * len(WAVES_M)), WIDTH)
        self.ups = nn.ModuleList(nn.Linear(WIDTH, 2 * WIDTH) for _ in range(BLOCKS))
        self.downs = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(BLOCKS))
        self.out = nn.Linear(WIDTH, channels)

    def forward(
        self, anchor_T_camera: Tensor, rays: Tensor, relations: Tensor, tasks: Tensor
    ) -> Tensor:
        """(frames, ANCHORS, 4, 4), (frames, cells, 3), ... to (frames, cells, channels)."""
        passes = _passes(anchor_T_camera, rays)
        with hardware.mixed_precision(rays.device):
            whole = self.whole(relations)[:, None] + self.tasks[tasks]
            x = self.passes(passes)
            x = x + whole.to(x) + self.places[:, 0].to(x)
            for up, down in zip(self.ups, self.downs, strict=True):
                x = x + down(F.glu(up(x)) * 2)
            return self.out(x).float()


def _passes(anchor_T_camera: Tensor, rays: Tensor) -> Tensor:
    """Waves of where each ray crosses each level, which fade away from the thing."""
    ways = anchor_T_camera[:, :, :3, :3] @ rays.mT[:, None]
    slopes = ways[:, :, None, :2] / (-ways[:, :, None, 2:]).clamp_min(SHALLOWEST_RAY)
    eyes = anchor_T_camera[:, :, None, :3, 3:]
    crossings = eyes[..., :2, :] + slopes * (
        eyes[..., 2:, :] + rays.new_tensor(DEPTHS_M)[:, None, None]
    )
    near = 1 / (1 + (crossings / NEAR_M).square().sum(3, keepdim=True).square())
    angles = torch.cat([crossings * (2 * torch.pi / wave) for wave in WAVES_M], dim=3)
    return (
        torch.cat([2 * near, 2 * near * angles.sin(), 2 * near * angles.cos()], 3).flatten(1, 3).mT
    )
