"""Cropping and resizing, the same for training, live input, recording and export."""

import cv2
import numpy as np

Size = tuple[int, int]  # width, height
Box = tuple[int, int, int, int]  # left, top, width, height


def size_of(image: np.ndarray) -> Size:
    return image.shape[1], image.shape[0]


def _kept_box(source: Size, size: Size, crop: Box | None) -> Box:
    """The middle of `crop` that has the shape of `size`, so that nothing is stretched."""
    left, top, width, height = crop or (0, 0, *source)
    scale = min(width / size[0], height / size[1])
    kept_width, kept_height = max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
    left, top = left + (width - kept_width) // 2, top + (height - kept_height) // 2
    return left, top, kept_width, kept_height


def fit_image(image: np.ndarray, size: Size, crop: Box | None = None) -> np.ndarray:
    left, top, width, height = _kept_box(size_of(image), size, crop)
    kept = image[top : top + height, left : left + width]
    if (width, height) == tuple(size):
        return kept
    shrinking = width > size[0]
    return cv2.resize(kept, size, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def fit_intrinsics(k: np.ndarray, source: Size, size: Size, crop: Box | None = None) -> np.ndarray:
    """The camera matrix of `fit_image`'s result. Pixel centres are at whole coordinates."""
    left, top, width, height = _kept_box(source, size, crop)
    x, y = size[0] / width, size[1] / height
    return np.array([[x, 0, x * (0.5 - left) - 0.5], [0, y, y * (0.5 - top) - 0.5], [0, 0, 1]]) @ k
