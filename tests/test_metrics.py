import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from vitac_wm.metrics import FrameScores, ssim


def test_psnr_comes_from_the_pooled_error():
    scores, real = FrameScores(), np.full((1, 16, 16, 3), 100, np.uint8)
    scores.add(real, real)
    scores.add(real + 10, real)
    assert scores.report()["psnr"] == pytest.approx(10 * np.log10(255**2 / 50))


def test_ssim_follows_the_papers_formula():
    rng = np.random.default_rng(0)
    a = rng.integers(50, 200, (32, 40, 3)).astype(float)
    b = (0.7 * a + rng.normal(20, 10, a.shape)).round()

    def mean(x):
        return gaussian_filter(x, (1.5, 1.5, 0), radius=(5, 5, 0))[5:-5, 5:-5]

    c1, c2, ma, mb = 2.55**2, 7.65**2, mean(a), mean(b)
    luminance = (2 * ma * mb + c1) / (ma**2 + mb**2 + c1)
    structure = (2 * (mean(a * b) - ma * mb) + c2) / (
        mean(a * a) - ma**2 + mean(b * b) - mb**2 + c2
    )
    assert ssim(a, b) == pytest.approx((luminance * structure).mean(), abs=1e-4)


def test_iou_pools_counts_and_changed_iou_ignores_what_stayed():
    scores, first = FrameScores(), np.array([1, 1, 0, 0, 0], bool)
    assert scores.iou("contact") is None
    scores.add_contact(np.array([[1, 1, 1, 0, 0]], bool), np.array([[1, 0, 1, 1, 0]], bool), first)
    assert (scores.iou("contact"), scores.iou("changed_contact")) == (2 / 4, 1 / 3)
