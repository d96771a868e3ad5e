"""The rows of the player: an episode's own streams, and what a model made of it."""

import os
import re
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from vitac_wm.episodes import Episode
from vitac_wm.episodes.labels import read_labels
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import Size, size_of
from vitac_wm.viewer.pictures import Strip, error_of, jpeg
from vitac_wm.viewer.reel import UNKNOWN_SIZE, Reel
from vitac_wm.viewer.traces import Point

Images = Mapping[str, np.ndarray]
_IMAGINED_TOPIC = re.compile(r".*/imagined/(\w+)/image_raw")
SPOOL_QUALITY = 97


class Prediction(NamedTuple):
    sizes: Mapping[str, Size]
    pairs: Iterator[tuple[Images, Images]]  # real and imagined, for each step
    note: str = ""


@dataclass(frozen=True)
class Predictor:
    """A model, handed down from the layers above. It refuses an episode with a `VitacError`."""

    name: str
    predict: Callable[[Episode], Prediction]


class EpisodeRow:
    def __init__(self, title: str, reel: Reel, shows_verdict: bool = False) -> None:
        self._title, self._reel, self._shows_verdict = title, reel, shows_verdict
        self.strip, self.steps = Strip(reel.sizes), reel.episode.summary.steps

    def images(self, step: int) -> Images | None:
        return self._reel.images(step)

    def describe(self) -> dict[str, Any]:
        episode = self._reel.episode
        said = {"title": self._title, "imagined": episode.header.source == "imagined"}
        if not self._shows_verdict:
            return said
        verdict, outcome = read_labels(episode.path).verdict, episode.outcome
        return said | {"badge": outcome and {"text": outcome}, "note": verdict and verdict.reason}


class PredictedRow:
    """Predictions come in order. They wait in a nameless file, so memory stays flat."""

    def __init__(self, title: str, prediction: Prediction, steps: int) -> None:
        self._title, self._note, self._pairs = title, prediction.note, prediction.pairs
        self.strip, self.steps = Strip(prediction.sizes), steps
        self._spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self._places: list[tuple[int, int, tuple[str, ...]]] = []  # length, offset and roles
        self._is_ended = False

    def work(self) -> Iterator[Point]:
        """Predicts a step at a time, and yields its error."""
        try:
            for real, imagined in self._pairs:
                data = jpeg(self.strip.draw(imagined, {}), SPOOL_QUALITY)
                offset = self._spool.tell()
                self._places.append((self._spool.write(data), offset, tuple(imagined)))
                errors = {r: error_of(imagined[r], real[r]) for r in imagined if r in real}
                yield {f"Error of {self._title} (grey levels)": errors} if errors else {}
        finally:
            self._is_ended = True

    def images(self, step: int) -> Images | None:
        """None while that step is still to come."""
        if step >= len(self._places):
            return {} if self._is_ended else None
        length, offset, roles = self._places[step]
        data = np.frombuffer(os.pread(self._spool.fileno(), length, offset), np.uint8)
        picture = np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR))[..., ::-1]
        boxes = self.strip.boxes.items()
        return {r: picture[:h, x : x + w].copy() for r, (x, _, w, h) in boxes if r in roles}

    def describe(self) -> dict[str, Any]:
        return {"title": self._title, "imagined": True, "note": self._note}


def predicted_row(predictor: Predictor, episode: Episode) -> PredictedRow:
    try:
        prediction = predictor.predict(episode)
    except VitacError as refusal:
        prediction = Prediction({}, iter(()), str(refusal))
    return PredictedRow(predictor.name, prediction, episode.summary.steps)


def imagined_topics(episode: Episode) -> dict[str, str]:
    """By role: where `vitac compare` recorded what its model expected."""
    found = {m[1]: m[0] for m in map(_IMAGINED_TOPIC.fullmatch, episode.summary.topics) if m}
    return {role: found[role] for role in episode.roles if role in found}


def shadow_row(reel: Reel) -> PredictedRow:
    topics, steps = imagined_topics(reel.episode), reel.episode.summary.steps

    def imagined(step: int) -> Images:
        found = {role: reel.stamped(topic, step) for role, topic in topics.items()}
        return {role: image for role, image in found.items() if image is not None}

    first = next(filter(None, map(imagined, range(steps))), {})
    sizes = {role: size_of(first[role]) if role in first else UNKNOWN_SIZE for role in topics}
    pairs = ((reel.images(step), imagined(step)) for step in range(steps))
    note = "as imagined during the trial, starting again from the real frames at each chunk"
    return PredictedRow("Shadow", Prediction(sizes, pairs, note), steps)
