"""A small convolutional autoencoder: each frame on its own, eight times smaller a side."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Convolution(nn.Module):
    """Its kernel is kept as a matrix, which Muon needs, and which is channels-last as it lies."""

    def __init__(self, inputs: int, outputs: int, side: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.linear = nn.Linear(side * side * inputs, outputs)
        self.side, self.stride = side, stride

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.linear.weight.unflatten(1, (self.side, self.side, -1)).permute(0, 3, 1, 2)
        return F.conv2d(
            x, kernel, self.linear.bias, self.stride, (self.side - self.stride + 1) // 2
        )


class Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(nn.SiLU(), Convolution(width, width), nn.SiLU(), Convolution(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Autoencoder(nn.Module):
    """Images are (..., height, width, 3) in levels from 0 to 255; latents are (..., h, w, c)."""

    frames_per_latent = 1

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.PixelUnshuffle(4),
            Convolution(48, width),
            nn.SiLU(),
            Convolution(width, 2 * width, stride=2),
            Residual(2 * width),
            Convolution(2 * width, channels, side=1),
        )
        self.decoder = nn.Sequential(
            Convolution(channels, 2 * width),
            Residual(2 * width),
            Residual(2 * width),
            Convolution(2 * width, 4 * width, side=1),
            nn.PixelShuffle(2),
            Residual(width),
            Convolution(width, 48),
            nn.PixelShuffle(4),
        )

    def encode(self, images: Tensor) -> Tensor:
        return _on_frames(self.encoder, images / 64.0 - 2)

    def decode(self, latents: Tensor) -> Tensor:
        return (_on_frames(self.decoder, latents) + 2) * 64


def _on_frames(network: nn.Module, frames: Tensor) -> Tensor:
    result = network(frames.flatten(0, -4).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    return result.unflatten(0, frames.shape[:-3]).to(torch.float32)
