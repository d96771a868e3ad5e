"""Image scores, pooled over all the frames that they are given."""

import math
from collections import Counter
from dataclasses import dataclass, field

import cv2
import numpy as np

_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2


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


@dataclass
class FrameScores:
    """PSNR comes from the pooled squared error, and IoU from pooled counts."""

    frames: int = 0
    squared_error: float = 0.0
    similarity: float = 0.0
    pixels: Counter[str] = field(default_factory=Counter)

    def add(self, predicted: np.ndarray, real: np.ndarray) -> None:
        """Both are (frames, height, width, 3)."""
        for guess, truth in zip(predicted, real, strict=True):
            self.frames += 1
            self.squared_error += cv2.norm(guess, truth, cv2.NORM_L2SQR) / truth.size
            self.similarity += ssim(guess, truth)

    def add_contact(self, predicted: np.ndarray, real: np.ndarray, first: np.ndarray) -> None:
        """Contact masks. A pixel has changed where it differs from the window's first frame."""
        for name, before in (("contact", False), ("changed_contact", first)):
            guess, truth = predicted != before, real != before
            self.pixels[f"{name} in both"] += int((guess & truth).sum())
            self.pixels[f"{name} in either"] += int((guess | truth).sum())

    def iou(self, name: str) -> float | None:
        either = self.pixels[f"{name} in either"]
        return self.pixels[f"{name} in both"] / either if either else None

    def report(self, tactile: bool = False) -> dict[str, float | None]:
        scores = {
            "psnr": psnr(self.squared_error / self.frames),
            "ssim": self.similarity / self.frames,
        }
        names = ("contact", "changed_contact") if tactile else ()
        return {**scores, "lpips": None, **{f"{name}_iou": self.iou(name) for name in names}}
