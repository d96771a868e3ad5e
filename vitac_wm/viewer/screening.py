"""An episode that is open in Review.

Its own frames are there at once. Plots and predictions are made a little at a time, as the page
asks for them, so work on an episode stops when nobody is looking at it.
"""

import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from vitac_wm.episodes import Episode
from vitac_wm.episodes.contact import Reference, episode_references
from vitac_wm.episodes.contact.storage import stored_references
from vitac_wm.errors import VitacError
from vitac_wm.viewer.pictures import jpeg
from vitac_wm.viewer.reel import Reel
from vitac_wm.viewer.rows import (
    EpisodeRow,
    PredictedRow,
    Predictor,
    imagined_topics,
    predicted_row,
    shadow_row,
)
from vitac_wm.viewer.traces import Point, Tracer, plots_of

WORK_S = 0.1
STEPS_AT_A_TIME = 24

Piece = dict[str, Any]  # `plots` from the step `start` on, or a `note` for the reader


class Screening:
    def __init__(
        self, path: Path, imagined_runs: Sequence[Path], predictors: Sequence[Predictor]
    ) -> None:
        self._episode = episode = Episode(path)
        reel = Reel(episode, imagined_topics(episode).values())
        is_real = episode.header.source != "imagined"
        predicted = [shadow_row(reel)] if imagined_topics(episode) else []
        predicted += [predicted_row(predictor, episode) for predictor in predictors if is_real]
        runs = [
            EpisodeRow(f"Imagined {number}", Reel(Episode(run)), shows_verdict=True)
            for number, run in enumerate(imagined_runs, 1)
        ]
        own = EpisodeRow("Real" if is_real else "Imagined", reel)
        self._rows: list[EpisodeRow | PredictedRow] = [own, *predicted, *runs]
        self._references: dict[str, Reference | None] = dict(stored_references(episode))
        jobs = [_own_pieces(episode, self._references), *(_pieces(row.work()) for row in predicted)]
        self._jobs, self._made, self._lock = deque(jobs), list[Piece](), threading.Lock()
        self._drawing = threading.Lock()

    def describe(self) -> dict[str, Any]:
        rows = [{**r.describe(), "steps": r.steps, "boxes": r.strip.boxes} for r in self._rows]
        return {"rate_hz": self._episode.rig.rate_hz, "rows": rows}

    def frame(self, row: int, step: int, contact: bool) -> tuple[bytes, list[str]] | None:
        """A JPEG of the row's strip, and the roles that it lacks; None if it is still to come."""
        if not (row < len(self._rows) and step < self._rows[row].steps):
            raise VitacError("the episode has no such step")
        with self._drawing:
            strip, images = self._rows[row].strip, self._rows[row].images(step)
            if images is None:
                return None
            picture = strip.draw(images, self._references if contact else {})
            return jpeg(picture), [role for role in strip.boxes if role not in images]

    def work(self, known: int) -> dict[str, Any]:
        """Works for a moment, and returns the pieces after the first `known`."""
        with self._lock:
            until = time.monotonic() + WORK_S
            while self._jobs and time.monotonic() < until:
                # Beside this work, a frame would wait for the interpreter after each OpenCV call.
                with self._drawing:
                    job = self._jobs.popleft()
                try:
                    piece = next(job, None)
                except VitacError as error:
                    piece = {"note": str(error)}
                if piece:
                    self._made.append(piece)
                    self._jobs.append(job)
            return {"pieces": self._made[known:], "done": not self._jobs}


def _pieces(points: Iterator[Point]) -> Iterator[Piece]:
    start = 0
    while some := list(islice(points, STEPS_AT_A_TIME)):
        yield {"start": start, "plots": plots_of(some)}
        start += len(some)


def _own_pieces(episode: Episode, references: dict[str, Reference | None]) -> Iterator[Piece]:
    """The plots, and then those `references` that the episode does not store."""
    tracer, known_damage = Tracer(), len(episode.damage)
    yield from _pieces(
        tracer.point(step.observation.state, step.applied or step.requested)
        for step in episode.steps(())
    )
    yield from ({"note": damage} for damage in episode.damage[known_damage:])
    references.update(episode_references(episode, quiet=True))
    yield from _unknown_contact(references)


def _unknown_contact(references: Mapping[str, Reference | None]) -> Iterator[Piece]:
    if roles := ", ".join(role for role, reference in references.items() if reference is None):
        yield {"note": f"contact is not marked on {roles}, since no frame shows the gel untouched"}
