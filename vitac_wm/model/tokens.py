"""Latents as the transformer's tokens, and back."""

from torch import Tensor

from vitac_wm.model.config import LATENT_STEPS

PATCH = 4  # latent pixels in a token


def to_tokens(values: Tensor, steps: int = LATENT_STEPS) -> Tensor:
    """(batch, time, h, w, c), or (batch, time, c), to (batch, steps, tokens, values)."""
    batch = len(values)
    if values.ndim == 3:
        return values.reshape(batch, steps, 1, -1)
    height, width, channels = values.shape[2:]
    patches = values.reshape(batch, steps, -1, height // 2, 2, width // 2, 2, channels)
    return patches.permute(0, 1, 3, 5, 2, 4, 6, 7).flatten(4).flatten(2, 3)


def from_tokens(tokens: Tensor, grid: tuple[int, ...], channels: int) -> Tensor:
    """The inverse of `to_tokens`. `grid` is (h, w), or empty for the state."""
    batch, steps = tokens.shape[:2]
    if grid:
        tokens = tokens.reshape(batch, steps, grid[0] // 2, grid[1] // 2, -1, 2, 2, channels)
        tokens = tokens.permute(0, 1, 4, 2, 5, 3, 6, 7)
    return tokens.reshape(batch, -1, *grid, channels)
