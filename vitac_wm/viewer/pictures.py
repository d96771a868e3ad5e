"""Frames as the page shows them: shrunk, with contact in red, and a row's side by side."""

from collections.abc import Mapping
from functools import lru_cache

import cv2
import numpy as np

from vitac_wm.episodes.contact import Reference, contact_mask
from vitac_wm.geometry.images import Box, Size, fit_image, size_of

LONGEST_SIDE = 640
RED = np.array([[[255, 32, 48]]], np.uint8)
RED_SHARE = 0.4
# A codec's blocks are this wide, so with tiles that start on one, none bleeds into the next.
BLOCK_PX = 16
# Below this, colour is kept at half the resolution, which takes half the time.
FULL_COLOUR_QUALITY = 90
_JPEG_444 = cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444


def shown_size(size: Size, longest_side: int = LONGEST_SIDE) -> Size:
    scale = min(1.0, longest_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def with_contact(image: np.ndarray, reference: Reference | None) -> np.ndarray:
    """Contact is tinted and outlined, so the imprint still shows. The reference is of any size."""
    if reference is None:
        return image
    mask = contact_mask(image, _fitted(reference, size_of(image))).view(np.uint8)
    left, top, width, height = cv2.boundingRect(mask)
    if not width:
        return image
    marked, near = image.copy(), np.s_[top : top + height, left : left + width]
    red = cv2.repeat(RED, height, width)
    tinted = cv2.addWeighted(red, RED_SHARE, image[near], 1 - RED_SHARE, 0)
    cv2.copyTo(red, mask[near], marked[near])
    cv2.copyTo(tinted, cv2.erode(mask, np.ones((3, 3), np.uint8))[near], marked[near])
    return marked


@lru_cache(maxsize=16)
def _fitted(reference: Reference, size: Size) -> Reference:
    return reference.fit(size)


def error_of(imagined: np.ndarray, real: np.ndarray) -> float:
    """The root mean square difference, in grey levels, at the imagined picture's size."""
    return cv2.norm(imagined, fit_image(real, size_of(imagined))) / float(np.sqrt(imagined.size))


def jpeg(image: np.ndarray, quality: int = 92) -> bytes:
    options = cv2.IMWRITE_JPEG_QUALITY, quality, *_JPEG_444 * (quality >= FULL_COLOUR_QUALITY)
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1].tobytes()


class Strip:
    """One step of a row as one picture, so that its streams cannot fall out of step."""

    def __init__(self, sizes: Mapping[str, Size], longest_side: int = LONGEST_SIDE) -> None:
        self.boxes: dict[str, Box] = {}
        left = 0
        for role, size in sizes.items():
            width, height = shown_size(size, longest_side)
            self.boxes[role] = left, 0, width, height
            left += _in_blocks(width)
        tallest = max((height for *_, height in self.boxes.values()), default=1)
        self.size = max(left, BLOCK_PX), _in_blocks(tallest)

    def draw(
        self, images: Mapping[str, np.ndarray], references: Mapping[str, Reference | None]
    ) -> np.ndarray:
        canvas = np.zeros((self.size[1], self.size[0], 3), np.uint8)
        for role, (left, _, width, height) in self.boxes.items():
            if role in images:
                tile = with_contact(fit_image(images[role], (width, height)), references.get(role))
                canvas[:height, left : left + width] = tile
        return canvas


def _in_blocks(pixels: int) -> int:
    return -(-pixels // BLOCK_PX) * BLOCK_PX
