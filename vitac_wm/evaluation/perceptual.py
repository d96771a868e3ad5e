"""LPIPS (Zhang et al., 2018) with VGG16: the authors' package, and torchvision's weights."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from safetensors.torch import load_file

from vitac_wm.errors import VitacError, install_hint
from vitac_wm.model.hardware import best_device

#: timm's copy of torchvision's VGG16, as safetensors. The download is 550 MB.
BACKBONE = "timm/vgg16.tv_in1k"

#: From two (frames, h, w, 3) arrays of levels, each pair's distance.
Distance = Callable[[np.ndarray, np.ndarray], np.ndarray]


class NoLpips(VitacError):
    """Says why not."""


def load_lpips() -> Distance:
    try:
        import lpips
        from huggingface_hub import hf_hub_download
    except ModuleNotFoundError:
        raise NoLpips(f"it needs the lpips package; {install_hint('lpips')}") from None
    try:
        weights = load_file(hf_hub_download(BACKBONE, "model.safetensors"))
    except Exception as error:
        raise NoLpips(f"{BACKBONE} cannot be had from the hub ({type(error).__name__})") from None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about how it calls torchvision
        network = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
    # Its slices keep torchvision's layer numbers.
    names = network.net.state_dict()
    network.net.load_state_dict({n: weights[f"features.{n.partition('.')[2]}"] for n in names})
    network.to(best_device())

    @torch.no_grad()
    def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        pair = (torch.tensor(x, device=best_device()).movedim(-1, 1) for x in (first, second))
        return network(*(levels / 127.5 - 1 for levels in pair)).flatten().cpu().numpy()

    return distance
