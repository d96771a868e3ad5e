"""Tactile frames that tests share: a made-up gel with markers, and the real presses."""

import cv2
import numpy as np

SIZE = (48, 64)


def gel(depth=0.0, centre=(24, 32), radius=10, light=0.0, noise=1.0, rng=None):
    """A marked gel with a round dent, shaded by the dent's slope as under three lamps."""
    y, x = np.mgrid[: SIZE[1], : SIZE[0]]
    image = np.dstack([110 + x * 0.4, 130 - y * 0.3, 140 + 0 * x]) + light
    dent = depth * np.clip(1 - ((x - centre[0]) ** 2 + (y - centre[1]) ** 2) / radius**2, 0, 1)
    down, across = np.gradient(dent)
    image += 4 * np.dstack([across, down, -across - down]) - 0.3 * dent[..., None]
    image[(x % 8 >= 6) & (y % 8 >= 6)] *= 0.3
    image += (rng or np.random.default_rng(0)).normal(0, noise, image.shape)
    return image.round().clip(0, 255).astype(np.uint8)


def taxim(real_data):
    """The untouched frame, the presses, and each pixel's distance from its press, in radii."""
    pack = np.load(real_data / "taxim_calibration" / "dataPack_small.npz")
    pixels = np.dstack(np.mgrid[:120, :160][::-1])
    away = np.linalg.norm(pixels - pack["touch_center"][:, None, None], axis=-1)
    radii = away / pack["touch_radius"][:, None, None]
    return pack["f0"][..., ::-1].copy(), pack["imgs"][..., ::-1].copy(), radii


def gelsight_mini(real_data):
    folder = real_data / "gelsight_mini_stills"
    paths = [folder / "background.png", *sorted(folder.glob("*/*/gelsight.png"))]
    frames = np.array([cv2.imread(str(path))[..., ::-1] for path in paths])
    return frames[0], frames[1:]
