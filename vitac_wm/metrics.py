"""Image scores, pooled over all the frames that they are given."""

import math
from dataclasses import dataclass, field

import cv2
import numpy as np

_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
#: What is summed over frames. Every score is a ratio of two of these.
SUMS = (
    *("frames", "squared_error", "ssim", "lpips_frames", "lpips"),
    *("contact_both", "contact_either", "changed_contact_both", "changed_contact_either"),
)
_RATIOS = {
    "psnr": ("squared_error", "frames"),
    "ssim": ("ssim", "frames"),
    "lpips": ("lpips", "lpips_frames"),
    "contact_iou": ("contact_both", "contact_either"),
    "changed_contact_iou": ("changed_contact_both", "changed_contact_either"),
}


def psnr(mean_squared_error: float) -> float:
    """In dB, for levels from 0 to 255. Equal images give 100, since JSON has no infinity."""
    return 10 * math.log10(255**2 / max(mean_squared_error, 255**2 * 1e-10))


def ssim(first: np.ndarray, second: np.ndarray) -> float:
    """Wang et al. (2004): an 11-pixel Gaussian window of σ 1.5, meaned over the channels."""
    a, b = first.astype(np.float32), second.astype(np.float32)
    mean_a, mean_b, squares, products = (
        cv2.GaussianBlur(values, (11, 11), 1.5)[5:-5, 5:-5]
        for values in (a, b, a * a + b * b, a * b)
    )
    both, each = mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
    scores = (
        (2 * both + _C1) * (2 * (products - both) + _C2) / ((each + _C1) * (squares - each + _C2))
    )
    return float(scores.mean())


def frame_sums(
    predicted: np.ndarray,
    real: np.ndarray,
    contact: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None,
) -> np.ndarray:
    """(frames, SUMS), for (frames, height, width, 3) pictures.

    `contact` is the predicted masks, the real ones, and that of the window's first frame: a pixel
    has changed where it differs from that.
    """
    sums = np.zeros((len(real), len(SUMS)))
    for row, guess, truth in zip(sums, predicted, real, strict=True):
        row[:3] = 1, cv2.norm(guess, truth, cv2.NORM_L2SQR) / truth.size, ssim(guess, truth)
    if contact:
        for name, before in (("contact", False), ("changed_contact", contact[2])):
            guess, truth = contact[0] != before, contact[1] != before
            sums[:, SUMS.index(f"{name}_both")] = np.count_nonzero(guess & truth, axis=(1, 2))
            sums[:, SUMS.index(f"{name}_either")] = np.count_nonzero(guess | truth, axis=(1, 2))
    return sums


def scores_of(sums: np.ndarray, tactile: bool = False) -> dict[str, float | None]:
    """Pools (..., SUMS). A score that nothing was counted for is None."""
    total = dict(zip(SUMS, sums.reshape(-1, len(SUMS)).sum(0).tolist(), strict=True))
    scores = {
        name: total[part] / total[whole] if total[whole] else None
        for name, (part, whole) in _RATIOS.items()
        if tactile or "contact" not in name
    }
    return scores | {"psnr": None if scores["psnr"] is None else psnr(scores["psnr"])}


def intervals_of(
    by_episode: np.ndarray, tactile: bool = False, draws: int = 500
) -> dict[str, list[float] | None]:
    """95% bootstrap intervals over episodes, from (episodes, SUMS)."""
    counted = by_episode[by_episode[:, 0] > 0]
    if len(counted) < 2:
        return dict.fromkeys(scores_of(counted, tactile))
    odds = np.full(len(counted), 1 / len(counted))
    totals = np.random.default_rng(0).multinomial(len(counted), odds, draws) @ counted
    drawn = [scores_of(total, tactile) for total in totals]
    found = {name: [d[name] for d in drawn if d[name] is not None] for name in drawn[0]}
    return {
        name: np.quantile(np.array(values), (0.025, 0.975)).tolist() if values else None
        for name, values in found.items()
    }


@dataclass
class FrameScores:
    """A running total."""

    sums: np.ndarray = field(default_factory=lambda: np.zeros(len(SUMS)))

    def add(self, predicted: np.ndarray, real: np.ndarray) -> None:
        self.sums += frame_sums(predicted, real).sum(0)

    def report(self) -> dict[str, float | None]:
        return scores_of(self.sums)
