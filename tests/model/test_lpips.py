import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from samples import write_sample
from vitac_wm.evaluation import perceptual
from vitac_wm.evaluation.score import score


def test_without_its_weights_lpips_is_null_and_says_why(model, tmp_path, monkeypatch):
    monkeypatch.setattr(perceptual, "HEADS", "absent.pth")
    scores = score(model, write_sample(tmp_path))
    assert scores["streams"]["main"]["model"]["lpips"] is None
    assert "[lpips]" in scores["lpips_note"]


def vgg16(pretrained):
    """In place of torchvision's, which is all that the authors' package takes from it."""
    layers, before = [], 3
    for stage in [64] * 2, [128] * 2, [256] * 3, [512] * 3, [512] * 3:
        for width in stage:
            layers += torch.nn.Conv2d(before, width, 3, padding=1), torch.nn.ReLU()
            before = width
        layers.append(torch.nn.MaxPool2d(2))
    network = torch.nn.ModuleDict({"features": torch.nn.Sequential(*layers)})
    weights = load_file(hf_hub_download(perceptual.BACKBONE, "model.safetensors"))
    assert not network.load_state_dict(weights, strict=False).missing_keys
    return network


@pytest.mark.long
def test_lpips_equals_its_authors_package(tmp_path, monkeypatch):
    install = "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path
    subprocess.run([sys.executable, *install, "lpips==0.1.4", "torchmetrics"], check=True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(
        sys.modules, "torchvision", SimpleNamespace(models=SimpleNamespace(vgg16=vgg16))
    )
    import lpips

    rng = np.random.default_rng(0)
    plain = np.kron(rng.integers(40, 215, (2, 4, 6, 3)), np.ones((1, 16, 16, 1))).astype(np.uint8)
    noisy = (plain + rng.integers(-30, 30, plain.shape)).astype(np.uint8)
    theirs = lpips.LPIPS(net="vgg")(
        *(torch.tensor(x).movedim(-1, 1) / 127.5 - 1 for x in (plain, noisy))
    )
    assert theirs.min() > 0.1
    assert perceptual.load_lpips()(plain, noisy) == pytest.approx(
        theirs.flatten().tolist(), abs=1e-4
    )
