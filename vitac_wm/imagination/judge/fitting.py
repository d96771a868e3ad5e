"""Fits a world model's judge to the outcomes that operators gave their episodes."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from vitac_wm.episodes import Episode, open_dataset
from vitac_wm.errors import VitacError
from vitac_wm.files import Places, listed
from vitac_wm.imagination.judge import plausibility
from vitac_wm.imagination.judge.examples import Example, make_example
from vitac_wm.imagination.judge.learning import learn
from vitac_wm.imagination.judge.network import CELL_PX
from vitac_wm.imagination.judge.storage import save_judge
from vitac_wm.imagination.judge.verdicts import Accuracy, Judge, JudgeConfig
from vitac_wm.model.checkpoint import copy_checkpoint, folder_to_add_to, load_model, model_digest
from vitac_wm.model.config import StreamInput, read_config
from vitac_wm.progress import say, track

#: Of each outcome, for each task.
FEWEST_EPISODES, MOST_EPISODES = 10, 160
HELD_OUT_SHARE = 0.2
# How many episodes are imagined whole, which takes long: to learn from, and to set limits.
WHOLE_TO_LEARN, WHOLE_HELD_OUT = 320, 160
PASSING_MOMENTS, MOST_PASSING_AN_EPISODE = 1200, 8
LONGEST_SIDE_PX = 96
#: In false failures.
FALSE_SUCCESS_COST = 4
THRESHOLDS = (0.7, 0.75, 0.8, 0.85, 0.9, 0.95)
COPY_OF_PRETRAINED = "pretrained-judged"


def fit_judge(
    model: str | Path,
    data: Places,
    *,
    out: str | Path | None = None,
    steps: int | None = None,
    seed: int = 0,
) -> tuple[Path, JudgeConfig]:
    """Writes the judge into the model's folder, or with the model into `out`, and says where.

    The shipped model is never changed: by default it is copied to `pretrained-judged`.
    """
    if seed < 0 or (steps is not None and steps < 1):
        raise VitacError("steps must be above 0, and the seed 0 or more")
    model_config, digest = read_config(model), model_digest(model)
    rng = np.random.default_rng(seed)
    episodes = _labelled(open_dataset(*listed(data)), rng)
    model_config.check_episodes(episodes)
    folder = folder_to_add_to(model, out or (COPY_OF_PRETRAINED if model == "pretrained" else None))
    roles = {r for e in episodes for r in model_config.check_fits(e.rig, e.roles, e.path)}
    config = JudgeConfig(
        model_digest=digest,
        rate_hz=model_config.rate_hz,
        streams={r: _shrunk(s) for r, s in model_config.streams.items() if r in roles},
        tasks=sorted({episode.header.task for episode in episodes}),
        trained_on=sorted(episode.header.id for episode in episodes),
    )
    world, parts = load_model(model), split(episodes, rng)
    passing = min(MOST_PASSING_AN_EPISODE, math.ceil(PASSING_MOMENTS / len(parts[0])))

    def examples(part: list[Episode], title: str, whole: int, moments: int) -> list[Example]:
        wholes = _evenly(part, whole)
        made = (
            make_example(world, e, config.streams, rng, passing=moments, render_whole=e in wholes)
            for e in track(part, title, len(part))
        )
        usable = [example for example in made if example]
        if len({(example.task, example.succeeded) for example in usable}) < 2 * len(config.tasks):
            raise VitacError("too few episodes have robot state with pictures; see `vitac inspect`")
        return usable

    taught = examples(parts[0], "Imagining endings", WHOLE_TO_LEARN, passing)
    held_out = examples(parts[1], "Imagining held-out episodes", WHOLE_HELD_OUT, 0)
    judge = learn(config, taught, steps, seed)
    calibrate(judge, held_out)
    copy_checkpoint(model, folder)
    save_judge(judge, folder)
    return folder, config


def _evenly(episodes: Sequence[Episode], count: int) -> set[Episode]:
    """About `count` of them, as many of each task and outcome."""
    groups = _by_kind(episodes).values()
    return {episode for group in groups for episode in group[: math.ceil(count / len(groups))]}


def _by_kind(episodes: Sequence[Episode]) -> dict[tuple[str, str], list[Episode]]:
    """By task and outcome. One that was cut short does not show its ending, and is left out."""
    groups: dict[tuple[str, str], list[Episode]] = {}
    for episode in episodes:
        if episode.summary.complete and (outcome := episode.outcome):
            groups.setdefault((episode.header.task, outcome), []).append(episode)
    return groups


def _shrunk(stream: StreamInput) -> StreamInput:
    scale = min(1.0, LONGEST_SIDE_PX / max(stream.size))
    width, height = (max(1, round(side * scale / CELL_PX)) * CELL_PX for side in stream.size)
    return StreamInput(kind=stream.kind, size=(width, height))


def _labelled(episodes: Sequence[Episode], rng: np.random.Generator) -> list[Episode]:
    """Those of the tasks that have enough."""
    groups, lacking = _by_kind(episodes), {}
    for task in sorted({episode.header.task for episode in episodes}):
        needs = {
            o: FEWEST_EPISODES - len(groups.get((task, o), [])) for o in ("success", "failure")
        }
        if more := [f"{n} more labelled {outcome}" for outcome, n in needs.items() if n > 0]:
            lacking[task] = f"{task!r} needs {' and '.join(more)}"
    chosen = []
    for (task, _), group in groups.items():
        if task not in lacking:
            # Where there are too many, policies' rollouts come first: they are what gets judged.
            mixed = [group[n] for n in rng.permutation(len(group))]
            chosen += sorted(mixed, key=lambda e: e.header.source != "rollout")[:MOST_EPISODES]
    rule = f"a judge takes {FEWEST_EPISODES} successes and {FEWEST_EPISODES} failures of a task"
    if not chosen:
        raise VitacError(f"{rule}: {'; '.join(lacking.values())}")
    if lacking:
        say(f"Leaving tasks out, since {rule}: {'; '.join(lacking.values())}")
    return chosen


def split(
    episodes: Sequence[Episode], rng: np.random.Generator
) -> tuple[list[Episode], list[Episode]]:
    """To learn from, and held out, each shuffled. A replay stays with the episode it replays."""
    parents = {episode.header.id: episode.header.parent for episode in episodes}
    families: dict[str, list[Episode]] = {}
    for episode in episodes:
        line = [episode.header.id]
        while (parent := parents.get(line[-1])) and parent not in line:
            line.append(parent)
        families.setdefault(line[-1], []).append(episode)

    def kinds(some: Sequence[Episode]) -> Counter[tuple[str, object]]:
        return Counter((episode.header.task, episode.outcome) for episode in some)

    totals, held, everyone = kinds(episodes), kinds([]), list(families.values())
    taught: list[Episode] = []
    held_out: list[Episode] = []
    for family in (everyone[n] for n in rng.permutation(len(everyone))):
        added = kinds(family)
        is_wanted = any(held[kind] < HELD_OUT_SHARE * totals[kind] for kind in added)
        if is_wanted and all(held[kind] + n <= totals[kind] / 2 for kind, n in added.items()):
            held_out += family
            held += added
        else:
            taught += family
    if missing := totals.keys() - held.keys():
        task, outcome = min(missing)
        raise VitacError(
            f"the episodes of {task!r} labelled {outcome} replay too few trials to hold any out; "
            f"add {FEWEST_EPISODES} separate ones"
        )
    return taught, held_out


@torch.no_grad()
def calibrate(judge: Judge, held_out: Sequence[Example]) -> None:
    """Sets the threshold and the limits of plausibility, and measures the judge."""
    config = judge.config
    doubts = [judge.examine(e.whole, e.task)[1] for e in held_out if e.whole and e.succeeded]
    config.limits = plausibility.fit_limits(doubts)
    # Each half is checked against the limits that the other would set.
    others = [plausibility.fit_limits(doubts[1 - n :: 2] or doubts) for n in (0, 1)]
    passing = [
        all(of[check].max() <= others[n % 2].get(check, np.inf) for check in of)
        for n, of in enumerate(doubts)
    ]
    config.plausible_share = float(np.mean(passing))
    # For each episode: its real ending's probability, then its rendered ones'.
    scores = [
        judge.network.read([e.real, *e.rendered], config.tasks.index(e.task))[0] for e in held_out
    ]
    truth = np.array([example.succeeded for example in held_out])
    # One that is imagined whole may truly show the other outcome, which is the model's error.
    sure = [
        row[:-1] if e.whole and e.rendered[-1] is e.whole[-1] else row
        for row, e in zip(scores, held_out, strict=True)
    ]
    worst = np.array([row.min() if s else row.max() for row, s in zip(sure, truth, strict=True)])
    half = np.arange(len(truth)) % 2
    config.threshold = cautious_threshold(worst, truth)
    # Each half is scored at the threshold that the other would set.
    fair = np.array([cautious_threshold(worst[half != n], truth[half != n]) for n in (0, 1)])[half]
    real = np.array([row[0] for row in scores]) >= fair
    wholes = [(n, e.whole, e.task) for n, e in enumerate(held_out) if e.whole]
    which = [n for n, _, _ in wholes]
    imagined = np.array([judge.examine(whole, task)[0] for _, whole, task in wholes]) >= fair[which]
    config.held_out = {
        "real": _accuracy(real, truth),
        "imagined": _accuracy(imagined, truth[which]),
    }
    tasks = np.array([example.task for example in held_out])
    config.held_out_by_task = {
        task: _accuracy(real[tasks == task], truth[tasks == task]) for task in config.tasks
    }


def cautious_threshold(probabilities: np.ndarray, succeeded: np.ndarray) -> float:
    """The lowest of those with the least cost. One wrong label must not shut out many successes."""
    if succeeded.all():
        return THRESHOLDS[-1]
    costs = np.where(succeeded, 1, FALSE_SUCCESS_COST)
    return min(THRESHOLDS, key=lambda at: costs[(probabilities >= at) != succeeded].sum())


def _accuracy(said: np.ndarray, truth: np.ndarray) -> Accuracy:
    return Accuracy(
        episodes=len(truth),
        accuracy=float(np.mean(said == truth)),
        false_successes=float(np.mean(said & ~truth)),
    )
