"""The statistics that LeRobot normalises with, exact and over all frames."""

from collections.abc import Iterable

import cv2
import numpy as np

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
BASIC = ("min", "max", "mean", "std", "count")

Stats = dict[str, list]


def column_stats(dimensions: Iterable[np.ndarray]) -> Stats:
    """Takes one dimension's values at a time, so that a whole set need not be in memory."""
    rows, count = [], 0
    for values in (np.asarray(dimension, float) for dimension in dimensions):
        quantiles = np.quantile(values, list(QUANTILES.values()))
        rows.append([values.min(), values.max(), values.mean(), values.std(), *quantiles])
        count = len(values)
    return _named(np.transpose(rows), count)


def histogram(image: np.ndarray) -> np.ndarray:
    """(3, 256) counts, which add up over frames and episodes."""
    counts = [cv2.calcHist([image], [channel], None, [256], [0, 256]) for channel in range(3)]
    return np.reshape(counts, (3, 256)).astype(np.int64)


def image_stats(counts: np.ndarray, frames: int) -> Stats:
    """From summed histograms: levels from 0 to 1, in the shape (3, 1, 1)."""
    levels, rows = np.arange(256) / 255, []
    for channel in counts:
        shares, seen = channel / channel.sum(), levels[channel > 0]
        mean = shares @ levels
        std = np.sqrt(shares @ (levels - mean) ** 2)
        quantiles = levels[np.searchsorted(shares.cumsum(), list(QUANTILES.values()))]
        rows.append([seen[0], seen[-1], mean, std, *quantiles])
    return _named(np.transpose(rows)[..., None, None], frames)


def _named(values: np.ndarray, count: int) -> Stats:
    names = "min", "max", "mean", "std", *QUANTILES
    return dict(zip(names, values.tolist(), strict=True)) | {"count": [count]}
