"""The Wan2.1 video VAE, with the interface of our own autoencoder."""

from pathlib import Path

import torch
from torch import Tensor, nn

from vitac_wm.errors import VitacError
from vitac_wm.model.config import FRAMES_PER_LATENT


class WanAutoencoder(nn.Module):
    """1 + 4k frames make 1 + k latents. Only the first of those stands for a frame alone."""

    frames_per_latent = FRAMES_PER_LATENT
    mean: Tensor
    spread: Tensor

    def __init__(self, channels: int, width: int) -> None:
        from diffusers import AutoencoderKLWan

        super().__init__()
        self.vae = AutoencoderKLWan(base_dim=width, z_dim=channels)
        for name, key in (("mean", "latents_mean"), ("spread", "latents_std")):
            self.register_buffer(name, torch.tensor(self.vae.config[key][:channels]))

    def load(self, source: str) -> None:
        """From NVIDIA's `tokenizer.pth`, or a diffusers pipeline's folder or name on the hub."""
        from diffusers.loaders.single_file_utils import convert_wan_vae_to_diffusers

        try:
            if Path(source).is_file():
                original = torch.load(source, map_location="cpu", weights_only=True)
                weights = convert_wan_vae_to_diffusers(original)
            else:
                found = type(self.vae).from_pretrained(
                    source, subfolder="vae", use_safetensors=True
                )
                weights = found.state_dict()
            self.vae.load_state_dict(weights)
        except Exception as error:
            reason = " ".join(str(error).split())[:200]
            raise VitacError(f"cannot load the Wan2.1 VAE from {source}: {reason}") from None

    def encode(self, images: Tensor) -> Tensor:
        """(batch, time, height, width, 3)."""
        posterior = self.vae.encode(images.movedim(-1, 1) / 127.5 - 1).latent_dist
        return (posterior.mode().movedim(1, -1).float() - self.mean) / self.spread

    def decode(self, latents: Tensor) -> Tensor:
        video = self.vae.decode((latents * self.spread + self.mean).movedim(-1, 1)).sample
        return (video.movedim(1, -1).float() + 1) * 127.5
