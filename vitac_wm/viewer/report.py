"""A report is one HTML file that needs nothing else: figures, tables, and clips in the player.

Every string is shown as text.
"""

import base64
import hashlib
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import av
import numpy as np

from vitac_wm.episodes.contact import Reference
from vitac_wm.files import write_whole
from vitac_wm.geometry.images import Box, Size, size_of
from vitac_wm.viewer.pictures import Strip
from vitac_wm.viewer.server import STATIC, TEXT_STAYS_TEXT
from vitac_wm.viewer.traces import Lines

LONGEST_SIDE = 320
KEY_FRAME_EVERY = 30
_MODULES = "dom.js", "tiles.js", "plot.js", "player.js", "report.js"

Tone = Literal["", "good", "bad", "warn"]


@dataclass(frozen=True)
class Badge:
    text: str
    tone: Tone = ""


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Row:
    """One run of a clip, already encoded, so that many take little memory. See `film`."""

    title: str
    imagined: bool
    badge: Badge | None
    note: str
    rate_hz: float
    steps: int
    boxes: dict[str, Box]
    missing: dict[str, list[int]]
    video: str


@dataclass(frozen=True)
class Clip:
    """Rows that play in step. `plots` are by title and then by line, with a value for each step."""

    title: str
    rows: Sequence[Row]
    plots: Mapping[str, Lines] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    """The cells `success` and `failure` become badges. A click on row n plays `clips[n]`."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | int | Badge | None]]
    clips: Sequence[Clip | None] = ()
    note: str = ""


def film(
    title: str,
    frames: Iterable[Mapping[str, np.ndarray]],
    rate_hz: float,
    *,
    sizes: Mapping[str, Size] | None = None,
    references: Mapping[str, Reference | None] | None = None,
    imagined: bool = False,
    badge: Badge | None = None,
    note: str = "",
) -> Row:
    """`frames` has each step's images by role. `sizes` default to those of the first step.

    Streams that have a reference show contact in red.
    """
    frames = iter(frames)
    first = next(frames, {})
    strip = Strip(sizes or {role: size_of(image) for role, image in first.items()}, LONGEST_SIDE)
    missing: dict[str, list[int]] = {role: [] for role in strip.boxes}
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as video:
        options = {"crf": "19", "preset": "veryfast", "bf": "0", "g": str(KEY_FRAME_EVERY)}
        rate = Fraction(rate_hz).limit_denominator(1001)
        stream = video.add_stream("libx264", rate, options=options)
        stream.width, stream.height = strip.size
        stream.thread_count = 1
        for step, images in enumerate(chain([first], frames)):
            for role in missing.keys() - images.keys():
                missing[role].append(step)
            picture = av.VideoFrame.from_ndarray(strip.draw(images, references or {}), "rgb24")
            video.mux(stream.encode(picture))
        video.mux(stream.encode())
    encoded = base64.b64encode(file.getvalue()).decode()
    return Row(title, imagined, badge, note, rate_hz, step + 1, strip.boxes, missing, encoded)


def write_report(
    path: str | Path,
    title: str,
    *,
    subtitle: str = "",
    figures: Sequence[Figure] = (),
    notes: Sequence[str] = (),
    tables: Sequence[Table] = (),
) -> Path:
    content: dict[str, Any] = {"title": title, "subtitle": subtitle, "notes": list(notes)}
    content |= {"figures": list(map(asdict, figures)), "tables": list(map(asdict, tables))}
    # With no `<` in it, no text can end the element that holds it.
    data = json.dumps(content, allow_nan=False).replace("<", "\\u003c")
    modules = "".join((STATIC / name).read_text("utf-8") for name in _MODULES)
    script = re.sub(r"^(import .*\n|export )", "", modules, flags=re.MULTILINE)
    style = (STATIC / "page.css").read_text("utf-8")
    policy = f"script-src {_hash(script)}; style-src {_hash(style)}; media-src data:"
    page = (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{TEXT_STAYS_TEXT}; {policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>ViTac</title><style>{style}</style>\n"
        f'<body><script type="application/json" id="content">{data}</script>\n'
        f'<script type="module">{script}</script></body></html>\n'
    )
    write_whole(Path(path), page.encode())
    return Path(path)


def _hash(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"
