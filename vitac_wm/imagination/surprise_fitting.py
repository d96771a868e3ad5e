"""Learns how far reality departs from a model's imagination when nothing is wrong."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from vitac_wm.episodes import Episode, Observation, open_dataset
from vitac_wm.errors import VitacError
from vitac_wm.files import Places, listed, write_whole
from vitac_wm.imagination.departures import FLOOR, Departure
from vitac_wm.imagination.environment import Imagination, Past
from vitac_wm.imagination.surprise import SurpriseWatch
from vitac_wm.imagination.thresholds import THRESHOLDS_FILE, Thresholds, allowance
from vitac_wm.model.checkpoint import copy_checkpoint, folder_to_add_to, load_model, model_digest
from vitac_wm.model.commands import Commanded, commanded_steps
from vitac_wm.model.config import HORIZON, read_config
from vitac_wm.model.world_model import WorldModel
from vitac_wm.progress import say, track
from vitac_wm.rig import Rig

FEWEST_EPISODES, MOST_EPISODES = 20, 300
#: The share of ordinary episodes in which the flag is meant to rise.
FALSE_ALARMS = 0.04
TAIL_SHARE = 0.25
FOLDS = 5
EXPECTILE, ROUNDS, RIDGE = 0.99, 10, 1e-3

Trial = Sequence[Mapping[str, Departure]]  # by step, then by signal


def fit_surprise(model: str | Path, data: Places, out: str | Path | None = None) -> Path:
    """Writes `surprise.json` in the checkpoint's folder, or in a copy of it at `out`.

    It learns from the episodes in `data` that did not train the model and did not fail.
    """
    folder = folder_to_add_to(model, out)
    episodes, loaded = _ordinary(model, open_dataset(*listed(data))), load_model(model)
    trials = [
        departures_of(loaded, episode)
        for episode in track(episodes, "Learning what is surprising", len(episodes))
    ]
    if not (signals := fit_signals(trials)):
        raise VitacError(f"fewer than {FEWEST_EPISODES} episodes have robot state and commands")
    fitted = Thresholds(weights_digest=model_digest(model), episodes=len(trials), signals=signals)
    copy_checkpoint(model, folder)
    write_whole(folder / THRESHOLDS_FILE, fitted.model_dump_json(indent=1).encode())
    say(f"Learned the surprise threshold from {len(trials)} episodes, for {', '.join(signals)}")
    return folder


def _ordinary(model: str | Path, episodes: Sequence[Episode]) -> list[Episode]:
    """A failure holds just the jams and drops that the flag is there to catch."""
    config = read_config(model)
    seen = config.has_seen(episodes)
    kept = [e for e, was in zip(episodes, seen, strict=True) if not was and e.outcome != "failure"]
    if len(kept) < FEWEST_EPISODES:
        raise VitacError(
            f"the surprise threshold needs {FEWEST_EPISODES} episodes that did not train the model "
            f"and did not fail, and has {len(kept)}; record {FEWEST_EPISODES - len(kept)} more"
        )
    config.check_episodes(kept)
    return sorted(kept, key=lambda episode: episode.header.id)[:MOST_EPISODES]


def departures_of(model: WorldModel, episode: Episode) -> Trial:
    watch = SurpriseWatch(model, None)
    roles = model.config.check_fits(episode.rig, episode.roles, episode.path)
    steps = commanded_steps(episode, roles)
    return [watch.departures(*real) for real in shadowed(model, watch, steps, episode.rig)]


def shadowed(
    model: WorldModel, watch: SurpriseWatch, steps: Iterable[Commanded], rig: Rig
) -> Iterator[tuple[int, Observation]]:
    """Shadow mode after the fact: `watch` expects each chunk, and this yields what to check."""
    past = None
    for (start, applied), *rest in chunks_of(steps):
        imagination = Imagination(model, start, applied, rig=rig, past=past)
        commands = [action for _, action in rest if action]
        imagined = imagination.execute(commands, len(rest))
        watch.expect(start, [step.observation for step in imagined])
        yield from enumerate((real for real, _ in rest), 1)
        past = past or Past(start)
        past.add(commands)


def chunks_of(steps: Iterable[Commanded]) -> Iterator[list[Commanded]]:
    """A start, and the steps after it. A chunk ends early where a command is missing."""
    chunk: list[Commanded] = []
    for seen, action in steps:
        if chunk and action:
            chunk.append((seen, action))
        if not action or len(chunk) > HORIZON or not chunk:
            if len(chunk) > 1:
                yield chunk
            chunk = [(seen, action)] if seen.state and seen.images else []
    if len(chunk) > 1:
        yield chunk


def fit_signals(trials: Sequence[Trial]) -> dict[str, list[float]]:
    """Each signal's upper edge, raised by one margin that is set on trials it was not fitted to."""
    trials = [trial for trial in trials if any(trial)]
    names = sorted({name for trial in trials for step in trial for name in step})
    having = {name: sum(any(name in step for step in t) for t in trials) for name in names}
    if not (names := [name for name in names if having[name] >= FEWEST_EPISODES]):
        return {}
    peaks = []
    for fold in range(FOLDS):
        others = [trial for index, trial in enumerate(trials) if index % FOLDS != fold]
        edges = {name: _upper_edge(others, name) for name in names}
        peaks += [_peak(trial, edges) for trial in trials[fold::FOLDS]]
    edges, margin = {name: _upper_edge(trials, name) for name in names}, _rarely_passed(peaks)
    return {name: [*edge[:-1].tolist(), float(edge[-1] + margin)] for name, edge in edges.items()}


def _upper_edge(trials: Sequence[Trial], name: str) -> np.ndarray:
    """A high expectile of the logarithm, lifted until nine trials in ten stay under it."""
    found = [step[name] for trial in trials for step in trial if name in step]
    given = np.array([np.append(departure.circumstances, 1) for departure in found])
    sizes = np.log(np.array([departure.size for departure in found]) + FLOOR)
    weights, ridge = np.ones(len(sizes)), RIDGE * np.eye(given.shape[1])
    for _ in range(ROUNDS):
        weighted = given.T * weights
        edge = np.linalg.solve(weighted @ given + ridge, weighted @ sizes)
        weights = np.where(sizes > given @ edge, EXPECTILE, 1 - EXPECTILE)
    peaks = np.array([_peak(trial, {name: edge}) for trial in trials])
    edge[-1] += np.quantile(peaks[np.isfinite(peaks)], 0.9)
    return edge


def _peak(trial: Trial, edges: Mapping[str, np.ndarray]) -> float:
    ratios = [
        (step[name].size + FLOOR) / allowance(edges[name], step[name])
        for step in trial
        for name in step.keys() & edges.keys()
    ]
    return float(np.log(max(ratios))) if ratios else -np.inf


def _rarely_passed(peaks: Sequence[float]) -> float:
    """Few sets are large enough to show so rare a peak, so their tail is taken as exponential."""
    highest = np.sort([peak for peak in peaks if np.isfinite(peak)])[::-1]
    count = round(TAIL_SHARE * len(highest))
    # By the median, or one mishap in an episode that still succeeded would deafen the flag.
    excess = (np.median(highest[:count]) - highest[count]) / np.log(2)
    return float(highest[count] + excess * np.log(TAIL_SHARE / FALSE_ALARMS))
