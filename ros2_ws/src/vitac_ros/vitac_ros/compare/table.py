"""The running table of matched trials. The files are its only record, so it outlives a session."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from vitac_ros.compare import IMAGINED_FOLDER
from vitac_wm.episodes import Episode, Outcome, PolicyInfo
from vitac_wm.errors import VitacError
from vitac_wm.evaluation.agreement import Trial, majority, summarise


class Row(BaseModel, frozen=True):
    episode: str  # its file's name
    real: Outcome | None
    votes: tuple[Outcome, ...]
    imagined: Outcome | None
    complete: bool  # one that a fault ended does not count


class Table(BaseModel):
    rows: tuple[Row, ...] = ()
    summary: dict[str, Any] = {}  # as `vitac evaluate` gives it, of the rows with votes


class Matcher:
    """Finds a folder's trials and their free rollouts, opening each file once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._opened: dict[Path, dict[Path, Episode]] = {}  # by folder: those still in it

    def trials(self, task: str, policy: PolicyInfo) -> list[Episode]:
        found = self._episodes(self._folder)
        return [e for e in found if e.header.task == task and policy.is_same(e.header.policy)]

    def table(self, trials: Sequence[Episode], model: str | None = None) -> Table:
        """With `model`, only its rollouts vote. The same weights may be named by another path."""
        runs: dict[str | None, list[Episode]] = defaultdict(list)
        for run in self._episodes(self._folder / IMAGINED_FOLDER):
            if not model or (run.header.model or "").split("@")[-1] == model.split("@")[-1]:
                runs[run.header.parent].append(run)
        return _summed(tuple(_row(trial, runs[trial.header.id]) for trial in trials))

    def _episodes(self, folder: Path) -> list[Episode]:
        known, found = self._opened.get(folder, {}), {}
        for path in folder.glob("*.mcap"):
            with suppress(VitacError, OSError):  # damaged, or discarded just now
                found[path] = known.get(path) or Episode(path)
        self._opened[folder] = found
        return sorted(found.values(), key=lambda episode: episode.header.created)


def _row(trial: Episode, runs: Sequence[Episode]) -> Row:
    policy = trial.header.policy
    own = [run.outcome for run in runs if policy and policy.is_same(run.header.policy)]
    votes = tuple(filter(None, own))
    return Row(
        episode=trial.path.name,
        real=trial.outcome,
        votes=votes,
        imagined=majority(votes) if votes else None,
        complete=trial.summary.complete,
    )


@lru_cache(maxsize=1)
def _summed(rows: tuple[Row, ...]) -> Table:
    counted = [Trial(row.real, row.votes) for row in rows if row.votes and row.complete]
    return Table(rows=rows, summary=summarise(counted))


def describe_matches(summary: dict[str, Any]) -> str:
    if not (matched := summary["matched"]):
        return ""
    agreed, wrong = (round(matched * summary[key]) for key in ("agreement", "false_successes"))
    return (
        f"The verdict agreed with the real outcome in {agreed} of {matched} trials; "
        f"false successes: {wrong}."
    )
