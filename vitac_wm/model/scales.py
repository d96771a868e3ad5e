"""The means and spreads that bring the model's inputs and targets to a size of about one."""

import torch
from torch import Tensor, nn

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

    def share_clipped(self, values: Tensor) -> float:
        """Of the rows, in the worst dimension."""
        beyond = self(values).abs() > LARGEST_STANDARD_VALUE
        return float(beyond.flatten(0, -2).float().mean(0).max())


class Scales(nn.ModuleDict):
    def __getitem__(self, name: str) -> Standardiser:
        scale = super().__getitem__(name)
        assert isinstance(scale, Standardiser)
        return scale
