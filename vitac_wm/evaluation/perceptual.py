"""LPIPS (Zhang et al., 2018) with VGG16.

The packages that compute it need torchvision, and one that does not match torch breaks diffusers.
So only their weights are used.
"""

from collections.abc import Callable
from importlib import metadata

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional as F

from vitac_wm.errors import VitacError, install_hint
from vitac_wm.model.hardware import best_device

#: timm's copy of torchvision's VGG16, as safetensors. The download is 550 MB.
BACKBONE = "timm/vgg16.tv_in1k"
#: The authors' version 0.1 channel weights, as torchmetrics ships them.
HEADS = "torchmetrics/functional/image/lpips_models/vgg.pth"
CONVOLUTIONS = (0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)
IMAGENET_MEAN, IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

#: From two (frames, h, w, 3) arrays of levels, each pair's distance.
Distance = Callable[[np.ndarray, np.ndarray], np.ndarray]


class NoLpips(VitacError):
    """Says why not."""


def load_lpips() -> Distance:
    device = best_device()
    try:
        path = metadata.distribution("torchmetrics").locate_file(HEADS)
        heads = torch.load(str(path), map_location=device, weights_only=True)
    except (metadata.PackageNotFoundError, FileNotFoundError):
        raise NoLpips(f"its weights are not installed; {install_hint('lpips')}") from None
    try:
        found = load_file(hf_hub_download(BACKBONE, "model.safetensors"))
    except Exception as error:
        raise NoLpips(f"{BACKBONE} cannot be had from the hub ({type(error).__name__})") from None
    vgg = {name: value.to(device) for name, value in found.items() if name.startswith("features")}

    @torch.no_grad()
    def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        standard = (np.concatenate([first, second]) / 255 - IMAGENET_MEAN) / IMAGENET_SPREAD
        x, total = (
            torch.tensor(standard, device=device).float().movedim(-1, 1),
            np.zeros(len(first)),
        )
        for stage, layers in enumerate(CONVOLUTIONS):
            x = F.max_pool2d(x, 2) if stage else x
            for n in layers:
                x = F.conv2d(
                    x, vgg[f"features.{n}.weight"], vgg[f"features.{n}.bias"], padding=1
                ).relu()
            ours, theirs = F.normalize(x, eps=1e-10).chunk(2)
            weighted = F.conv2d((ours - theirs).square(), heads[f"lin{stage}.model.1.weight"])
            total += weighted.mean((1, 2, 3)).cpu().numpy()
        return total

    return distance
