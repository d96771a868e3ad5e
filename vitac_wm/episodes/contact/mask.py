"""The contact mask, and the reference that it compares against. Levels run from 0 to 255."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import Box, Size, fit_image, fit_intrinsics, size_of

# The method's own threshold. Below it, a model's blur or a codec's error would count as touch.
MIN_THRESHOLD = 8.0
# Gaussian noise in three channels passes five times its lower quartile in one pixel of a million.
PEAK_PER_QUARTILE = 5.0
MAX_MEDIAN_PER_QUARTILE = 2.0  # 1.4 for such noise
MARGIN = 1.5
MIN_SMOOTHING_PX = 3
SMOOTHINGS_PER_SIDE = 64
_SUM_OF_CHANNELS = np.ones((1, 3), np.float32)


@dataclass(frozen=True, eq=False)
class Reference:
    """One sensor's untouched image (RGB uint8), and how far from it a pixel counts as touched."""

    image: np.ndarray
    threshold: float = MIN_THRESHOLD
    smoothing_px: int = MIN_SMOOTHING_PX

    @classmethod
    def measure(
        cls, untouched: Iterable[np.ndarray] | np.ndarray, pressed: Iterable[np.ndarray] = ()
    ) -> "Reference":
        """From one or more untouched frames, whose scatter is the sensor's noise.

        `pressed` are frames from other times, touched anywhere. Where a press stands out from
        the rest of the gel, the rest shows the sensor's drift.
        """
        single = isinstance(untouched, np.ndarray) and untouched.ndim == 3
        frames = np.array([untouched] if single else list(untouched))
        if frames.ndim != 4 or frames.shape[-1] != 3 or not frames.size:
            raise VitacError("a reference needs untouched RGB frames of shape (height, width, 3)")
        image = frames.mean(axis=0, dtype=np.float32).round().astype(np.uint8)
        smoothing_px = _odd_smoothing(min(size_of(image)) / SMOOTHINGS_PER_SIDE)
        return cls(image, MIN_THRESHOLD, smoothing_px).allowing(frames, pressed)

    def allowing(
        self, untouched: Iterable[np.ndarray], pressed: Iterable[np.ndarray] = ()
    ) -> "Reference":
        """With the threshold raised above the noise and drift that these frames show."""
        levels = [_quiet_level(self.distance(frame)) for frame in untouched]
        distances = filter(_is_mostly_free, map(self.distance, pressed))
        if drifts := list(map(background_peak, distances)):
            levels.append(float(np.median(drifts)))
        return replace(self, threshold=max([self.threshold, *levels]))

    def fit(self, size: Size, crop: Box | None = None) -> "Reference":
        """The reference for frames that went through `fit_image` with the same arguments."""
        # Smoothing spans at least as much gel as before, so noise is no larger, and drift is the
        # same at any size: the threshold holds.
        scale = fit_intrinsics(np.eye(3), size_of(self.image), size, crop)[0, 0]
        image = fit_image(self.image, size, crop)
        return Reference(image, self.threshold, _odd_smoothing(self.smoothing_px * scale))

    def distance(self, frame: np.ndarray) -> np.ndarray:
        """Each pixel's RGB distance from the untouched image, after smoothing."""
        if frame.shape != self.image.shape:
            raise VitacError(
                f"a tactile image of shape {frame.shape} does not match its reference of shape "
                f"{self.image.shape}; use reference.fit(size)"
            )
        # Smoothing the signed difference lets noise cancel, and much of a marker's shift too.
        change = np.subtract(frame, self.image, dtype=np.float32)
        smooth = cv2.blur(change, (self.smoothing_px, self.smoothing_px))
        # In place: for a large picture, fresh memory costs more than the arithmetic.
        squares = cv2.transform(np.square(smooth, out=smooth), _SUM_OF_CHANNELS)
        return np.sqrt(squares, out=squares)


def contact_mask(image: np.ndarray, reference: Reference) -> np.ndarray:
    """(..., height, width, 3) RGB levels, of any number type, to (..., height, width) booleans."""
    mask = np.empty(image.shape[:-1], bool)
    for index in np.ndindex(image.shape[:-3]):
        mask[index] = reference.distance(image[index]) > reference.threshold
    return mask


def background_peak(distance: np.ndarray) -> float:
    """The most that noise and drift can explain, judged by the quietest quarter of the gel."""
    return PEAK_PER_QUARTILE * float(np.quantile(distance[::2, ::2], 0.25))


def _is_mostly_free(distance: np.ndarray) -> bool:
    """A press stands out, and over half the gel is alike. A broad one is no measure of drift."""
    quartile, median = np.quantile(distance[::2, ::2], (0.25, 0.5))
    stands_out = distance.max() > MARGIN * PEAK_PER_QUARTILE * quartile
    return bool(stands_out and median < MAX_MEDIAN_PER_QUARTILE * quartile)


def _quiet_level(distance: np.ndarray) -> float:
    # An even change, as of exposure, peaks far below what its quartile suggests.
    return min(background_peak(distance), MARGIN * float(distance.max()))


def _odd_smoothing(width_px: float) -> int:
    return max(MIN_SMOOTHING_PX, round(width_px) | 1)
