"""Where a known task's things lie, as seen in an episode's first frames, and how they will look."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from vitac_wm.geometry import poses
from vitac_wm.geometry.images import Size
from vitac_wm.model import landmarks, rays
from vitac_wm.model.config import LATENT_PX, ModelConfig, StreamInput, is_calibrated
from vitac_wm.model.locator import CELL_PX, Locator, View, fused
from vitac_wm.model.mover import Mover
from vitac_wm.model.painter import Painter
from vitac_wm.rig import Rig

LONGEST_SIDE_PX = 96
SHIFTS = [(down, 3 * down % CELL_PX) for down in range(CELL_PX)]


class Layout(nn.Module):
    #: A first frame further than this from its painting shows some other scene.
    worst_misfit: Tensor
    #: (tasks, 3): where the thing is first set down, from the second landmark.
    touchdowns: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        tasks, channels = len(config.design.layout), config.architecture.latent_channels
        self.streams = {role: config.streams[role] for role in config.design.reprojected}
        self._sizes = {
            role: StreamInput.like("camera", stream.size, LONGEST_SIDE_PX, LONGEST_SIDE_PX).size
            for role, stream in config.streams.items()
            if stream.kind == "camera"
        }
        self.locator = Locator(tasks)
        self.mover = Mover(tasks)
        self.painters = nn.ModuleList(
            Painter(tasks, stream.grid[0] * stream.grid[1], channels)
            for stream in self.streams.values()
        )
        self.register_buffer("worst_misfit", torch.tensor([torch.inf]))
        self.register_buffer("touchdowns", torch.zeros(tasks, 3))

    def sizes(self, rig: Rig | None, roles: Collection[str]) -> dict[str, Size]:
        """Of the pictures that the locator takes; none, unless those from the hand are there."""
        usable = [
            role for role in self._sizes if rig and role in roles and is_calibrated(rig, role)
        ]
        return {role: self._sizes[role] for role in usable if self.streams.keys() <= {*usable}}

    @torch.no_grad()
    def locate(
        self,
        views: Sequence[View],
        first: np.ndarray,
        is_untouched: np.ndarray | None = None,
        shifts: Sequence[tuple[int, int]] = SHIFTS,
    ) -> np.ndarray:
        """One episode's layout, (1,), from its `first` state, (1,), and views of it.

        A view from after the hand has closed no longer shows the first landmark.
        """
        seen = self.locator([view.shifted(*shift) for view in views for shift in shifts])
        if is_untouched is not None:
            seen.errors[~np.repeat(is_untouched, len(shifts)), 0] = torch.inf
        task = int(seen.tasks.log_softmax(-1).sum(0).argmax())
        x, y, along, across = fused(seen.estimates, seen.errors).cpu().numpy().T
        places = np.column_stack([x, y, self.locator.heights[task].cpu()])
        layout = landmarks.unknown_layouts(1)
        turns = np.outer(np.arctan2(across, along), (0, 0, 1))
        layout[0] = True, task, poses.from_rotvec(places, turns), first["gripper_m"][0], 0
        layout["base_T_grasp"] = first["base_T_tool"]
        return layout

    def base_T_touchdowns(self, layouts: np.ndarray) -> np.ndarray:
        shifts = self.touchdowns.cpu().numpy()[layouts["task"]]
        return layouts["base_T_landmarks"][:, 1] @ poses.from_rotvec(shifts, 0 * shifts)

    def paint(
        self,
        layouts: np.ndarray,
        commands: np.ndarray,
        states: np.ndarray,
        rigs: Sequence[Rig | None],
    ) -> dict[str, Tensor]:
        """Standardised latents by role, for (batch, time) commands and the states they led to."""
        placed = landmarks.anchors(layouts, commands, states)
        relations = self._tensor(landmarks.relations(layouts, commands, states))
        batch, time = commands.shape
        tasks = torch.from_numpy(layouts["task"].repeat(time)).to(relations.device)
        painted = {}
        for (role, stream), painter in zip(self.streams.items(), self.painters, strict=True):
            cameras = [
                rays.base_T_camera(rig, role, at)
                for rig, at in zip(rigs, states["base_T_tool"], strict=True)
            ]
            cells = [
                rays.at_cells(rays.camera_rays(rig, role, stream.size), LATENT_PX) for rig in rigs
            ]
            painted[role] = painter(
                self._tensor(poses.invert(placed) @ np.stack(cameras)[:, :, None]).flatten(0, 1),
                self._tensor(np.repeat(cells, time, axis=0)),
                relations.flatten(0, 1),
                tasks,
            ).view(batch, time, *stream.grid, -1)
        return painted

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.worst_misfit)
