"""Real frames above imagined ones, as pictures and as a video."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from vitac_wm.files import replacing
from vitac_wm.geometry.images import Size, fit_image

TILE_HEIGHT, MARGIN, TITLE_HEIGHT, LABEL_WIDTH = 192, 4, 26, 100
PAPER, INK = (24, 24, 28), (235, 235, 235)


class Pair(NamedTuple):
    """One step's images by role. A role that either side lacks is left blank."""

    real: Mapping[str, np.ndarray]
    imagined: Mapping[str, np.ndarray]
    caption: str = ""


def picture(pair: Pair, sizes: Mapping[str, Size]) -> np.ndarray:
    """Real frames are shown at the model's `sizes` too, so that the rows compare fairly."""
    widths = {role: 2 * round(TILE_HEIGHT * w / h / 2) for role, (w, h) in sizes.items()}
    height = 2 * (TITLE_HEIGHT + TILE_HEIGHT) + MARGIN
    canvas = np.full(
        (height, LABEL_WIDTH + sum(w + MARGIN for w in widths.values()), 3), PAPER, np.uint8
    )

    def write(text: str, x: int, y: int) -> None:
        cv2.putText(canvas, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.55, INK, 1, cv2.LINE_AA)

    for row, (label, images) in enumerate((("real", pair.real), ("imagined", pair.imagined))):
        top, left = TITLE_HEIGHT + row * (TILE_HEIGHT + MARGIN), LABEL_WIDTH
        write(label, 8, top + TILE_HEIGHT // 2)
        for role, width in widths.items():
            if row == 0:
                write(role, left + 2, top - 8)
            if role in images:
                tile = fit_image(images[role], sizes[role])
                tile = cv2.resize(tile, (width, TILE_HEIGHT), interpolation=cv2.INTER_CUBIC)
                canvas[top : top + TILE_HEIGHT, left : left + width] = tile
            left += width + MARGIN
    write(pair.caption, LABEL_WIDTH + 2, height - 8)
    return canvas


def write_video(
    path: Path, pairs: Iterable[Pair], sizes: Mapping[str, Size], rate_hz: float
) -> Path:
    with replacing(path) as file, av.open(file, "w", format="mp4") as video:
        rate = Fraction(rate_hz).limit_denominator(1001)
        stream = video.add_stream("libx264", rate, options={"crf": "18", "preset": "veryfast"})
        stream.height, stream.width = picture(Pair({}, {}), sizes).shape[:2]
        for pair in pairs:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(picture(pair, sizes), "rgb24")))
        video.mux(stream.encode())
    return path
