import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from vitac_wm.metrics import FrameScores, frame_sums, intervals_of, scores_of, ssim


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
    frames = np.zeros((1, 16, 16, 3), np.uint8)
    assert scores_of(frame_sums(frames, frames), tactile=True)["contact_iou"] is None
    guess, truth, first = np.array([[1, 1, 1, 0, 0], [1, 0, 1, 1, 0], [1, 1, 0, 0, 0]], bool)
    sums = frame_sums(frames, frames, (guess[None, None], truth[None, None], first[None]))
    scores = scores_of(sums, tactile=True)
    assert (scores["contact_iou"], scores["changed_contact_iou"]) == (2 / 4, 1 / 3)


def test_intervals_are_over_episodes_and_as_wide_as_the_standard_error_says():
    rng, real = np.random.default_rng(0), np.zeros((1, 16, 16, 3), np.uint8)
    by_episode = np.concatenate([frame_sums(real, real)] * 100)
    by_episode[:, 2] = rng.normal(0.8, 0.05, 100)
    low, high = intervals_of(by_episode)["ssim"]
    assert high - low == pytest.approx(2 * 1.96 * 0.005, rel=0.2)
    assert intervals_of(by_episode[:1])["ssim"] is None
