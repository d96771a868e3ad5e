"""Where the arm is in each picture: from mask files, or from what differs from the background."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from vitac_calibration.samples import Sample, sample_picture
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import fit_image, fit_intrinsics, size_of
from vitac_wm.rig.schema import Intrinsics

MOST_PIXELS = 1280 * 720
FAINTEST_CHANGE = 8  # grey levels
_SQUARE = np.ones((3, 3), np.uint8)


class Scene:
    """The pictures as an ideal lens `k` would have taken them, at `size`."""

    def __init__(self, folder: Path, samples: Sequence[Sample], lens: Intrinsics) -> None:
        if len({sample.mask is None for sample in samples}) > 1:
            raise VitacError("give every sample a `mask`, or none")
        self._folder = folder
        self.full_size = size_of(sample_picture(folder, str(samples[0].image or samples[0].mask)))
        scale = min(1.0, np.sqrt(MOST_PIXELS / np.prod(self.full_size)))
        self.size = round(self.full_size[0] * scale), round(self.full_size[1] * scale)
        self.k = fit_intrinsics(lens.matrix, self.full_size, self.size)
        ideal = self.k, np.array(lens.distortion), np.eye(3), self.k
        self._map = cv2.initUndistortRectifyMap(*ideal, self.size, cv2.CV_32FC2)[0]
        self._inside = self._straightened(np.full(self.size[::-1], 255, np.uint8)) == 255
        self.pictures = [self._read(str(sample.image or sample.mask)) for sample in samples]
        given = (self._read(sample.mask).max(2) for sample in samples if sample.mask)
        self._given = [mask > mask.max() // 2 for mask in given]  # 0 and 1 will do too

    def _read(self, name: str) -> np.ndarray:
        picture = sample_picture(self._folder, name)
        if size_of(picture) != self.full_size:
            raise VitacError(f"{name} differs in size from the first picture")
        return self._straightened(fit_image(picture, self.size))

    def _straightened(self, picture: np.ndarray) -> np.ndarray:
        return cv2.remap(picture, self._map, None, cv2.INTER_LINEAR)

    def masks(
        self, roughly: Sequence[np.ndarray] | None = None
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Each mask, and its signed distance field: not a number where the mask is unknown."""
        found, known = self._given, self._inside
        if not found:
            background, known = self._background(roughly)
            found = [_changed(picture, background) & known for picture in self.pictures]
        unknown = grown(~(known & self._inside), 3)
        return found, [_distances(mask, unknown) for mask in found]

    def _background(self, roughly: Sequence[np.ndarray] | None) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's median over the pictures in which the arm is not near it."""
        stack, free = np.stack(self.pictures), np.zeros(self.size[::-1], int)
        for n, picture in enumerate(stack):
            near = np.zeros_like(free, bool)
            if roughly:
                near = cv2.resize(grown(roughly[n], 2).view(np.uint8), self.size) > 0
            picture[near] = 255
            free += ~near
        stack.sort(axis=0, kind="stable")
        middle = (np.maximum(free - 1, 0) // 2)[None, ..., None]
        return np.take_along_axis(stack, middle, 0)[0], free > 0


def _changed(picture: np.ndarray, background: np.ndarray) -> np.ndarray:
    blurred = (cv2.blur(image, (3, 3)) for image in (picture, background))
    change = np.maximum.reduce(cv2.split(cv2.absdiff(*blurred)))
    # An edge is where the change is half of its height nearby, whatever the contrast.
    floor = max(FAINTEST_CHANGE, 4 * np.median(change[::8, ::8]))
    mask = (change > floor) & (change > cv2.dilate(change, _SQUARE, iterations=2) // 2)
    mask |= ~grown(change <= floor, 2)
    return grown(~grown(~mask, 1), 1)


def grown(mask: np.ndarray, pixels: int) -> np.ndarray:
    return cv2.dilate(mask.astype(np.uint8), _SQUARE, iterations=pixels) > 0


def _distances(mask: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    inside, outside = (
        cv2.distanceTransform(m.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
        for m in (mask, ~mask)
    )
    field = cv2.GaussianBlur(np.where(mask, 0.5 - inside, outside - 0.5).clip(-999, 999), (0, 0), 1)
    field[unknown] = np.nan
    return field


def read_field(field: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(n, 3): the distance at each pixel, and its slopes along x and y."""
    around = pixels[:, None] + [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1)]
    values = map_coordinates(field, around[..., ::-1].T, order=1, cval=np.nan).T
    return np.column_stack([values[:, 0], (values[:, 1:3] - values[:, 3:]) / 2])


def outline(mask: np.ndarray) -> np.ndarray:
    """The mask's outermost pixels, but not along the picture's border."""
    return mask & (
        cv2.erode(mask.astype(np.uint8), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))) == 0
    )
