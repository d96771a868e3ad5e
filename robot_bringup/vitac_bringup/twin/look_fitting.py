"""Fits a look to a lab's own ball presses, so that the twin's touch looks like their sensor."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from scipy.optimize import minimize

from vitac_bringup.assets import read_picture, write_picture
from vitac_bringup.twin.looks import (
    PLACE_TERMS,
    SURFACE_TERMS,
    Look,
    Painter,
    place_terms,
    surface_terms,
)
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import Size, fit_image, size_of
from vitac_wm.progress import say, track

FEWEST_PRESSES, MOST_PRESSES = 8, 300
HELD_OUT_EVERY = 4
# Shading is smooth, so it is fitted at no more than this width.
FITTED_WIDTH_PX = 160
SMOOTHING_M = 0.00025
ROUNDS = 3
FAINTEST_PRESS = 3.0  # times the picture's median difference from the background
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")


@dataclass
class FittedLook:
    """Errors are root-mean-square grey levels inside the contact of held-out presses."""

    look: Look
    error: float
    background_error: float
    #: Each held-out press above the look's rendering of it.
    picture: np.ndarray


class BallPresses:
    """The geometry of presses by one ball. A press is (column, row, contact radius) in pixels."""

    def __init__(self, size: Size, pixel_m: float, ball_m: float) -> None:
        self.size, self.pixel_m = size, pixel_m
        self.ball_px = ball_m / 2 / pixel_m
        self._columns, self._rows = np.meshgrid(*(np.arange(n, dtype=np.float32) for n in size))
        self._places = place_terms(size)

    def distance_px(self, press: np.ndarray) -> np.ndarray:
        return np.hypot(self._columns - np.float32(press[0]), self._rows - np.float32(press[1]))

    def indentation(self, press: np.ndarray) -> np.ndarray:
        rim = np.sqrt(self.ball_px**2 - min(abs(press[2]), 0.99 * self.ball_px) ** 2)
        ball = np.sqrt((self.ball_px**2 - self.distance_px(press) ** 2).clip(0))
        return ((ball - rim).clip(0) * self.pixel_m).astype(np.float32)

    def painter(self, look: Look) -> Painter:
        return Painter(look, self.size, (self.size[0] * self.pixel_m, self.size[1] * self.pixel_m))

    def fit_shading(
        self, changes: Sequence[np.ndarray], presses: Sequence[np.ndarray]
    ) -> np.ndarray:
        terms = PLACE_TERMS * SURFACE_TERMS
        normal, right = np.eye(terms), np.zeros((terms, 3))
        for change, press in zip(changes, presses, strict=True):
            near = self.distance_px(press) < 1.5 * abs(press[2])
            surface = surface_terms(self.indentation(press), np.full(2, self.pixel_m), SMOOTHING_M)
            rows = (self._places[near][:, :, None] * surface[near][:, None]).reshape(-1, terms)
            normal += rows.T @ rows
            right += rows.T @ change[near]
        return np.linalg.solve(normal, right).reshape(PLACE_TERMS, SURFACE_TERMS, 3)

    def find(self, change: np.ndarray) -> np.ndarray | None:
        """A first guess, from where the picture changes most."""
        strength = cv2.GaussianBlur(np.linalg.norm(change, axis=-1), (0, 0), self.ball_px / 6)
        if strength.max() < FAINTEST_PRESS * max(np.median(strength), 1.0):
            return None
        rows, columns = np.nonzero(strength > 0.5 * strength.max())
        radius = min(np.sqrt(len(rows) / np.pi), 0.9 * self.ball_px)
        return np.array([columns.mean(), rows.mean(), radius])

    def refine(self, painter: Painter, picture: np.ndarray, press: np.ndarray) -> np.ndarray:
        def error(guess: np.ndarray) -> float:
            return cv2.norm(painter.paint(self.indentation(guess)), picture, cv2.NORM_L2SQR)

        simplex = press + np.vstack([np.zeros(3), 2 * np.eye(3)])
        options = {"initial_simplex": simplex, "maxfev": 40}
        return minimize(error, press, method="Nelder-Mead", options=options).x


def fit_look(
    background: np.ndarray, pictures: Iterable[np.ndarray], ball_m: float, gel_width_m: float
) -> FittedLook:
    """From RGB pictures of a gel without markers: untouched, and under a ball of that diameter.

    `gel_width_m` is what the picture's width covers. Presses are found without labels.
    """
    if not 0 < ball_m < gel_width_m < 0.2:
        raise VitacError(
            f"the ball, here {ball_m * 1000:g} mm, must be above 0 and smaller than the gel's "
            f"width, here {gel_width_m * 1000:g} mm, which must be under 200 mm"
        )
    scale = min(1.0, FITTED_WIDTH_PX / background.shape[1])
    size: Size = (round(background.shape[1] * scale), round(background.shape[0] * scale))
    balls, untouched = BallPresses(size, gel_width_m / size[0], ball_m), fit_image(background, size)
    small = []
    for picture in pictures:
        if picture.shape != background.shape:
            raise VitacError(
                f"a press is {size_of(picture)} pixels, the background {size_of(background)}"
            )
        small.append(fit_image(picture, size))
    found = [
        (picture, press)
        for picture in small
        if (press := balls.find(picture - untouched.astype(np.float32))) is not None
    ]
    if len(found) < FEWEST_PRESSES:
        raise VitacError(f"{len(found)} pictures show a press; a look needs {FEWEST_PRESSES}")
    if len(found) < len(small):
        say(f"Leaving out {len(small) - len(found)} pictures that show no clear press")
    held_out = found[::HELD_OUT_EVERY]
    del found[::HELD_OUT_EVERY]
    changes = [picture - untouched.astype(np.float32) for picture, _ in found]
    look = Look(background, balls.fit_shading(changes, [press for _, press in found]), SMOOTHING_M)
    # Better shading places the presses better, and the other way round.
    for _ in track(range(ROUNDS), "Fitting", ROUNDS):
        painter = balls.painter(look)
        found = [(picture, balls.refine(painter, picture, press)) for picture, press in found]
        look = Look(background, balls.fit_shading(changes, [p for _, p in found]), SMOOTHING_M)
    return _judge(look, balls, untouched, held_out)


def _judge(
    look: Look,
    balls: BallPresses,
    untouched: np.ndarray,
    held_out: Sequence[tuple[np.ndarray, np.ndarray]],
) -> FittedLook:
    painter, misses, columns = balls.painter(look), [], []
    for picture, guess in held_out:
        press = balls.refine(painter, picture, guess)
        painted, inside = (
            painter.paint(balls.indentation(press)),
            balls.distance_px(press) < abs(press[2]),
        )
        misses.append(np.stack([painted[inside], untouched[inside]], dtype=float) - picture[inside])
        columns.append(np.vstack([picture, painted]))
    error, background_error = np.sqrt(np.square(np.concatenate(misses, axis=1)).mean((1, 2)))
    return FittedLook(look, float(error), float(background_error), np.hstack(columns[:8]))


def fit_look_to_files(
    background: str | Path, presses: str | Path, ball_m: float, gel_width_m: float, out: str | Path
) -> FittedLook:
    """Writes the look, and beside it a picture of held-out presses above their renderings."""
    background, presses, out = Path(background), Path(presses), Path(out)
    overlay = out.with_name(f"{out.name}.png")
    if out.exists():
        raise VitacError(f"{out} exists already; choose another name")
    paths = [
        path
        for path in sorted(presses.rglob("*"))
        if path.suffix.lower() in PICTURE_SUFFIXES
        and not path.name.startswith(".")
        and path.resolve() not in (background.resolve(), overlay.resolve())
        and not path.name.endswith(".npz.png")  # an earlier look's picture
    ]
    if not FEWEST_PRESSES <= len(paths) <= MOST_PRESSES:
        wanted = f"{FEWEST_PRESSES} to {MOST_PRESSES}"
        raise VitacError(f"{presses} holds {len(paths)} pictures; give a folder of {wanted}")
    untouched = read_picture(background)
    fitted = fit_look(untouched, map(read_picture, paths), ball_m, gel_width_m)
    fitted.look.save(out)
    write_picture(overlay, fitted.picture)
    return fitted
