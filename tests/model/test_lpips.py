import os
import subprocess
import sys

import pytest

from samples import write_sample
from vitac_wm.evaluation.score import score

CHECK = """
import numpy as np
from vitac_wm.evaluation.perceptual import load_lpips
rng = np.random.default_rng(0)
plain = np.kron(rng.integers(40, 215, (1, 4, 4, 3)), np.ones((1, 16, 16, 1))).astype(np.uint8)
noisy = (plain + rng.integers(-30, 30, plain.shape)).astype(np.uint8)
distance = load_lpips()
print(*(distance(plain, other)[0] for other in (plain, plain + 17, noisy)))
"""


def test_without_its_package_lpips_is_null_and_says_why(model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lpips", None)
    scores = score(model, write_sample(tmp_path))
    assert scores["streams"]["main"]["model"]["lpips"] is None
    assert ".[lpips]" in scores["lpips_note"]


@pytest.mark.long
def test_lpips_minds_noise_more_than_brightness_of_the_same_squared_error(tmp_path):
    install = "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path
    subprocess.run([sys.executable, *install, "lpips==0.1.4", "torchvision==0.28.0"], check=True)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", CHECK], env=environment)
    same, brighter, noisy = map(float, printed.split())
    assert same == 0 and 5 * brighter < noisy < 1
