"""Checks that a rollout could have happened. Each gives a doubt for each moment.

A doubt has no unit. Its limit is set by the model's own renderings of held-out episodes, so that
the model's usual blur passes.
"""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from vitac_wm.imagination.judge.footage import Moment
from vitac_wm.imagination.judge.network import PAIRS
from vitac_wm.model.config import StreamInput

HUES = 12
# In levels, between a pixel's strongest and weakest channel. Wood and grey stay below.
COLOURFUL = 60
# Shares of a picture.
SMALLEST_OBJECT = 0.002
# A colour lasts if it stays in sight in all but this share of a task's episodes.
HIDDEN_SHARE = 0.03
GRID = (4, 4)
# A doubt counts only if it lasts this many checked moments: senses change a step apart.
LASTING = 3
LIMIT_QUANTILE, MARGIN = 0.97, 1.25
#: By kind of check: the range of its limit. The top keeps a poor model from excusing itself:
#: with 70% of an object gone, it has vanished, however often the model does that.
LIMIT_RANGE = {"disagree": (2.5, 6.0), "vanishes": (0.7, 1.2), "unfamiliar": (2.0, np.inf)}

_SENSE_NAMES = {"camera": "the picture", "tactile": "touch", "gripper": "the gripper"}
Tables = dict[str, np.ndarray]


def colour_areas(image: np.ndarray) -> np.ndarray:
    """The share of the picture in each hue. Neighbouring hues overlap, so a tint moves little."""
    hue, saturation, value = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2HSV))
    colourful = saturation.astype(int) * value > COLOURFUL * 255
    areas = np.bincount(hue[colourful].astype(int) * HUES // 180 % HUES, minlength=HUES)
    return (areas + np.roll(areas, 1)) / hue.size


def look(image: np.ndarray) -> np.ndarray:
    """Colour and sharpness, region by region."""
    levels = image.astype(np.float32)
    edges = np.abs(cv2.Laplacian(cv2.cvtColor(levels, cv2.COLOR_RGB2GRAY), cv2.CV_32F))
    colours = cv2.resize(levels, GRID, interpolation=cv2.INTER_AREA) / 32
    sharpness = np.log1p(cv2.resize(edges, (2, 2), interpolation=cv2.INTER_AREA)) * 2
    return np.concatenate([colours.ravel(), sharpness.ravel()])


def least_colours(
    moments: Sequence[Moment], streams: Mapping[str, StreamInput]
) -> dict[str, np.ndarray]:
    """By camera: the least area that each hue has in one episode."""
    cameras = [role for role in moments[0].images if streams[role].kind == "camera"]
    return {r: np.min([colour_areas(m.images[r]) for m in moments], axis=0) for r in cameras}


def fit_tables(
    streams: Mapping[str, StreamInput],
    moments: Sequence[Moment],
    colours: Sequence[Sequence[Mapping[str, np.ndarray]]],
) -> Tables:
    """`colours` holds, for each task, the `least_colours` of its real episodes."""
    tables = {}
    for role, stream in streams.items():
        looks = np.array([look(m.images[role]) for m in moments if role in m.images])
        # The floor stands for noise and blur, in what never varied.
        covariance = np.cov(looks.T, bias=True) + 0.1**2 * np.eye(looks.shape[1])
        tables[f"look.{role}"] = looks.mean(axis=0)
        tables[f"whitening.{role}"] = np.linalg.cholesky(np.linalg.inv(covariance))
        if stream.kind == "camera":
            seen = ([e[role] for e in task if role in e] or [np.zeros(HUES)] for task in colours)
            tables[f"colours.{role}"] = np.array([np.quantile(s, HIDDEN_SHARE, 0) for s in seen])
    return {name: np.ascontiguousarray(table, np.float32) for name, table in tables.items()}


def doubts(
    tables: Tables, moments: Sequence[Moment], agreement: np.ndarray, task: int
) -> dict[str, np.ndarray]:
    """By check, named `kind:subject`. `agreement` is the network's, for these moments."""
    found = {
        f"disagree:{one}:{other}": -odds
        for (one, other), odds in zip(PAIRS, agreement.T, strict=True)
        if not np.isnan(odds).all()
    }
    for role in moments[0].images:
        images = [moment.images[role] for moment in moments]
        offsets = np.array([look(image) for image in images]) - tables[f"look.{role}"]
        distances = np.square(offsets @ tables[f"whitening.{role}"]).mean(axis=1)
        found[f"unfamiliar:{role}"] = np.sqrt(distances)
        if (lasting := tables.get(f"colours.{role}")) is not None:
            areas = np.array([colour_areas(image) for image in images])
            lost = (lasting[task] + SMALLEST_OBJECT) / (areas + SMALLEST_OBJECT)
            found[f"vanishes:{role}"] = np.log(lost).max(axis=1)
    return {check: _lasting(doubt) for check, doubt in found.items()}


def _lasting(doubt: np.ndarray) -> np.ndarray:
    """The least of each doubt and those just after it. The ending stays as it is, so it lasts."""
    padded = np.pad(doubt, (0, LASTING - 1), mode="edge")
    return np.lib.stride_tricks.sliding_window_view(padded, LASTING).min(axis=1)


def fit_limits(renderings: Sequence[Mapping[str, np.ndarray]]) -> dict[str, float]:
    """From the doubts of rollouts that are as good as this model makes them."""
    limits = {}
    for check in sorted({check for rendering in renderings for check in rendering}):
        worst = [rendering[check].max() for rendering in renderings if check in rendering]
        usual = MARGIN * float(np.quantile(worst, LIMIT_QUANTILE))
        limits[check] = float(np.clip(usual, *LIMIT_RANGE[check.partition(":")[0]]))
    return limits


def complaint(check: str) -> str:
    kind, *subjects = check.split(":")
    if kind == "disagree":
        return f"{' and '.join(_SENSE_NAMES[sense] for sense in subjects)} disagree"
    if kind == "vanishes":
        return f"an object vanishes from {subjects[0]}"
    return f"{subjects[0]} looks like nothing in training"
