"""An evaluation as one web page, with the videos."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vitac_wm.episodes import Episode
from vitac_wm.episodes.contact import episode_references
from vitac_wm.evaluation.wording import (
    HEADLINES,
    caution_text,
    interval_text,
    left_out_text,
    pair_rows,
    trial_rows,
    value_text,
)
from vitac_wm.geometry.images import size_of
from vitac_wm.imagination.rollouts import Rollout
from vitac_wm.viewer.report import Badge, Clip, Figure, Table, film, write_report

# A browser still opens the page quickly.
MOST_CLIPS = 200


def clip_of(episode: Episode, trial: dict[str, Any], rollouts: Sequence[Rollout]) -> Clip:
    """The real run, if it is this policy's trial, above the imagined ones."""
    sizes = {r: size_of(image) for r, image in rollouts[0].steps[-1].observation.images.items()}
    shared: dict[str, Any] = {"sizes": sizes, "references": episode_references(episode, quiet=True)}
    rows, rate_hz = [], episode.rig.rate_hz
    if trial["real"]:
        frames = (step.observation.images for step in episode.steps(sizes))
        rows.append(film("Real", frames, rate_hz, badge=Badge(trial["real"]), **shared))
    for number, rollout in enumerate(rollouts, 1):
        frames, verdict = (step.observation.images for step in rollout.steps), rollout.verdict
        said: dict[str, Any] = {"badge": Badge(verdict.outcome), "note": verdict.reason}
        rows.append(film(f"Imagined {number}", frames, rate_hz, imagined=True, **said, **shared))
    return Clip(f"{episode.path.name}, {trial['policy']}", rows)


def write_evaluation_page(
    path: str | Path, result: dict[str, Any], clips: Sequence[Clip | None]
) -> None:
    figures = [
        Figure(label, value_text(result, name), interval_text(result, name))
        for name, label in HEADLINES.items()
        if result[name] is not None
    ]
    judge = result["judge"]["held_out"]["real"]
    notes = [
        caution_text(result),
        "Beside each figure stands its 95% interval. A trial's verdict is the majority of its "
        "rollouts.",
        f"The judge was right on {judge['accuracy']:.1%} of {judge['episodes']} held-out episodes.",
        left_out_text(result),
        f"Only the first {MOST_CLIPS} trials have videos." if None in clips else "",
    ]
    columns, *rows = trial_rows(result)
    toned = [
        [
            *row[:-1],
            Badge(row[-1], "bad" if row[-1] == "false success" else "warn") if row[-1] else None,
        ]
        for row in rows
    ]
    pair_columns, *pairs = pair_rows(result)
    write_report(
        path,
        "Imagined beside real trials" if result["matched"] else "Imagined trials",
        subtitle=f"{result['count']} trials in the model {result['model']}",
        figures=figures,
        notes=list(filter(None, notes)),
        tables=[
            Table("Trials", columns, toned, clips),
            Table("By policy and task", pair_columns, pairs),
        ],
    )
