"""How well imagined trials foretell real ones. Needs no torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from vitac_wm.episodes import Outcome

RESAMPLES = 2000
FEWEST_TO_CORRELATE = 3

Interval = tuple[float, float]


def majority(votes: Sequence[Outcome]) -> Outcome:
    """A tie is a failure, since a false success is the worse error."""
    return "success" if 2 * votes.count("success") > len(votes) else "failure"


@dataclass(frozen=True)
class Trial:
    real: Outcome | None
    votes: Sequence[Outcome]

    @property
    def imagined(self) -> Outcome:
        return majority(self.votes)


def share_with_interval(events: Sequence[bool]) -> tuple[float | None, Interval | None]:
    """With Wilson's 95% interval, which stays wide at 0 of 10 and at 10 of 10."""
    if not len(events):
        return None, None
    low, high = stats.binomtest(int(sum(events)), len(events)).proportion_ci(method="wilson")
    return float(np.mean(events)), (float(low), float(high))


def summarise(*pairs: Sequence[Trial]) -> dict[str, Any]:
    """Pools trials, given apart for each policy and task, since each has its own usual outcome.

    `imagined_rate` is a share of all trials, and the rest of those with a real outcome.
    """
    trials = [trial for pair in pairs for trial in pair]
    outcomes = [[trial.real for trial in pair if trial.real] for pair in pairs]
    matched = [trial for trial in trials if trial.real]
    real = [trial.real == "success" for trial in matched]
    imagined = [trial.imagined == "success" for trial in matched]
    usual = np.repeat([majority(of) == "success" for of in outcomes], list(map(len, outcomes)))
    events = {
        "real_rate": real,
        "imagined_rate": [trial.imagined == "success" for trial in trials],
        "agreement": np.equal(real, imagined).tolist(),
        "false_successes": np.greater(imagined, real).tolist(),
        "false_failures": np.less(imagined, real).tolist(),
        "usual_outcome_agreement": np.equal(real, usual).tolist(),
    }
    shares = {name: share_with_interval(happened) for name, happened in events.items()}
    return {name: share for name, (share, _) in shares.items()} | {
        "gap": float(np.mean(imagined) - np.mean(real)) if matched else None,
        "count": len(trials),
        "matched": len(matched),
        "intervals": {name: interval for name, (_, interval) in shares.items()},
    }


def mmrv(imagined: ArrayLike, real: ArrayLike) -> float:
    """Mean maximum rank violation, as SimplerEnv defines it: 0 is best, and 1 worst."""
    imagined, real = np.asarray(imagined, float), np.asarray(real, float)
    violated = (imagined[:, None] > imagined) != (real[:, None] > real)
    return float((np.abs(real[:, None] - real) * violated).max(axis=1).mean())


def pearson(one: np.ndarray, other: np.ndarray) -> float:
    """NaN where it means nothing: two points always lie on a line."""
    if len(one) < FEWEST_TO_CORRELATE or not (np.ptp(one) and np.ptp(other)):
        return np.nan
    return float(np.corrcoef(one, other)[0, 1])


def bootstrap(
    groups: Sequence[np.ndarray], figures: Callable[[list[np.ndarray]], dict[str, float]]
) -> dict[str, Any]:
    """The figures, with 95% `intervals` from drawing each group's rows again. NaN becomes None."""
    rng, found = np.random.default_rng(0), figures(list(groups))
    again = [
        figures([group[rng.integers(len(group), size=len(group))] for group in groups])
        for _ in range(RESAMPLES)
    ]
    known = {name: float(value) for name, value in found.items() if not np.isnan(value)}
    intervals = {
        name: np.nanquantile([value, *(one[name] for one in again)], (0.025, 0.975)).tolist()
        for name, value in known.items()
    }
    return dict.fromkeys(found) | known | {"intervals": dict.fromkeys(found) | intervals}


def rank_figures(imagined: np.ndarray, real: np.ndarray, tasks: ArrayLike) -> dict[str, float]:
    """From each pair's rates. Policies compete only within a task, so MMRV is a mean over tasks."""
    rivals = [np.equal(tasks, task) for task in np.unique(tasks)]
    violations = [mmrv(imagined[those], real[those]) for those in rivals if those.sum() > 1]
    return {
        "mean_gap": float(np.abs(imagined - real).mean()),
        "pearson": pearson(imagined, real),
        "spearman": pearson(stats.rankdata(imagined), stats.rankdata(real)),
        "mmrv": float(np.mean(violations)) if violations else np.nan,
    }


def compare_pairs(pairs: Sequence[tuple[str, Sequence[Trial]]]) -> dict[str, Any] | None:
    """A pair is one policy's trials of one task, which it names. None without real outcomes."""
    outcomes = [
        (task, np.array([(t.imagined, t.real) for t in trials if t.real]) == "success")
        for task, trials in pairs
        if any(trial.real for trial in trials)
    ]
    if not outcomes:
        return None
    tasks, groups = zip(*outcomes, strict=True)

    def figures(drawn: list[np.ndarray]) -> dict[str, float]:
        imagined, real = np.transpose([group.mean(axis=0) for group in drawn])
        return rank_figures(imagined, real, np.array(tasks))

    return bootstrap(groups, figures) | {"pairs": len(groups)}
