"""How a tactile sensor looks: the colour of its gel for a given indentation and shear."""

from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import cv2
import numpy as np

from vitac_wm.errors import VitacError, unknown
from vitac_wm.files import replacing
from vitac_wm.geometry.images import Size

LOOK_VERSION = 1
SURFACE_TERMS = 8  # see `surface_terms`
PLACE_TERMS = 6  # see `place_terms`


@dataclass(frozen=True, eq=False)
class Look:
    """Colour is the background, plus surface terms × place terms × `shading`."""

    background: np.ndarray  # RGB of any size, stretched over the gel
    shading: np.ndarray  # (PLACE_TERMS, SURFACE_TERMS, 3)
    smoothing_m: float  # how far the gel spreads an edge
    marker_pitch_m: float = 0.0  # none at 0

    def save(self, path: str | Path) -> None:
        with replacing(Path(path)) as file:
            np.savez_compressed(file, version=LOOK_VERSION, **vars(self))


def load_look(name: str) -> Look:
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    if not Path(name).is_file():
        raise unknown("look", name, [*_BUILT_IN, "a fitted look's file"])
    try:
        with np.load(name) as file:
            if file["version"] > LOOK_VERSION:
                raise VitacError(f"{name} is from a newer ViTac; upgrade to read it")
            lengths = float(file["smoothing_m"]), float(file["marker_pitch_m"])
            return Look(file["background"], file["shading"], *lengths)
    except (ValueError, KeyError, TypeError, EOFError, BadZipFile):
        raise VitacError(f"{name} is no look; `vitac fit-look` makes one") from None


def _lit(corners: list, lights: list, glow: tuple, smoothing_m: float, pitch_m: float) -> Look:
    """A look with one coloured light on each side: `lights` is RGB for a slope in x, and in y."""
    shading = np.zeros((PLACE_TERMS, SURFACE_TERMS, 3), np.float32)
    shading[0, :2], shading[0, 2:4], shading[0, 5] = lights, -25, glow
    background = cv2.resize(np.array(corners, np.float32), (32, 32), interpolation=cv2.INTER_CUBIC)
    return Look(background, shading, smoothing_m, pitch_m)


_BUILT_IN = {
    "xense": _lit(
        [[(138, 140, 160), (128, 150, 158)], [(156, 140, 146), (140, 152, 142)]],
        [(85, -75, 0), (40, 35, -95)],
        (-12, 16, 42),
        0.0007,
        0.004,
    ),
    "gelsight": _lit(
        [[(84, 140, 132), (118, 128, 116)], [(78, 112, 156), (112, 104, 138)]],
        [(-120, 30, 45), (-10, 105, -105)],
        (34, 14, 4),
        0.0004,
        0.0,
    ),
}


def surface_terms(pressed_m: np.ndarray, pixel_m: np.ndarray, smoothing_m: float) -> np.ndarray:
    """(height, width, SURFACE_TERMS): the normal's tilt and its products, and the depth in mm."""
    sigma_x, sigma_y = smoothing_m / pixel_m
    surface = cv2.GaussianBlur(pressed_m, (0, 0), sigma_x, sigmaY=sigma_y)
    slope_x = cv2.Sobel(surface, -1, 1, 0, ksize=1, scale=0.5 / pixel_m[0])
    slope_y = cv2.Sobel(surface, -1, 0, 1, ksize=1, scale=0.5 / pixel_m[1])
    length = np.sqrt(1 + slope_x**2 + slope_y**2)
    x, y, depth = slope_x / length, slope_y / length, surface * 1000
    return cv2.merge([x, y, x * x, y * y, x * y, depth, depth * x, depth * y])


def place_terms(size: Size) -> np.ndarray:
    """(height, width, PLACE_TERMS): lights weaken and turn across the gel."""
    x, y = np.moveaxis((np.indices(size).T + 0.5) / size * 2 - 1, -1, 0)
    return np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], axis=-1).astype(np.float32)


class Painter:
    """A look, prepared for one image size."""

    def __init__(self, look: Look, size: Size, gel_m: tuple[float, float]) -> None:
        self._look, self._pixel_m = look, np.divide(gel_m, size)
        self._background = cv2.resize(look.background.astype(np.float32), size)
        used = look.shading.any(axis=(1, 2))
        self._places = place_terms(size)[..., used]
        self._shading = np.hstack(list(look.shading[used])).astype(np.float32)
        self._pixels = np.indices(size, np.float32).T.copy()
        self._markers = None
        if pitch := look.marker_pitch_m:
            off_centre = ((self._pixels + 0.5) * self._pixel_m % pitch - pitch / 2) / pitch
            dots = np.exp(-(((off_centre**2).sum(-1) / 0.19**2) ** 2))
            self._markers = (1 - 0.6 * dots).astype(np.float32)

    def paint(self, pressed_m: np.ndarray, shear_m: np.ndarray | None = None) -> np.ndarray:
        terms = surface_terms(pressed_m, self._pixel_m, self._look.smoothing_m)
        shades = (terms.reshape(-1, SURFACE_TERMS) @ self._shading).reshape(*pressed_m.shape, -1, 3)
        colour = self._background + np.einsum("hwpc,hwp->hwc", shades, self._places)
        if (markers := self._markers) is not None:
            if shear_m is not None:
                source = self._pixels - shear_m / self._pixel_m.astype(np.float32)
                markers = cv2.remap(markers, source, None, cv2.INTER_LINEAR, None, cv2.BORDER_WRAP)
            colour *= markers[..., None]
        return (colour + 0.5).clip(0, 255).astype(np.uint8)
