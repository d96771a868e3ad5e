"""Foresees how the hand follows its commands among a task's things: free, holding, or jammed.

It takes a few numbers a step, and so learns from a hundred times as many windows a second as the
transformer. Its loss is the absolute error: a peg then goes in or jams, and never half of each.
"""

import numpy as np
import torch
from torch import Tensor, nn

from vitac_wm.geometry import poses
from vitac_wm.model import hardware, landmarks

WIDTH = 160
#: Of `motion.state_changes`, all but the joints; and the size of an error that matters in each.
FORESEEN = np.r_[0:7, 14:20]
UNITS = np.repeat([0.002, 0.02, 0.004, 6.0, 0.6], [3, 3, 1, 3, 3])
FEATURES = landmarks.RELATIONS_SIZE + 27
#: The signs of x, y and z. Most tasks are nearly their own mirror images, so these teach too.
MIRRORS = np.array([(1, 1, 1), (-1, 1, 1), (1, -1, 1), (-1, -1, 1)])
_FORCES = np.s_[..., 7:]


class Mover(nn.Module):
    def __init__(self, tasks: int) -> None:
        super().__init__()
        self.tasks = nn.Parameter(0.3 * torch.randn(tasks, 1, WIDTH))
        # What sets a task's mirror images apart from it. Outside training it is the first.
        self.mirrors = nn.Parameter(torch.zeros(tasks, len(MIRRORS), WIDTH))
        self.read = nn.Linear(FEATURES, WIDTH)
        self.think = nn.Sequential(nn.SiLU(), nn.Linear(WIDTH, 2 * WIDTH), nn.GLU())
        self.recall = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.out = nn.Sequential(
            nn.Linear(2 * WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, len(UNITS))
        )

    def forward(
        self,
        layouts: np.ndarray,
        now: np.ndarray,
        commands: np.ndarray,
        expected: np.ndarray,
        mirrors: np.ndarray | None = None,
    ) -> Tensor:
        """(batch, horizon, FORESEEN) changes. `expected` is the path if nothing were in the way."""

        def tensor(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).to(self.tasks)

        targets, path = commands["base_T_tool"], expected["base_T_tool"]
        lag = _twists(poses.invert(targets) @ path)
        stride = _twists(poses.invert(targets[:, [0, *range(targets.shape[1] - 1)]]) @ targets)
        # In the hand's frame, so that it need not know which way the hand points.
        turned = now["base_T_tool"][:, :3, :3]
        wrench = (np.nan_to_num(now["wrench"]).reshape(-1, 2, 3) @ turned).reshape(-1, 6)
        first = np.column_stack([lag[:, 0] / UNITS[:6], now["gripper_m"] * 50, wrench / UNITS[7:]])
        parts = (
            landmarks.relations(layouts, commands, expected, nearby_only=True),
            lag / UNITS[:6] / 3,
            stride / UNITS[:6] / 3,
            np.arcsinh(first)[:, None].repeat(targets.shape[1], axis=1),
            np.diff(commands["gripper_m"], prepend=commands["gripper_m"][:, :1]) * 100,
            np.clip((commands["gripper_m"] - now["gripper_m"][:, None]) * 50, -2, 2),
        )
        tasks = layouts["task"].tolist()
        told = self.tasks[tasks] + self.mirrors[tasks, 0 if mirrors is None else mirrors][:, None]
        with hardware.mixed_precision(told.device):
            x = self.think(self.read(tensor(np.dstack(parts))) + told)
            hidden = self.out[:-1](torch.cat([x, self.recall(x)[0].to(x)], dim=-1))
        found = self.out[-1](hidden[:, 1:].float()) * tensor(3 * UNITS)
        forces = found[_FORCES].unflatten(-1, (2, 3)) @ tensor(turned).mT[:, None]
        return torch.cat(
            [found[..., :6] + tensor(lag[:, 1:]), found[..., 6:7], forces.flatten(-2)], -1
        )


def mirrored(records: np.ndarray, mirrors: np.ndarray) -> np.ndarray:
    """A batch of layouts, states or commands, each row in its one of MIRRORS."""
    images, signs = records.copy(), MIRRORS[mirrors]
    whole = np.column_stack([signs, np.ones(len(signs))])
    for name in records.dtype.names or ():
        if name.startswith("base_T_"):
            images[name] = np.einsum("b...ij,bi,bj->b...ij", records[name], whole, whole)
        elif name == "wrench":
            both = np.hstack([signs, signs * signs.prod(1, keepdims=True)])
            images[name] = np.einsum("b...i,bi->b...i", records[name], both)
    return images


def _twists(moves: np.ndarray) -> np.ndarray:
    return np.concatenate([moves[..., :3, 3], landmarks.small_turns(moves)], axis=-1)
