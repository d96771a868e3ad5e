"""Runs policies in the model from recorded trials' starts, and sets the verdicts beside theirs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vitac_wm.episodes import Episode, Outcome, open_dataset
from vitac_wm.episodes.dataset import episode_paths
from vitac_wm.episodes.labels import read_labels
from vitac_wm.errors import VitacError
from vitac_wm.evaluation.agreement import Trial, compare_pairs, summarise
from vitac_wm.evaluation.evaluation_report import MOST_CLIPS, clip_of, write_evaluation_page
from vitac_wm.files import Places, listed
from vitac_wm.imagination.dreamer import NO_START, Dreamer
from vitac_wm.imagination.rollouts import ROLLOUTS, Rollout, Start, in_batches, seed_for
from vitac_wm.imagination.saving import is_dream
from vitac_wm.policies.act.policy import ActPolicy
from vitac_wm.progress import say, track
from vitac_wm.rollout import check_pace
from vitac_wm.viewer.report import Clip

MOST_ROLLOUTS = 15
ANOTHERS = "run by another policy, or by a person"
Pace = tuple[int | None, float | None]  # executed steps, and the pause in seconds


class Case(NamedTuple):
    real: Outcome | None
    pace: Pace | None = None  # a mere start's; a trial has its own


def evaluate(
    model: str | Path,
    policies: Places,
    real: Places = (),
    *,
    starts: Places = (),
    page: str | Path | None = None,
    keep: str | Path | None = None,
    rollouts: int = ROLLOUTS,
    executed_steps: int | None = None,
    pause_s: float | None = None,
    seed: int | None = None,
) -> dict[str, Any]:
    """Of `starts`, only the first observations count, and so of unlabelled episodes in `real`.

    `executed_steps` and `pause_s` are for `starts`. The rollouts go to `keep` as episodes. Without
    a `seed`, those found there or in `real` are used again, with any verdict that a person has
    overruled.
    """
    policies, real, starts = listed(policies), listed(real), listed(starts)
    if not (real or starts):
        raise VitacError("give recorded trials with --real DIR, or only starts with --starts DIR")
    if not policies:
        raise VitacError("name at least one policy")
    if not 1 <= rollouts <= MOST_ROLLOUTS:
        raise VitacError(f"a trial has 1 to {MOST_ROLLOUTS} rollouts, not {rollouts}")
    if page and Path(page).suffix.lower() not in (".html", ".htm"):
        raise VitacError(f"the report is a web page, so its name must end in .html, unlike {page}")
    check_pace(executed_steps, None)
    if not starts and (executed_steps or pause_s is not None):
        raise VitacError("trials keep their pace; --executed-steps and --pause-ms are for --starts")
    recorded, laid_out = (
        {e.header.id: e for e in open_dataset(*places)} if places else {}
        for places in (real, starts)
    )
    episodes = [*recorded.values(), *(e for key, e in laid_out.items() if key not in recorded)]
    dreamers = _load_all(model, policies, episodes)
    left_out = Counter[str]()
    fresh = _unseen(dreamers, dreamers[0].judgeable(episodes, left_out), left_out)
    mere_start = Case(None, (executed_steps, pause_s))
    cases: list[dict[Episode, Case]] = [{} for _ in dreamers]
    for episode in fresh:
        for dreamer, own in zip(dreamers, cases, strict=True):
            if episode.header.id in recorded and _counts_for(dreamer, episode):
                own[episode] = Case(episode.outcome)
            elif episode.header.id in laid_out:
                own[episode] = mere_start
        if not any(episode in own for own in cases):
            left_out[ANOTHERS if episode.summary.complete else "ended by a fault"] += 1
    for folder in filter(None, (keep, page and Path(page).parent)):
        Path(folder).mkdir(parents=True, exist_ok=True)
    saved = _saved_rollouts([*real, *filter(None, [keep])]) if seed is None else []
    rows: list[dict[str, Any]] = []
    clips: list[Clip | None] = []
    for dreamer, own in zip(dreamers, cases, strict=True):
        if not own and any(cases):
            say(f"Leaving out {dreamer.info.name}: it ran none of the trials that count")
        trials = _imagine(dreamer, own, saved, rollouts, seed or 0, keep)
        for episode, made in track(trials, f"Imagining {dreamer.info.name}", len(own)):
            if not made:
                left_out[NO_START] += 1
                continue
            rows.append(_row(dreamer, episode, own[episode].real, made))
            is_shown = page and len(clips) < MOST_CLIPS
            clips.append(clip_of(episode, rows[-1], made) if is_shown else None)
    if not rows:
        reasons = ", ".join(f"{count} {reason}" for reason, count in left_out.items())
        raise VitacError(
            f"no trial is left to evaluate: {reasons}; record new ones with this policy, or use "
            "others' as mere starts with --starts DIR"
        )
    result = {"model": dreamers[0].label} | _figures(rows) | {"left_out": dict(left_out)}
    result["judge"] = dreamers[0].judge.config.model_dump(include={"threshold", "held_out"})
    result |= {"page": page and str(page), "trials": rows}
    if page:
        write_evaluation_page(page, result, clips)
    return result


def _load_all(
    model: str | Path, policies: Sequence[str | Path], episodes: Sequence[Episode]
) -> list[Dreamer]:
    dreamers: list[Dreamer] = []
    for policy in policies:
        dreamer = Dreamer.load(model, policy, episodes, next(iter(dreamers), None))
        if twin := next((d for d in dreamers if d.info.is_same(dreamer.info)), None):
            raise VitacError(f"{policy} is the same policy as {twin.info.name}; give it once")
        if any(other.info.name == dreamer.info.name for other in dreamers):
            dreamer.info.name = str(policy)  # replays share a name
        dreamers.append(dreamer)
    return dreamers


def _unseen(
    dreamers: Sequence[Dreamer], episodes: Sequence[Episode], left_out: Counter[str]
) -> list[Episode]:
    policies = [d.policy for d in dreamers if isinstance(d.policy, ActPolicy)]
    seen_by = {
        "the model": set(dreamers[0].model.config.trained_on),
        "the judge": set(dreamers[0].judge.config.trained_on),
        "a policy": {one for policy in policies for one in policy.config.trained_on},
    }
    unseen = []
    for episode in episodes:
        family = {episode.header.id, episode.header.parent}
        if learner := next((name for name, ids in seen_by.items() if ids & family), None):
            left_out[f"trained {learner}"] += 1
        else:
            unseen.append(episode)
    return unseen


def _counts_for(dreamer: Dreamer, trial: Episode) -> bool:
    """An unlabelled one is a start for every policy, but a fault leaves no label either."""
    is_own = dreamer.info.is_same(trial.header.policy)
    return trial.summary.complete and (is_own or not trial.outcome)


def _saved_rollouts(places: Sequence[str | Path]) -> list[Episode]:
    found = {e.header.id: e for e in map(Episode, episode_paths(*places))}.values()
    # Dreams are no votes: they had noise added, and only the good ones were kept.
    votes = (e for e in found if e.header.source == "imagined" and not is_dream(e.header))
    whole = (e for e in votes if e.summary.complete and read_labels(e.path).verdict)
    return sorted(whole, key=lambda episode: episode.header.created)


def _imagine(
    dreamer: Dreamer,
    cases: dict[Episode, Case],
    saved: Sequence[Episode],
    count: int,
    seed: int,
    keep: str | Path | None,
) -> Iterator[tuple[Episode, list[Rollout]]]:
    earlier: dict[str | None, list[Episode]] = {}
    for one in saved:
        is_this_model = (one.header.model or "").endswith(f"@{dreamer.judge.config.model_digest}")
        if is_this_model and dreamer.info.is_same(one.header.policy):
            earlier.setdefault(one.header.parent, []).append(one)
    reused = 0
    for batch in in_batches(list(cases), dreamer.model.config, count):
        made: dict[Episode, list[Rollout]] = {}
        jobs: list[tuple[Episode, Start, int]] = []
        for episode in batch:
            made[episode], pace = [], cases[episode].pace
            if start := dreamer.start(episode, *pace or ()):
                # A trial's were imagined before it ran, when its pauses could only be guessed.
                alike = [
                    e for e in earlier.get(episode.header.id, []) if not pace or _paced(e, start)
                ]
                made[episode] += [_reread(dreamer, e) for e in alike[:count]]
                reused += len(made[episode])
                missing = range(len(made[episode]), count)
                jobs += [(episode, start, seed_for(seed, episode.header.id, n)) for n in missing]
        imagined = dreamer.imagine([(start, own_seed) for _, start, own_seed in jobs])
        for (episode, start, _), rollout in zip(jobs, imagined, strict=True):
            made[episode].append(rollout)
            if keep:
                dreamer.save(Path(keep), rollout, start, episode)
        yield from made.items()
    if reused:
        say(f"Used {reused} saved rollouts again; --seed imagines them anew")


def _paced(saved: Episode, start: Start) -> bool:
    ran = saved.header.policy
    assert ran
    return (ran.executed_steps, ran.pause_steps or 0) == (start.executed_steps, start.pause_steps)


def _reread(dreamer: Dreamer, saved: Episode) -> Rollout:
    """Judged again, since the judge may have been refitted, unless a person has spoken."""
    steps = list(saved.steps())
    verdict = dreamer.judge.verdict(steps, saved.header.task)
    if said := read_labels(saved.path).outcome:
        reason = f"a person says {said}; to the judge, {verdict.reason}"
        verdict = verdict.model_copy(update={"outcome": said, "reason": reason})
    return Rollout(steps, verdict)


def _row(
    dreamer: Dreamer, episode: Episode, real: Outcome | None, rollouts: Sequence[Rollout]
) -> dict[str, Any]:
    imagined = Trial(real, [rollout.verdict.outcome for rollout in rollouts]).imagined
    return {
        "path": str(episode.path),
        "id": episode.header.id,
        "task": episode.header.task,
        "policy": dreamer.info.name,
        "real": real,
        "imagined": imagined,
        "agrees": real and real == imagined,
        "rollouts": [r.verdict.model_dump() | {"steps": len(r.steps)} for r in rollouts],
    }


def _figures(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    pairs: dict[tuple[str, str], list[Trial]] = {}
    for row in rows:
        trial = Trial(row["real"], [rollout["outcome"] for rollout in row["rollouts"]])
        pairs.setdefault((row["policy"], row["task"]), []).append(trial)
    ranking = compare_pairs([(task, trials) for (_, task), trials in pairs.items()]) or {}
    overall = summarise(*pairs.values())
    return overall | {
        **{name: ranking.get(name) for name in ("mean_gap", "pearson", "spearman", "mmrv")},
        "intervals": overall["intervals"] | ranking.get("intervals", {}),
        "pairs": [{"policy": p, "task": t} | summarise(of) for (p, t), of in pairs.items()],
    }
